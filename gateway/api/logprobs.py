"""Log probabilities, which both of OpenAI's dialects write alike."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct

from gateway.core.events import Logprob
from gateway.harmony import tokenizer


class Entry(Struct, omit_defaults=True, gc=False):
    """Scores a token that was sampled or, without `top_logprobs`, one of its alternatives."""

    token: str
    logprob: float
    bytes: list[int]
    top_logprobs: "list[Entry] | None" = None


def entry_of(scored: Logprob, *, names_ids: bool = False) -> Entry:
    """With `names_ids`, a token is called `token_id:123` and not by its text."""
    top = [_entry((token,), value, names_ids) for token, value in zip(scored.top_ids, scored.top_values, strict=True)]
    return _entry(scored.ids, scored.value, names_ids, top)


def encoded_entries(logprobs: Sequence[Logprob]) -> list[Raw]:
    """For entries that are kept, and written more than once. As objects they would take five times the memory."""
    return [Raw(msgspec.json.encode(entry_of(scored))) for scored in logprobs]


def _entry(ids: tuple[int, ...], logprob: float, names_ids: bool, top: list[Entry] | None = None) -> Entry:
    text = b"".join(map(tokenizer.spell, ids))
    return Entry(
        f"token_id:{ids[-1]}" if names_ids else text.decode(errors="backslashreplace"), logprob, list(text), top
    )
