"""The shapes of tools and input items. They validate to plain dicts, which is how items are stored and listed."""

import functools
import operator
from typing import Annotated, Any, Literal, Required, get_args, get_type_hints

from pydantic import Discriminator, Field, Tag, with_config
from typing_extensions import TypedDict

from gateway.api.fields import HostedType
from gateway.core import bounds


def type_of(item: dict[str, Any]) -> str:
    """Messages and references may leave theirs out."""
    return str(item.get("type") or ("message" if "role" in item else "item_reference"))


def _one_of(kind: str, *shapes: Any) -> Any:
    """Tags are the shapes' names, which error messages leave out of a field's path."""
    tags = {name: shape.__name__ for shape in shapes for name in get_args(get_type_hints(shape)["type"]) if name}

    def tag_of(value: Any) -> str | None:
        if not isinstance(value, dict):
            return None
        return tags.get(type_of(value))

    message = f"the type of {kind} must be one of {', '.join(tags)}"
    members = functools.reduce(operator.or_, [Annotated[shape, Tag(shape.__name__)] for shape in shapes])
    return Annotated[members, Discriminator(tag_of, custom_error_type="unknown_type", custom_error_message=message)]


@with_config(extra="ignore")
class _Shape(TypedDict):
    """Without its own config, a shape would keep unknown fields as the request does, unchecked."""


class FunctionTool(_Shape, total=False):
    type: Required[Literal["function"]]
    name: Required[str]
    description: str | None
    parameters: dict[str, Any] | None
    strict: bool | None
    defer_loading: bool | None


class TextInput(_Shape):
    type: Literal["text"]


class GrammarInput(_Shape):
    type: Literal["grammar"]
    syntax: Literal["lark", "regex"]
    definition: str


class CustomTool(_Shape, total=False):
    type: Required[Literal["custom"]]
    name: Required[str]
    description: str | None
    format: GrammarInput | TextInput | None
    defer_loading: bool | None


NamespaceMember: Any = _one_of("a tool in a namespace", FunctionTool, CustomTool)


class NamespaceTool(_Shape, total=False):
    type: Required[Literal["namespace"]]
    name: Required[str]
    description: str | None
    tools: Required[Annotated[list[NamespaceMember], Field(fail_fast=True)]]


class ToolSearchTool(_Shape, total=False):
    type: Required[Literal["tool_search"]]
    execution: Literal["client", "server"] | None
    description: str | None
    parameters: dict[str, Any] | None


class Skill(_Shape):
    name: str
    description: str
    path: str


class ShellEnvironment(_Shape, total=False):
    type: Required[str]
    skills: list[Skill] | None


class ClientTool(_Shape, total=False):
    type: Required[Literal["shell", "local_shell", "apply_patch"]]
    environment: ShellEnvironment | None


@with_config(extra="allow")
class HostedTool(_Shape):
    type: HostedType


AnyTool: Any = _one_of("a tool", FunctionTool, CustomTool, NamespaceTool, ToolSearchTool, ClientTool, HostedTool)
Tools = Annotated[list[AnyTool], Field(max_length=bounds.TOOLS, fail_fast=True)]


class TextPart(_Shape, total=False):
    type: Required[Literal["input_text", "output_text", "text", "summary_text", "reasoning_text"]]
    text: Required[str]
    annotations: list[Any] | None


class RefusalPart(_Shape):
    type: Literal["refusal"]
    refusal: str


class AttachedPart(_Shape, total=False):
    """Images, audio and binary files reach the model as a note that they could not be read."""

    type: Required[Literal["input_image", "input_file", "input_audio", "input_video"]]
    detail: str | None
    image_url: Any
    input_audio: Any
    filename: str | None
    file_data: str | None
    file_id: str | None
    file_url: str | None


Part: Any = _one_of("a content part", TextPart, RefusalPart, AttachedPart)
Parts = Annotated[list[Part], Field(fail_fast=True)]
TextParts = Annotated[list[TextPart], Field(fail_fast=True)]


