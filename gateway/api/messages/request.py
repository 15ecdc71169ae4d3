"""The body of a Messages request."""

from typing import Annotated, Any, Literal

from pydantic import Field

from gateway.api.body import HistoryModel, Lenient, RequestModel
from gateway.api.fields import EffortName, GenerationRequest, Json, StopStrings, Thinking, user_named
from gateway.core import bounds


class ToolDefinition(RequestModel):
    """Without a `type` it is the client's own. Tools that Anthropic would run are not offered to the model."""

    type: str | None = None
    name: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    input_examples: list[Json] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None
    allowed_callers: list[str] | None = None


class ChangedTool(RequestModel):
    """Names or defines the tool that a block adds or removes."""

    type: Literal["tool_reference", "tool_definition"]
    name: str | None = None
    definition: ToolDefinition | None = None


class Source(RequestModel):
    """Holds a document's content."""

    type: str
    data: str | None = None
    content: "Content | None" = None


class Block(HistoryModel):
    """Images and binary documents reach the model as a note that they could not be read."""

    type: Lenient[str] = None
    text: Any = None
    thinking: Lenient[str] = None
    signature: Lenient[str] = None
    id: Lenient[str] = None
    name: Lenient[str] = None
    input: Any = None
    tool_use_id: Lenient[str] = None
    content: Annotated["Content | Any", Field(union_mode="left_to_right")] = None
    """Any other JSON value is shown as JSON."""
    is_error: Lenient[bool] = None
    status: Lenient[str] = None
    source: Lenient[Source | str] = None
    title: Lenient[str] = None
    context: Lenient[str] = None
    citations: Any = None
    tool_name: Lenient[str] = None
    tool: Lenient[ChangedTool] = None


Content = str | Annotated[list[Block], Field(fail_fast=True)]


class OutputFormat(RequestModel):
    """Holds the schema that the answer must fit."""

    type: Literal["json_schema"]
    schema_: Json = Field(alias="schema")


class TurnConfig(RequestModel):
    """Sets the effort, from the message that has it on."""

    effort: EffortName | None = None


class OutputConfig(TurnConfig):
    """Sets the request's effort and the format of its answer."""

    format: OutputFormat | None = None
    task_budget: Json | None = None
    """Refused."""


class InputMessage(HistoryModel):
    """Is one message of the conversation."""

    role: Literal["user", "assistant", "system"]
    content: Content | None = None
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: TurnConfig | None = None


class ToolUseChoice(RequestModel):
    """Says whether the model may or must call a tool, and which."""

    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Amount(RequestModel):
    """Counts tokens or tool uses."""

    type: Literal["input_tokens", "tool_uses"]
    value: Annotated[int, Field(ge=0)]


class ContextEdit(RequestModel):
    """Only `clear_tool_uses` reads the fields beside the type."""

    type: str
    trigger: Amount | None = None
    keep: Annotated[Amount | Any, Field(union_mode="left_to_right")] = None
    clear_at_least: Amount | None = None
    exclude_tools: list[str] | None = None
    clear_tool_inputs: bool | list[str] | None = None


class ContextEdits(RequestModel):
    """Lists the edits that are to shorten the prompt."""

    edits: Annotated[list[ContextEdit], Field(fail_fast=True)] | None = None


class MessagesRequest(GenerationRequest):
    """Is the body of a Messages request."""

    messages: Annotated[list[InputMessage], Field(min_length=1, max_length=bounds.MESSAGES, fail_fast=True)]
    system: Content | None = None
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    """0 only fills the engine's cache."""
    stop_sequences: StopStrings | None = None

    tools: Annotated[list[ToolDefinition], Field(max_length=bounds.TOOLS, fail_fast=True)] | None = None
    tool_choice: ToolUseChoice | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None
    """The older place of `output_config.format`."""

    thinking: Thinking | None = None
    context_management: ContextEdits | None = None
    thread: Json | None = None
    """Refused, in the way that makes the SDK's tool runner send whole conversations."""
    metadata: Any = None
    """Its `user_id` names the end user."""

    def end_user(self) -> str | None:
        return user_named(self.metadata.get("user_id")) if isinstance(self.metadata, dict) else super().end_user()
