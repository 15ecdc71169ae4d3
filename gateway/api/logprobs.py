"""Log probabilities, which both of OpenAI's dialects write alike."""

from collections.abc import Sequence

from gateway.api.fields import Json
from gateway.core.events import Logprob


def entries_of(logprobs: Sequence[Logprob]) -> list[Json]:
    return [
        _scored(each.token, each.logprob) | {"top_logprobs": [_scored(*top) for top in each.top]} for each in logprobs
    ]


def _scored(token: bytes, logprob: float) -> Json:
    return {"token": token.decode(errors="backslashreplace"), "logprob": logprob, "bytes": list(token)}