class _Item(_Shape, total=False):
    id: str | None
    status: str | None


class MessageItem(_Item, total=False):
    type: Literal["message", None]
    role: Required[Literal["system", "developer", "user", "assistant"]]
    content: Required[str | Parts]
    phase: Literal["commentary", "final_answer"] | None


class ReasoningItem(_Item, total=False):
    type: Required[Literal["reasoning"]]
    summary: TextParts | None
    content: TextParts | None
    encrypted_content: str | None


class _Call(_Item, total=False):
    call_id: Required[str]
    name: Required[str]
    namespace: str | None


class FunctionCallItem(_Call):
    type: Literal["function_call"]
    arguments: str


class CustomCallItem(_Call):
    type: Literal["custom_tool_call"]
    input: str


class ShellCallItem(_Item):
    type: Literal["shell_call", "local_shell_call"]
    call_id: str
    action: dict[str, Any]


class PatchCallItem(_Item):
    type: Literal["apply_patch_call"]
    call_id: str
    operation: dict[str, Any]


class SearchCallItem(_Item, total=False):
    type: Required[Literal["tool_search_call"]]
    call_id: str | None
    execution: str | None
    arguments: Any


class OutputItem(_Item, total=False):
    type: Required[
        Literal["function_call_output", "custom_tool_call_output", "local_shell_call_output", "apply_patch_call_output"]
    ]
    call_id: str | None
    output: str | Parts | None


class Outcome(_Shape, total=False):
    type: Required[Literal["exit", "timeout"]]
    exit_code: int | None


class CommandOutput(_Shape):
    stdout: str
    stderr: str
    outcome: Outcome


class ShellOutputItem(_Item):
    type: Literal["shell_call_output"]
    call_id: str
    output: Annotated[list[CommandOutput], Field(fail_fast=True)]


class ToolsItem(_Item, total=False):
    type: Required[Literal["tool_search_output", "additional_tools"]]
    call_id: str | None
    execution: str | None
    role: str | None
    tools: Required[Tools]


class CompactionItem(_Item):
    type: Literal["compaction"]
    encrypted_content: str


class TriggerItem(_Item):
    type: Literal["compaction_trigger"]


class TimeItem(_Item):
    type: Literal["current_time_reminder"]
    current_time: str


class ReferenceItem(_Shape, total=False):
    type: Literal["item_reference", None]
    id: Required[str]


class WebSearchItem(_Item, total=False):
    type: Required[Literal["web_search_call"]]
    action: Any


class CodeOutput(_Shape, total=False):
    type: Required[str]
    logs: str | None
    url: str | None


class CodeItem(_Item, total=False):
    type: Required[Literal["code_interpreter_call"]]
    code: str | None
    container_id: str | None
    outputs: Annotated[list[CodeOutput], Field(fail_fast=True)] | None


class McpCallItem(_Item, total=False):
    type: Required[Literal["mcp_call"]]
    server_label: Required[str]
    name: Required[str]
    arguments: Required[str]
    output: str | None
    error: str | dict[str, Any] | None


class McpListItem(_Item, total=False):
    """The model is shown what the server lists now, and not this."""

    type: Required[Literal["mcp_list_tools"]]
    server_label: Required[str]
    tools: Required[list[Any]]
    error: str | None


AnyItem: Any = _one_of(
    "an item",
    *(MessageItem, ReasoningItem, FunctionCallItem, CustomCallItem, ShellCallItem, PatchCallItem, SearchCallItem),
    *(OutputItem, ShellOutputItem, ToolsItem, CompactionItem, TriggerItem, TimeItem, ReferenceItem),
    *(WebSearchItem, CodeItem, McpCallItem, McpListItem),
)
Items = Annotated[list[AnyItem], Field(max_length=bounds.MESSAGES, fail_fast=True)]
