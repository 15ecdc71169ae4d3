"""The items of a conversation. Clients send, the store keeps and responses hold the same types."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gateway.api.attachments import as_text
from gateway.api.body import Lenient
from gateway.api.fields import FormatName, Json, Verbosity
from gateway.api.responses.shapes.base import ListOf, Shape, Unknown, by_type, written_null
from gateway.api.responses.shapes.tools import ToolInHistory, ToolUpdate
from gateway.core import bounds


class TextPart(Shape):
    """A part of a message, of reasoning or of a result holds this text."""

    type: Literal["input_text", "output_text", "text", "summary_text", "reasoning_text"]
    text: str
    annotations: Lenient[list[Any]] = None
    logprobs: Lenient[list[Any]] = None


class RefusalPart(Shape):
    """Another model declined to answer with these words."""

    type: Literal["refusal"]
    refusal: str


class EncryptedPart(Shape):
    """Codex's agents write to each other in these. Only OpenAI encrypts them: here they hold plain text."""

    type: Literal["encrypted_content"]
    encrypted_content: str


class AttachedPart(Shape):
    """Images, audio and binary files reach the model as a note that they could not be read."""

    type: Literal["input_image", "input_file", "input_audio", "input_video"]
    detail: str | None = None
    image_url: Any = None
    audio_url: Any = None
    input_audio: Any = None
    filename: str | None = None
    file_data: str | None = None
    file_id: str | None = None
    file_url: str | None = None


Part = TextPart | RefusalPart | EncryptedPart | AttachedPart | Unknown
Parts = ListOf[Annotated[Part, by_type("a content part")]]

# Some clients leave JSON where text belongs.
JsonText = Annotated[str, BeforeValidator(as_text)]


class KnownItem(Shape, kw_only=True):
    """These fields are common to every type of item that the gateway knows."""

    id: Lenient[str] = None
    status: Lenient[str] = None


class Message(KnownItem):
    """The user, the developer or the model said this."""

    type: Literal["message"]
    role: str
    content: str | Parts | None
    phase: Lenient[str] = None


class AgentMessage(KnownItem):
    """One of Codex's agents wrote this to another."""

    type: Literal["agent_message"]
    author: str
    recipient: str
    content: str | Parts


class ReasoningItem(KnownItem):
    """The model's reasoning is in `content`, in `encrypted_content` or in both."""

    type: Literal["reasoning"]
    summary: Lenient[Parts] = None
    content: Lenient[str | Parts] = None
    encrypted_content: Lenient[str] = None


class CallItem(KnownItem, kw_only=True):
    """The client runs this call, and sends its result under the same `call_id`."""

    call_id: str | None = None


class FunctionCall(CallItem):
    """The model calls a function with JSON arguments."""

    type: Literal["function_call"]
    name: str
    arguments: JsonText | None = None
    namespace: str | None = None


class CustomCall(CallItem):
    """The model calls a custom tool with plain text."""

    type: Literal["custom_tool_call"]
    name: str
    input: str | None = None
    namespace: str | None = None


class ShellCall(CallItem):
    """The model asks the client to run commands."""

    type: Literal["shell_call", "local_shell_call"]
    action: Json


class PatchCall(CallItem):
    """The model asks the client to change a file."""

    type: Literal["apply_patch_call"]
    operation: Json


class SearchCall(CallItem):
    """The model asks the client to find more tools."""

    type: Literal["tool_search_call"]
    arguments: Any = None
    execution: str | None = None


class ResultItem(KnownItem, kw_only=True):
    """Is a tool's result. Codex also sends those that no call asked for, with a name and no `call_id`."""

    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None


class CallOutput(ResultItem):
    """A tool's result is text, or a list of parts."""

    type: Literal[
        "function_call_output", "custom_tool_call_output", "local_shell_call_output", "apply_patch_call_output"
    ]
    output: Annotated[str | Parts | JsonText, Field(union_mode="left_to_right")] | None = None


class Outcome(Shape):
    """A command exited, or timed out."""

    type: str
    exit_code: int | None = None


class CommandOutput(Shape):
    """One command wrote this."""

    stdout: str
    stderr: str
    outcome: Outcome


