"""Which grammar an engine gets, and what to send instead when it refuses."""

import asyncio
import logging
from collections.abc import Iterator

from cachetools import TTLCache

from gateway.cache import Cache
from gateway.conversation import ChoiceFormat, RegexFormat
from gateway.engines.base import Description, Engine, GrammarFormat
from gateway.errors import InvalidSchema, Unsupported
from gateway.harmony.grammar import gbnf, structural_tag
from gateway.harmony.grammar.regex import Inexpressible
from gateway.harmony.grammar.turn import TurnShape, describe

log = logging.getLogger(__name__)

# A refusal is forgotten after a while, so that one odd request can't switch grammars off for good.
_REFUSAL_SECONDS = 600


class Grammars:
    def __init__(self) -> None:
        self._cache: Cache[tuple[GrammarFormat, TurnShape], str] = Cache(megabytes=32)
        # The hash of a shape, or None for every frame.
        self._refused: TTLCache[tuple[Description, int | None], bool] = TTLCache(4096, _REFUSAL_SECONDS)

    def attempts(self, engine: Engine, shape: TurnShape | None) -> Iterator[TurnShape | None]:
        """From the tightest grammar down to none; the checks after generation keep the promises either way."""
        if shape and isinstance(shape.format, RegexFormat | ChoiceFormat):
            # Without a grammar these would hardly ever be met.
            if engine.grammar_format() is None:
                raise Unsupported("This engine's version can't enforce structured_outputs.", param="structured_outputs")
            yield shape
            return
        if shape and engine.grammar_format() and (engine.description, None) not in self._refused:
            if (engine.description, hash(shape)) not in self._refused:
                yield shape
            if _has_schemas(shape):
                yield shape.without_schemas()
        yield None

    def remember(self, engine: Engine, refused: TurnShape) -> None:
        """Only once a looser request has worked, which shows that the grammar was at fault."""
        if _has_schemas(refused):
            self._refused[engine.description, hash(refused)] = True
        else:
            self._refused[engine.description, None] = True
            log.warning("The engine refused a turn grammar. Requests go without one for %d s.", _REFUSAL_SECONDS)

    async def text(self, engine: Engine, shape: TurnShape | None) -> str | None:
        form = engine.grammar_format()
        if shape is None or form is None:
            return None
        return self._cache.get((form, shape)) or await asyncio.to_thread(self._emit, form, shape)

    def _emit(self, form: GrammarFormat, shape: TurnShape) -> str:
        try:
            turn = describe(shape)
            text = gbnf.emit(turn) if form == "gbnf" else structural_tag.emit(turn, markers_by_id=form == "tag-by-id")
        except Inexpressible as error:
            message = f"llama.cpp can't enforce this structured_outputs regex: {error}."
            raise Unsupported(message, param="structured_outputs") from error
        except RecursionError as error:
            raise InvalidSchema("A schema or pattern is nested too deeply to become a grammar.") from error
        return self._cache.put((form, shape), text, len(text) + len(repr(shape)))


def _has_schemas(shape: TurnShape) -> bool:
    return any(tool.strict or (tool.raw and tool.raw.syntax) for tool in shape.tools) or bool(
        getattr(shape.format, "schema", None)
    )
