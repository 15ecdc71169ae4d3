"""What a turn produces. Every reply, streamed or whole, is written from these."""

from collections.abc import Sequence
from enum import Enum, StrEnum, auto
from typing import Literal

from msgspec import Struct


class Kind(Enum):
    REASONING = "reasoning"
    PREAMBLE = "preamble"
    ANSWER = "answer"
    CALL = "call"


class Repair(StrEnum):
    """Ways in which output strays from the format. docs/inspector.md says what is done about each."""

    GARBLED_ROLE = auto()
    FOREIGN_ROLE = auto()
    UNCLOSED_MESSAGE = auto()
    MISSING_MESSAGE_MARKER = auto()
    TEXT_IN_HEADER = auto()
    UNKNOWN_CHANNEL = auto()
    GARBLED_CHANNEL = auto()
    GARBLED_RECIPIENT = auto()
    UNKNOWN_RECIPIENT = auto()
    LOST_RECIPIENT = auto()
    EMPTY_ARGUMENTS = auto()
    STRAY_TOKEN = auto()
    INVALID_UTF8 = auto()
    EMPTY_TURN = auto()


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
    # The client's stop string that ended the answer, if one did.
    stop_string: str | None = None


Event = Opened | Text | Finished
