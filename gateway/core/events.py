"""What a turn produces. Every reply, streamed or whole, is written from these."""

import operator
from collections.abc import Sequence
from enum import Enum, StrEnum, auto
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from gateway.core.conversation import Summary


class Kind(Enum):
    """Says what one of the model's messages is."""

    REASONING = "reasoning"
    PREAMBLE = "preamble"
    ANSWER = "answer"
    CALL = "call"


class Repair(StrEnum):
    """Names the ways in which output strays from the format."""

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
    ANSWER_ON_COMMENTARY = auto()
    EMPTY_ARGUMENTS = auto()
    MARKER_IN_STRING = auto()
    STRAY_TOKEN = auto()
    INVALID_UTF8 = auto()
    EMPTY_TURN = auto()
    REASONING_LOOP = auto()


REPAIR_NOTES = {
    Repair.GARBLED_ROLE: "The header's <|start|> or role was missing or wrong; the message is the assistant's.",
    Repair.FOREIGN_ROLE: "The model began a message of another role; the turn ends there.",
    Repair.UNCLOSED_MESSAGE: "A header began without <|end|>; the open message is closed.",
    Repair.MISSING_MESSAGE_MARKER: "There was no <|message|>; the text is taken from the header.",
    Repair.TEXT_IN_HEADER: "Words strayed into a header; they count as reasoning.",
    Repair.UNKNOWN_CHANNEL: "The channel was missing or unknown; the text is the answer if it ends the turn.",
    Repair.GARBLED_CHANNEL: "The channel was misplaced, repeated or not cleanly named; the last one counts.",
    Repair.GARBLED_RECIPIENT: "The recipient was misplaced, repeated or not cleanly written; it is one call.",
    Repair.UNKNOWN_RECIPIENT: "The recipient is no tool on offer; the text counts as reasoning.",
    Repair.LOST_RECIPIENT: "It looks like a call but names no recipient; the text counts as reasoning.",
    Repair.ANSWER_ON_COMMENTARY: "Commentary held JSON or was addressed to 'final'; it can be the answer.",
    Repair.EMPTY_ARGUMENTS: "A call had no arguments; they become {}.",
    Repair.MARKER_IN_STRING: "A special token stood inside a JSON string; it is spelled out there.",
    Repair.STRAY_TOKEN: "A special token had no meaning in its place; it is skipped.",
    Repair.INVALID_UTF8: "Some bytes were not UTF-8; they become U+FFFD.",
    Repair.EMPTY_TURN: "The model stopped with no answer or call; the turn is continued.",
    Repair.REASONING_LOOP: "The reasoning kept repeating itself; it is ended, and the model must call or answer.",
}


# What OpenAI reports for a token that has next to no chance.
LEAST_LOGPROB = -9999.0


class Logprob(Struct, gc=False):
    """Scores a token and its alternatives. It is compact, since a reply may hold very many."""

    # Several where the engine scores only the last token of a split character.
    ids: tuple[int, ...]
    value: float
    # The likeliest first.
    top_ids: Sequence[int] = ()
    top_values: Sequence[float] = ()


class PromptLogprob(Logprob):
    """Scores a token of a prompt."""

    # 1 for the likeliest. None where the engine does not say.
    rank: int | None = None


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


class ToolStarted(Struct):
    """The open call is whole, and the gateway is running it."""


class ToolResult(Struct):
    """Holds the open call's result, as the model is shown it."""

    text: str
    failed: bool


class Usage(Struct):
    """Counts tokens. `prompt` includes `cached`, and `completion` includes `reasoning`."""

    prompt: int = 0
    cached: int = 0
    completion: int = 0
    reasoning: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, astuple(self), astuple(other)))


class Sampled(Struct):
    """The engine has sent these ids, headers and reasoning included. The events that they give come next."""

    ids: Sequence[int]
    # One for each id, if they were asked for.
    logprobs: Sequence[Logprob]
    # The places in the turn of ids that the engine did not send, and that were encoded again from its text.
    rebuilt: Sequence[int]
    # Of the turn so far.
    usage: Usage


class Compacted(Struct):
    """The conversation so far has been replaced by a summary, at this cost."""

    summary: Summary
    usage: Usage


FinishReason = Literal["stop", "calls", "length"]


class Finished(Struct):
    """The turn is over. This is its last event."""

    reason: FinishReason
    usage: Usage
    # The client's stop string that ended the answer, if one did.
    stop_string: str | None = None


Event = Opened | Text | ToolStarted | ToolResult | Sampled | Compacted | Finished
