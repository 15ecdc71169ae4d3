"""Log probabilities in the two shapes that Completions has for them."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gateway.api.fields import Json
from gateway.core.events import Logprob
from gateway.generation.score_table import ScoreTable
from gateway.harmony import tokenizer
from gateway.harmony.markers import FIRST_SPECIAL

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class LogprobColumns:
    """Collects the tokens of one choice, for the four lists of its `logprobs`."""

    def __init__(self, alternatives: int, *, names_ids: bool) -> None:
        self._alternatives = alternatives
        self._name = _id_name if names_ids else _text_name
        self._characters = 0
        self.clear()

    def clear(self) -> None:
        """Forgets the tokens that have been sent. The offsets of the next ones go on from theirs."""
        self._ids, self._offsets = array("I"), array("I")
        self._scores = ScoreTable()

    def add(self, ids: Sequence[int], scores: Iterable[Logprob | None], *, skips_markers: bool) -> None:
        self._ids.extend(ids)
        self._scores.extend(scores)
        for token in ids:
            self._offsets.append(self._characters)
            if token < FIRST_SPECIAL or not skips_markers:
                self._characters += len(tokenizer.spell(token).translate(None, _CONTINUATION_BYTES))

    def as_json(self, new_array: Callable[[Sequence[Any], Callable[[Any], object]], object]) -> Json:
        positions = range(len(self._scores))
        return {
            "tokens": new_array(self._ids, self._name),
            "token_logprobs": new_array(positions, self._scores.value),
            "top_logprobs": new_array(positions, self._top),
            "text_offset": new_array(self._offsets, int),
        }

    def _top(self, position: int) -> dict[str, float] | None:
        """The token itself is always among them."""
        if (scored := self._scores.row(position)) is None:
            return None
        top = zip(map(self._name, scored.top_ids[: self._alternatives]), scored.top_values, strict=False)
        return {self._name(scored.ids[-1]): scored.value, **dict(top)}


def prompt_entry(scores: ScoreTable, alternatives: int, position: int) -> dict[int, Json] | None:
    """Makes an entry of vLLM's `prompt_logprobs`."""
    if (scored := scores.row(position)) is None:
        return None
    top = enumerate(zip(scored.top_ids[:alternatives], scored.top_values, strict=False), 1)
    ranked = [(scored.rank, (scored.ids[0], scored.value)), *top]
    return {
        token: {"logprob": value, "rank": rank, "decoded_token": _text_name(token)} for rank, (token, value) in ranked
    }


def _text_name(token: int) -> str:
    return tokenizer.spell(token).decode(errors="backslashreplace")


def _id_name(token: int) -> str:
    return f"token_id:{token}"
