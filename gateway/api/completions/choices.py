"""One choice of a completion: whole, or as the chunks of a stream."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from msgspec import UNSET, Raw, Struct, UnsetType

from gateway.api import sse
from gateway.api.completions.logprobs import LogprobColumns, prompt_entry
from gateway.api.completions.request import CompletionRequest
from gateway.api.fields import Json
from gateway.api.long_json import LongArray
from gateway.core.context import RequestContext
from gateway.generation.raw_runner import RawChoice
from gateway.generation.raw_state import Piece
from gateway.harmony import tokenizer

_SCORES_AT_ONCE = 1024


class Choice(Struct, gc=False):
    """Is the JSON of a choice, or of a part of it in a stream."""

    index: int
    # A whole text is encoded as soon as it has ended, since a reply may have very many.
    text: str | Raw
    logprobs: Json | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None
    prompt_token_ids: Raw | UnsetType = UNSET
    token_ids: Sequence[int] | Raw | UnsetType = UNSET
    rebuilt_token_positions: Sequence[int] | UnsetType = UNSET
    prompt_logprobs: object = UNSET


class ChoiceWriter:
    """Writes one choice's pieces in the way that the request asks for."""

    def __init__(self, request: CompletionRequest, choice: RawChoice, context: RequestContext) -> None:
        self._request = request
        self._index = choice.index
        self._prompt = choice.prompt
        self._pieces = choice.pieces
        self._context = context
        self._columns = None
        if request.logprobs is not None:
            self._columns = LogprobColumns(request.logprobs, names_ids=bool(request.return_tokens_as_token_ids))

    async def whole(self) -> Choice:
        request = self._request
        async with aclosing(self._pieces) as source:
            pieces = [await anext(source)]
            texts = [text async for text in self._echo()] if request.echo else []
            self._add_scores(pieces[0])
            async for piece in source:
                pieces.append(piece)
                self._add_scores(piece)
        text = Raw(sse.encode("".join([*texts, *[piece.text for piece in pieces]])))
        logprobs = self._columns.as_json(LongArray) if self._columns else None
        choice = Choice(self._index, text, logprobs, pieces[-1].finish, pieces[-1].stop_reason)
        if request.return_token_ids:
            choice.prompt_token_ids = self._prompt.ids.as_json()
            choice.token_ids = Raw(sse.encode([token for piece in pieces for token in piece.ids]))
            choice.rebuilt_token_positions = [at for piece in pieces for at in piece.rebuilt] or UNSET
        if request.prompt_logprobs is not None:
            entry = partial(prompt_entry, self._prompt.scores, request.prompt_logprobs)
            choice.prompt_logprobs = LongArray(range(self._prompt.ids.count), entry)
        return choice

    async def echo_chunks(self) -> AsyncGenerator[Choice]:
        async for text in self._echo():
            yield Choice(self._index, text, self._unsent_logprobs())

    def chunk(self, piece: Piece, *, is_first: bool) -> Choice:
        choice = Choice(self._index, piece.text, None, piece.finish, piece.stop_reason)
        if self._columns:
            self._add_scores(piece)
            choice.logprobs = self._unsent_logprobs()
        if self._request.return_token_ids:
            choice.prompt_token_ids = self._prompt.ids.as_json() if is_first else UNSET
            choice.token_ids, choice.rebuilt_token_positions = piece.ids, piece.rebuilt or UNSET
        return choice

    async def _echo(self) -> AsyncGenerator[str]:
        """Gives the prompt's text in parts, and adds the scores of each."""
        await self._context.let_others_run()
        ids, scores = self._prompt.ids.unpacked(), self._prompt.scores
        at_once = _SCORES_AT_ONCE // (1 + (self._request.logprobs or 0))
        for start, text in zip(range(0, len(ids), at_once), tokenizer.decode_in_slices(ids, at_once), strict=True):
            if self._columns:
                some = ids[start : start + at_once]
                self._columns.add(some, map(scores.row, range(start, start + len(some))), skips_markers=False)
            yield text
            await self._context.let_others_run()

    def _add_scores(self, piece: Piece) -> None:
        if self._columns:
            self._columns.add(piece.ids, piece.logprobs, skips_markers=self._request.skip_special_tokens is not False)

    def _unsent_logprobs(self) -> Json | None:
        if self._columns is None:
            return None
        logprobs = self._columns.as_json(_list_of)
        self._columns.clear()
        return logprobs


def _list_of(items: Sequence[Any], convert: Callable[[Any], object]) -> list[object]:
    return [*map(convert, items)]
