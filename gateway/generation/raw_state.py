"""One choice of a raw completion. Its ids are not read as Harmony: they become text, until something stops them."""

import codecs
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from gateway.core.events import LEAST_LOGPROB, Kind, Logprob, Text
from gateway.core.options import TurnOptions
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Batch
from gateway.generation.continuation import Continuation, TokenRequest
from gateway.generation.stop_matcher import StopMatcher
from gateway.harmony import tokenizer
from gateway.harmony.markers import STOPS

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class RawRequest(Struct, frozen=True):
    """Holds all that a request for raw completions says."""

    # In a text, the spelling of a marker is the marker.
    prompts: Sequence[str | list[int]]
    # `choices` counts those of one prompt, and `max_tokens` may be 0.
    options: TurnOptions
    # How many alternatives to report beside the score of each of a prompt's tokens; None scores nothing.
    prompt_logprobs: int | None = None
    # The request's field that asked for those scores.
    scoring_param: str = "prompt_logprobs"
    # Each choice of the reply repeats its prompt: as text, as ids or as scores.
    repeats_prompts: bool = False
    skips_markers: bool = True
    # The text ends with the stop string or stop token, and not before it.
    keeps_stop: bool = False


class Piece(Struct, gc=False):
    """Holds what one read from the engine adds to a choice. The text may lag behind the ids."""

    text: str = ""
    ids: Sequence[int] = ()
    # One for each id, if they were asked for.
    logprobs: Sequence[Logprob] = ()
    # The places in the choice of ids that the engine did not send, and that were encoded again from its text.
    rebuilt: Sequence[int] = ()
    finish: Literal["stop", "length"] | None = None
    # The client's stop string or stop token that ended the choice.
    stop_reason: str | int | None = None


class RawState(Continuation):
    """Is the continuation of a raw prompt: it takes an engine's ids, and knows how another could go on from them."""

    def __init__(self, request: RawRequest, prompt: PackedIds, context_length: int, seed_offset: int) -> None:
        options, sampling = request.options, request.options.sampling
        super().__init__(prompt, options, context_length, seed_offset)
        self.finish: Literal["stop", "length"] | None = None
        self._request = request
        self._stop_ids = frozenset((*sampling.stop_token_ids, *(() if sampling.ignore_eos else STOPS)))
        self._matcher = StopMatcher(options.stop) if options.stop else None
        self._decoder = _Utf8Decoder("replace")

    @property
    def wants_tokens(self) -> bool:
        return self.finish is None and self._room() > 0

    def request(self, *, whole_characters: bool) -> TokenRequest:
        if whole_characters and (partial := self._decoder.getstate()[0]):
            self.log.append("inserted", *tokenizer.without_last_bytes(self.log.ids, len(partial)))
            self._decoder.reset()
        return super().request(whole_characters=whole_characters)

    def interrupt(self) -> None:
        if self._decoder.getstate()[0]:
            self._refuse_break("the engine was lost inside a character")

    def feed(self, batch: Batch) -> Piece | None:
        """Gives nothing for a read that only ends the engine's reply."""
        if batch.cached is not None:
            self._count_cached(batch.cached)
        if self.finish:
            return None
        if batch.replaces_invalid_text:
            self._refuse_break("llama.cpp gave up at a token that is not UTF-8")
        piece, start = self._read(batch.ids), len(self.log.ids)
        taken = len(piece.ids)
        self.log.append("inserted" if batch.replaces_invalid_text else "sampled", piece.ids)
        self.usage.completion += batch.count if taken == len(batch.ids) else taken
        if batch.logprobs:
            scores = zip(piece.ids, batch.logprobs, strict=False)
            piece.logprobs = [scored or Logprob((token,), LEAST_LOGPROB) for token, scored in scores]
        if batch.rebuilt:
            piece.rebuilt = [start + at for at in batch.rebuilt if at < taken]
        self.ends_before_engine = bool(piece.finish and not batch.finish and piece.ids[-1] not in STOPS)
        if finish := piece.finish or batch.finish:
            self._end(piece, finish)
        return piece if taken or finish else None

    def last_piece(self) -> Piece:
        """For a choice whose room ran out without an engine's saying so."""
        self._end(piece := Piece(), "length")
        return piece

    def _read(self, ids: list[int]) -> Piece:
        matcher = self._matcher
        # Only a stop string or a stop token needs a look at each token.
        plain = 0 if matcher else min(map(ids.index, self._stop_ids.intersection(ids)), default=len(ids))
        texts = [self._text(ids[:plain])]
        for count, token in enumerate(ids[plain:], plain + 1):
            may_stop = self.usage.completion + count > self.sampling.min_tokens
            is_stop = may_stop and token in self._stop_ids
            text = self._text([token]) if self._request.keeps_stop or not is_stop else ""
            texts.append(_text_of(matcher.take(Text(Kind.ANSWER, text))) if matcher and may_stop else text)
            if matcher and matcher.matched:
                texts.append(matcher.matched if self._request.keeps_stop else "")
                return Piece("".join(texts), ids[:count], finish="stop", stop_reason=matcher.matched)
            if is_stop:
                reason = token if token in self.sampling.stop_token_ids else None
                return Piece("".join(texts), ids[:count], finish="stop", stop_reason=reason)
        return Piece("".join(texts), ids)

    def _text(self, ids: list[int]) -> str:
        return self._decoder.decode(tokenizer.spell_all(ids, skip_markers=self._request.skips_markers))

    def _end(self, piece: Piece, finish: Literal["stop", "length"]) -> None:
        """Releases all that was held back."""
        self.finish = piece.finish = finish
        if not (self._matcher and self._matcher.matched):
            piece.text += _text_of(self._matcher.flush() if self._matcher else None) + self._decoder.decode(
                b"", final=True
            )


def _text_of(released: Text | None) -> str:
    return released.text if released else ""
