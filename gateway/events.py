"""What a turn produces. Every reply, streamed or whole, is written from these."""

from collections.abc import Sequence
from enum import Enum
from typing import Literal

from msgspec import Struct


class Kind(Enum):
    REASONING = "reasoning"
    PREAMBLE = "preamble"
    ANSWER = "answer"
    CALL = "call"


class Logprob(Struct):
    token: bytes
    logprob: float
    top: Sequence[tuple[bytes, float]] = ()


class Opened(Struct):
    """A message begins, and the one before it is over. A call has a `name` and a `call_id`."""

    kind: Kind
    name: str = ""
    call_id: str = ""


class Text(Struct, gc=False):
    """More of the open message."""

    kind: Kind
    text: str
    logprobs: Sequence[Logprob] = ()


class Usage(Struct):
    prompt: int = 0
    cached: int = 0
    completion: int = 0
    reasoning: int = 0


FinishReason = Literal["stop", "calls", "length"]


class Finished(Struct):
    reason: FinishReason
    usage: Usage


Event = Opened | Text | Finished