class ShellOutput(ResultItem):
    """A shell call has one result for each of its commands."""

    type: Literal["shell_call_output"]
    output: str | ListOf[CommandOutput]


class SearchOutput(ResultItem):
    """A search found these tools, which can be called from here on."""

    type: Literal["tool_search_output"]
    tools: ListOf[ToolInHistory]
    execution: str | None = None


class AdditionalTools(KnownItem):
    """These tools are offered beside the request's own."""

    type: Literal["additional_tools"]
    tools: ListOf[ToolInHistory]
    role: str | None = None


class TextFormat(Shape):
    """The answer is held to a schema whether or not that is `strict`."""

    type: Literal["text", "json_object", "json_schema"]
    name: FormatName | None = None
    description: str | None = None
    schema: Json | None = None
    strict: bool | None = None


class TextOptions(Shape):
    """These options shape the answer."""

    format: TextFormat | None = None
    verbosity: Verbosity | None = None


class EffortUpdate(Shape):
    """The model is to reason with this effort from here on."""

    effort: str | None = None


class ConfigurationUpdate(KnownItem):
    """It overrides the request's own fields, until a later one overrides it."""

    type: Literal["configuration_update"]
    reasoning: EffortUpdate | None = None
    text: TextOptions | None = None
    tools: ToolUpdate | None = None


class Compaction(KnownItem):
    """An encrypted summary stands for all that came before it."""

    type: Literal["compaction", "context_compaction", "compaction_summary"]
    encrypted_content: str | None = None


class CompactionTrigger(KnownItem):
    """The client asks for a summary in place of an answer."""

    type: Literal["compaction_trigger"]


class TimeReminder(KnownItem):
    """The client tells the model the time."""

    type: Literal["current_time_reminder"]
    current_time: str


class ItemReference(KnownItem):
    """It stands for the stored item that has the same id."""

    type: Literal["item_reference"]


class WebSearchCall(KnownItem):
    """The model searched, opened a page or looked for text in one."""

    type: Literal["web_search_call"]
    action: Any = None


class CodeOutput(Shape):
    """Running code wrote these logs, or made the image at this address."""

    type: str
    logs: str | None = None
    url: str | None = None


class CodeCall(KnownItem):
    """The model ran Python code."""

    type: Literal["code_interpreter_call"]
    code: str | None = None
    container_id: str | None = None
    outputs: ListOf[CodeOutput] | None = written_null()


class McpListing(KnownItem):
    """The model is shown what the server lists now, and not this."""

    type: Literal["mcp_list_tools"]
    server_label: str
    tools: list[Any] | None = None
    error: Any = written_null()


class McpCall(KnownItem):
    """The model called a tool of an MCP server."""

    type: Literal["mcp_call"]
    server_label: str
    name: str
    arguments: str | None = None
    output: str | None = written_null()
    error: str | Json | None = written_null()
    approval_request_id: str | None = None


class ApprovalRequest(KnownItem):
    """The model's call to an MCP tool waits for the client's approval."""

    type: Literal["mcp_approval_request"]
    server_label: str
    name: str
    arguments: str


class ApprovalResponse(KnownItem):
    """The client approves or declines a call that waits."""

    type: Literal["mcp_approval_response"]
    approval_request_id: str
    approve: bool
    reason: str | None = None


ClientCall = FunctionCall | CustomCall | ShellCall | PatchCall | SearchCall
ClientResult = CallOutput | ShellOutput | SearchOutput
HostedCall = WebSearchCall | CodeCall | McpCall
OutputItem = Message | ReasoningItem | ClientCall | HostedCall | McpListing | ApprovalRequest | Compaction
AnyItem = (
    OutputItem | ClientResult | AgentMessage | AdditionalTools | ConfigurationUpdate | ApprovalResponse | TimeReminder
) | (CompactionTrigger | ItemReference | Unknown)


def _with_types(items: object) -> object:
    """Messages and references may leave theirs out."""
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and not item.get("type"):
            item["type"] = "item_reference" if "id" in item and "role" not in item else "message"
    return items


StoredItems = ListOf[Annotated[AnyItem, by_type("an item")]]
Items = Annotated[StoredItems, Field(max_length=bounds.MESSAGES), BeforeValidator(_with_types)]
