"""Decides which grammar an engine gets, and what it gets instead when it refuses that one."""

import asyncio
import logging
from collections.abc import AsyncGenerator

from cachetools import TTLCache
from msgspec import Raw, json
from msgspec.structs import replace

from gateway.core.cache import Cache
from gateway.core.conversation import ChoiceFormat, RegexFormat
from gateway.core.errors import EngineRefusal, InvalidSchema, Unsupported
from gateway.core.tasks import SingleFlight
from gateway.engines.base import Batch, Description, Engine, Generation, GrammarFormat
from gateway.harmony.grammar import gbnf, structural_tag
from gateway.harmony.grammar.nodes import Inexpressible
from gateway.harmony.grammar.turn import ANSWER_PART, TurnShape, describe

log = logging.getLogger(__name__)

# A refusal is forgotten after a while, since the engine may have been mended.
_REFUSAL_SECONDS = 600
# Enough to find two refused schemas among hundreds. Those that are still in doubt after that are loosened too.
_MOST_PROBES = 32

_Key = tuple[str, GrammarFormat, TurnShape]


class Grammars:
    """Builds and caches the grammars of turns, and starts generations under them.

    Each salt has its own grammars and refusals, so that no tenant learns or changes another's.
    """

    def __init__(self) -> None:
        self._cache: Cache[_Key, Raw] = Cache(megabytes=32)
        # The choices of one request all ask for the same grammar at once.
        self._building: SingleFlight[Raw] = SingleFlight()
        # By the hash of a shape, the parts of it that an engine refused, or None if it refused the envelope itself.
        self._refused: TTLCache[tuple[str, Description, int], set[int] | None] = TTLCache(4096, _REFUSAL_SECONDS)

    async def start(
        self, engine: Engine, generation: Generation, shape: TurnShape | None
    ) -> tuple[AsyncGenerator[Batch], Batch | None]:
        """Starts a generation under the tightest grammar that the engine takes, and reads its first batch.

        `generation.grammar` is left as the grammar that was taken. The output checks hold whichever that is.
        """
        if shape is None or engine.grammar_format() is None:
            if shape and _needs_grammar(shape):
                raise Unsupported("This engine's version can't enforce structured_outputs.", param="structured_outputs")
            return await self._start_with(engine, generation, None)
        key = (generation.cache_salt, engine.description, hash(shape))
        try:
            return await self._start_with(engine, generation, _without(shape, self._refused.get(key, set())))
        except EngineRefusal as refusal:
            parts = await self._find_refused(engine, generation, shape)
            if parts is None and _needs_grammar(shape):
                message = f"structured_outputs can't be enforced. {refusal.message}"
                raise EngineRefusal(message, param="structured_outputs") from refusal
        started = await self._start_with(engine, generation, _without(shape, parts))
        # Only now that a looser request has worked is it clear that the grammar was at fault.
        self._refused[key] = parts
        log.warning(
            "The engine refused a grammar. For %d s, requests with that grammar go without %s.",
            _REFUSAL_SECONDS,
            _name(parts),
        )
        return started

    async def text(self, engine: Engine, shape: TurnShape | None, salt: str = "") -> Raw | None:
        form = engine.grammar_format()
        if shape is None or form is None:
            return None
        key = (salt, form, shape)
        return self._cache.get(key) or await self._building.run(lambda: asyncio.to_thread(self._emit, key), key)

    async def _start_with(
        self, engine: Engine, generation: Generation, shape: TurnShape | None
    ) -> tuple[AsyncGenerator[Batch], Batch | None]:
        generation.grammar = await self.text(engine, shape, generation.cache_salt)
        batches = engine.generate(generation)
        return batches, await anext(batches, None)

    async def _find_refused(self, engine: Engine, generation: Generation, shape: TurnShape) -> set[int] | None:
        """An engine does not say which part it refuses, so halves of them are tried until single ones are left."""
        parts = shape.constrained_parts()
        if not parts or not await self._takes(engine, generation, shape.loosened(parts)):
            return None
        refused, suspects = set(parts), [parts]
        for _ in range(_MOST_PROBES // 2):
            if not (group := next((group for group in suspects if len(group) > 1), None)):
                break
            suspects.remove(group)
            for half in (group[: len(group) // 2], group[len(group) // 2 :]):
                if await self._takes(engine, generation, shape.loosened(refused.difference(half))):
                    refused.difference_update(half)
                else:
                    suspects.insert(0, half)
        return refused

    async def _takes(self, engine: Engine, generation: Generation, shape: TurnShape) -> bool:
        try:
            batches, _ = await self._start_with(engine, replace(generation, max_tokens=1), shape)
        except EngineRefusal:
            return False
        await batches.aclose()
        return True

    def _emit(self, key: _Key) -> Raw:
        _, form, shape = key
        try:
            turn = describe(shape)
            text = gbnf.emit(turn) if form == "gbnf" else structural_tag.emit(turn, markers_by_id=form == "tag-by-id")
        except Inexpressible as error:
            message = f"llama.cpp can't enforce structured_outputs with {error}."
            raise Unsupported(message, param="structured_outputs") from error
        except RecursionError as error:
            raise InvalidSchema("A schema or pattern is nested too deeply to become a grammar.") from error
        return self._cache.put(key, Raw(json.encode(text)), len(text) + len(repr(shape)))


def _needs_grammar(shape: TurnShape) -> bool:
    """Without a grammar these would hardly ever be met."""
    return isinstance(shape.format, RegexFormat | ChoiceFormat)


def _without(shape: TurnShape, refused: set[int] | None) -> TurnShape | None:
    if refused is None:
        return None
    return shape.loosened(refused) if refused else shape


def _name(refused: set[int] | None) -> str:
    """Tools go by their position, since their names are a part of the prompt."""
    if refused is None:
        return "one"
    return ", ".join(
        "the answer's schema" if at == ANSWER_PART else f"the schema of tool {at + 1}" for at in sorted(refused)
    )
