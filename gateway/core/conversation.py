"""What the model is shown, whichever API it came through."""

import datetime
from typing import Literal

from msgspec import Struct

from gateway.core.token_ids import PackedIds

Effort = Literal["none", "low", "medium", "high"]


class Instruction(Struct, frozen=True):
    """Is a system or developer message."""

    text: str


class UserText(Struct, frozen=True):
    """Is a message of the user."""

    text: str
    name: str | None = None
    # It stands for the earlier conversation, so truncation spares it.
    is_summary: bool = False


class Reasoning(Struct, frozen=True):
    """Is a message that the model wrote on the analysis channel."""

    text: str


class AssistantText(Struct, frozen=True):
    """Is an answer or, where it is marked so or a call follows it, a preamble."""

    text: str
    name: str | None = None
    is_preamble: bool = False


class Call(Struct, frozen=True):
    """Is a call that the model made to a tool."""

    id: str
    name: str
    arguments: str
    is_json: bool = True
    is_builtin: bool = False
    # The ids of its whole turn, to be shown in place of its text. Empty for a turn's later calls.
    sampled: PackedIds | None = None


class Result(Struct, frozen=True):
    """Is a tool's result. It is shown even where the history has lost its call, or `call_id` is empty."""

    call_id: str
    text: str
    # The tool's name, where the client gave it. It is used only if the call is missing.
    name: str | None = None


Item = Instruction | UserText | Reasoning | AssistantText | Call | Result


class Summary(Struct):
    """Stands for all that came before it. Clients keep these for good, so fields may be added but not changed."""

    text: str
    # The messages that the turn answers, where the gateway compacted by itself.
    open_request: list[str]
    # How much of the user's latest messages before it is still shown. A client that asks for compaction chooses which
    # to keep, and may keep them all.
    kept_chars: int


class RawInput(Struct, frozen=True):
    """A tool's input is plain text, in the language of this grammar if there is one."""

    syntax: Literal["lark", "regex"] | None = None
    grammar: str = ""


class Hosting(Struct, frozen=True):
    """The gateway runs a tool itself, as the tool `name` of this MCP server."""

    server: str
    name: str
    # Arguments that apply unless the model gives its own.
    defaults: tuple[tuple[str, int], ...] = ()


class Tool(Struct, frozen=True):
    """Describes a tool that the model is offered."""

    name: str
    description: str = ""
    # Schemas stay JSON: that is hashable and keeps the order of properties.
    parameters: bytes | None = None
    strict: bool = False
    # In place of parameters.
    raw: RawInput | None = None
    host: Hosting | None = None
    # `python` or a part of `browser`: declared in the system message, and called on the analysis channel.
    is_builtin: bool = False


class ApprovedCall(Struct, frozen=True):
    """The model made this call to a hosted tool in an earlier turn, and the client has now approved it."""

    id: str
    tool: Tool
    arguments: str
    # The time after which it can't be approved, and so the time until which its having run must be remembered.
    expires_at: float


class JsonFormat(Struct, frozen=True):
    """The answer is JSON that fits `schema`, or any JSON object without one."""

    schema: bytes | None = None
    name: str = "response"
    description: str = ""


class RegexFormat(Struct, frozen=True):
    """The whole answer matches this pattern."""

    pattern: str


class ChoiceFormat(Struct, frozen=True):
    """The answer is exactly one of these texts."""

    choices: tuple[str, ...]


Format = JsonFormat | RegexFormat | ChoiceFormat


class Conversation(Struct, frozen=True):
    """Holds all that a prompt is rendered from."""

    items: list[Item]
    tools: tuple[Tool, ...] = ()
    format: Format | None = None
    effort: Effort | None = None
    verbosity: Literal["low", "medium", "high"] | None = None
    # Shows the model the reasoning of finished turns too.
    keep_reasoning: bool = False
    # The start of the model's next message, which it is to continue.
    prefill: Reasoning | AssistantText | None = None
    # In place of the system message's first sentence.
    model_identity: str | None = None
    # The day that the model is told it is. None is today.
    date: datetime.date | None = None
