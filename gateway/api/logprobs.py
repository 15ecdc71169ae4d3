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


def entry_of(scored: Logprob) -> Entry:
    top = [
        _entry(tokenizer.spell(token), value) for token, value in zip(scored.top_ids, scored.top_values, strict=True)
    ]
    return _entry(b"".join(map(tokenizer.spell, scored.ids)), scored.value, top)


def encoded_entries(logprobs: Sequence[Logprob]) -> list[Raw]:
    """For entries that are kept, and written more than once. As objects they would take five times the memory."""
    return [Raw(msgspec.json.encode(entry_of(scored))) for scored in logprobs]


def _entry(token: bytes, logprob: float, top: list[Entry] | None = None) -> Entry:
    return Entry(token.decode(errors="backslashreplace"), logprob, list(token), top)
