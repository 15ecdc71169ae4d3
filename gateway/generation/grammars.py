"""Which grammar an engine gets, and what to send instead when it refuses."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterator

from cachetools import TTLCache

from gateway.core.cache import Cache
from gateway.core.conversation import ChoiceFormat, RegexFormat
from gateway.core.errors import EngineRefusal, InvalidSchema, Unsupported
from gateway.engines.base import Batch, Description, Engine, Generation, GrammarFormat
from gateway.harmony.grammar import gbnf, structural_tag
from gateway.harmony.grammar.nodes import Inexpressible
from gateway.harmony.grammar.turn import TurnShape, describe

log = logging.getLogger(__name__)

# A refusal is forgotten after a while, so that one odd request can't switch grammars off for good.
_REFUSAL_SECONDS = 600


_Key = tuple[str, GrammarFormat, TurnShape]


class Grammars:
    """Each `salt` has its own grammars and refusals, so that no tenant learns or changes another's."""

    def __init__(self) -> None:
        self._cache: Cache[_Key, str] = Cache(megabytes=32)
        self._building: dict[_Key, asyncio.Task[str]] = {}
        # The hash of a shape, or None for every default frame.
        self._refused: TTLCache[tuple[str, Description, int | None], bool] = TTLCache(4096, _REFUSAL_SECONDS)

    async def start(
        self, engine: Engine, generation: Generation, shape: TurnShape | None, *, promised: bool
    ) -> tuple[AsyncGenerator[Batch], Batch | None]:
        """Starts a generation under the tightest grammar that the engine takes, and reads its first batch."""
        salt = generation.cache_salt
        refused: list[TurnShape] = []
        for attempt in self.attempts(engine, shape, salt, promised=promised):
            generation.grammar = await self.text(engine, attempt, salt)
            batches = engine.generate(generation)
            try:
                first = await anext(batches, None)
            except EngineRefusal as error:
                refusal = error
                refused += filter(None, [attempt])
                continue
            for shape_refused in refused:
                self.remember(engine, shape_refused, salt)
            return batches, first
        if attempt:
            raise EngineRefusal(f"structured_outputs can't be enforced. {refusal.message}", param="structured_outputs")
        raise refusal

    def attempts(
        self, engine: Engine, shape: TurnShape | None, salt: str, *, promised: bool
    ) -> Iterator[TurnShape | None]:
        """From the tightest grammar down to none; the checks after generation keep the promises either way."""
        if shape and isinstance(shape.format, RegexFormat | ChoiceFormat):
            # Without a grammar these would hardly ever be met.
            if engine.grammar_format() is None:
                raise Unsupported("This engine's version can't enforce structured_outputs.", param="structured_outputs")
            yield shape
            return
        if shape and engine.grammar_format() and (promised or (salt, engine.description, None) not in self._refused):
            for attempt in [shape, shape.without_schemas()] if _has_schemas(shape) else [shape]:
                if (salt, engine.description, hash(attempt)) not in self._refused:
                    yield attempt
        yield None

    def remember(self, engine: Engine, refused: TurnShape, salt: str) -> None:
        """Only once a looser request has worked, which shows that the grammar was at fault."""
        self._refused[salt, engine.description, hash(refused)] = True
        if not _has_schemas(refused):
            self._refused[salt, engine.description, None] = True
            log.warning(
                "The engine refused a turn grammar. For %d s, only requests that need one send one.", _REFUSAL_SECONDS
            )

    async def text(self, engine: Engine, shape: TurnShape | None, salt: str = "") -> str | None:
        form = engine.grammar_format()
        if shape is None or form is None:
            return None
        if text := self._cache.get(key := (salt, form, shape)):
            return text
        # The choices of one request all come here at once.
        if key not in self._building:
            self._building[key] = asyncio.create_task(asyncio.to_thread(self._emit, key))
            self._building[key].add_done_callback(lambda _: self._building.pop(key).exception())
        return await asyncio.shield(self._building[key])

    def _emit(self, key: _Key) -> str:
        _, form, shape = key
        try:
            turn = describe(shape)
            text = gbnf.emit(turn) if form == "gbnf" else structural_tag.emit(turn, markers_by_id=form == "tag-by-id")
        except Inexpressible as error:
            message = f"llama.cpp can't enforce structured_outputs with {error}."
            raise Unsupported(message, param="structured_outputs") from error
        except RecursionError as error:
            raise InvalidSchema("A schema or pattern is nested too deeply to become a grammar.") from error
        return self._cache.put(key, text, len(text) + len(repr(shape)))


def _has_schemas(shape: TurnShape) -> bool:
    return any(tool.strict or (tool.raw and tool.raw.syntax) for tool in shape.tools) or bool(
        getattr(shape.format, "schema", None)
    )
