"""The body of a Chat Completions request."""

from typing import Annotated, Literal

from pydantic import AliasChoices, Field

from gateway.api.body import RequestModel
from gateway.api.fields import (
    Budget,
    EffortName,
    FormatName,
    GenerationRequest,
    HostedType,
    Json,
    TokenLimit,
    TopLogprobs,
    Verbosity,
)
from gateway.core import bounds


class File(RequestModel):
    filename: str | None = None
    file_data: str | None = None


class ContentPart(RequestModel):
    """Images, audio and binary files reach the model as a note that they could not be read."""

    type: str = "text"
    text: str | None = None
    refusal: str | None = None
    thinking: str | None = None
    reasoning: str | None = None
    file: File | None = None


class FunctionCall(RequestModel):
    name: str
    arguments: str | Json | None = None


class CustomCall(RequestModel):
    name: str
    input: str | None = None


class ToolCall(RequestModel):
    id: str | None = None
    function: FunctionCall | None = None
    custom: CustomCall | None = None


class Message(RequestModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Annotated[list[ContentPart | str], Field(fail_fast=True)] | None = None
    name: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: Annotated[list[ToolCall], Field(fail_fast=True)] | None = None
    function_call: FunctionCall | None = None
    tool_call_id: str | None = None


class Function(RequestModel):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class Grammar(RequestModel):
    syntax: Literal["lark", "regex"]
    definition: str


class CustomFormat(RequestModel):
    grammar: Grammar | None = None


class Custom(RequestModel):
    name: str
    description: str | None = None
    format: CustomFormat | None = None


class ChatTool(RequestModel):
    type: Literal["function", "custom", HostedType] = "function"
    function: Function | None = None
    custom: Custom | None = None


class FunctionName(RequestModel):
    name: str


class NamedTool(RequestModel):
    type: Literal["function", "custom"] = "function"
    function: FunctionName = Field(validation_alias=AliasChoices("function", "custom"))

    @property
    def name(self) -> str:
        return self.function.name


class AllowedTools(RequestModel):
    mode: Literal["auto", "required"] = "auto"
    tools: Annotated[list[NamedTool], Field(max_length=bounds.TOOLS, fail_fast=True)]


class AllowedToolChoice(RequestModel):
    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools


class JsonSchema(RequestModel):
    name: FormatName | None = None
    description: str | None = None
    schema_: Json | None = Field(None, alias="schema")
    strict: bool | None = None
    """The answer is held to the schema either way."""


class ResponseFormat(RequestModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None
    schema_: Json | None = Field(None, alias="schema")
    """llama.cpp's place for the schema."""


class ReasoningOptions(RequestModel):
    effort: EffortName | None = None
    enabled: bool | None = None
    exclude: bool | None = None
    max_tokens: Budget | None = None


class StreamOptions(RequestModel):
    include_usage: bool | None = None


class ChatRequest(GenerationRequest):
    messages: Annotated[list[Message], Field(min_length=1, max_length=bounds.MESSAGES, fail_fast=True)]
    stream_options: StreamOptions | None = None
    n: Annotated[int, Field(ge=1, le=bounds.CHOICES)] | None = None
    max_completion_tokens: TokenLimit | None = None
    max_tokens: TokenLimit | None = None
    logprobs: bool | None = None
    top_logprobs: TopLogprobs | None = None

    tools: Annotated[list[ChatTool], Field(max_length=bounds.TOOLS, fail_fast=True)] | None = None
    tool_choice: Literal["auto", "none", "required"] | NamedTool | AllowedToolChoice | None = None
    functions: Annotated[list[Function], Field(max_length=bounds.TOOLS, fail_fast=True)] | None = None
    function_call: Literal["auto", "none"] | FunctionName | None = None
    response_format: ResponseFormat | None = None

    reasoning_effort: EffortName | None = None
    reasoning: ReasoningOptions | None = None
    include_reasoning: bool | None = None
    chat_template_kwargs: Json | None = None
    """Only `reasoning_effort` and `enable_thinking`."""
    verbosity: Verbosity | None = None
