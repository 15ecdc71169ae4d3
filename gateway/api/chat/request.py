"""The body of a Chat Completions request. Everywhere, null means the same as absent."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from gateway import limits
from gateway.api.body import RequestModel

EffortName = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Schema = dict[str, Any]
Penalty = Annotated[float, Field(ge=-2, le=2)]
RepetitionPenalty = Annotated[float, Field(gt=0, le=2)]
TokenLimit = Annotated[int, Field(ge=1)]
# -1 is llama.cpp's and vLLM's word for no budget.
Budget = Annotated[int, Field(ge=-1)]
StopString = Annotated[str, Field(max_length=limits.STOP_CHARS)]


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
    arguments: str | dict[str, Any] | None = None


class ToolCall(RequestModel):
    id: str | None = None
    type: Literal["function"] | None = None
    function: FunctionCall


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
    parameters: Schema | None = None
    strict: bool | None = None


class FunctionTool(RequestModel):
    type: Literal["function"] = "function"
    function: Function


class FunctionName(RequestModel):
    name: str


class NamedTool(RequestModel):
    type: Literal["function"] = "function"
    function: FunctionName


class AllowedTools(RequestModel):
    mode: Literal["auto", "required"] = "auto"
    tools: Annotated[list[NamedTool], Field(max_length=limits.TOOLS, fail_fast=True)]


class AllowedToolChoice(RequestModel):
    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools


class JsonSchema(RequestModel):
    name: Annotated[str, Field(max_length=limits.NAME_CHARS)] | None = None
    description: str | None = None
    schema_: Schema | None = Field(None, alias="schema")
    strict: bool | None = None
    """The answer is held to the schema either way."""


class ResponseFormat(RequestModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None
    schema_: Schema | None = Field(None, alias="schema")
    """llama.cpp's place for the schema."""


class StructuredOutputs(RequestModel):
    """vLLM's constraints. They apply to the final answer."""

    model_config = ConfigDict(extra="allow")

    json_: Schema | str | None = Field(None, alias="json")
    json_object: bool | None = None
    regex: Annotated[str, Field(min_length=1)] | None = None
    choice: Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1, fail_fast=True)] | None = None


class ReasoningOptions(RequestModel):
    effort: EffortName | None = None
    enabled: bool | None = None
    exclude: bool | None = None
    max_tokens: Budget | None = None


class StreamOptions(RequestModel):
    include_usage: bool | None = None


class ChatRequest(RequestModel):
    # Some of the other fields must be refused by name.
    model_config = ConfigDict(extra="allow")

    model: str | None = None
    messages: Annotated[list[Message], Field(min_length=1, max_length=limits.MESSAGES, fail_fast=True)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Annotated[int, Field(ge=1, le=limits.CHOICES)] | None = None

    tools: Annotated[list[FunctionTool], Field(max_length=limits.TOOLS, fail_fast=True)] | None = None
    tool_choice: Literal["auto", "none", "required"] | NamedTool | AllowedToolChoice | None = None
    parallel_tool_calls: bool | None = None
    functions: Annotated[list[Function], Field(max_length=limits.TOOLS, fail_fast=True)] | None = None
    function_call: Literal["auto", "none"] | FunctionName | None = None
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None

    reasoning_effort: EffortName | None = None
    reasoning: ReasoningOptions | None = None
    include_reasoning: bool | None = None
    thinking_token_budget: Budget | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    """Only `reasoning_effort` and `enable_thinking`."""
    verbosity: Literal["low", "medium", "high"] | None = None

    max_completion_tokens: TokenLimit | None = None
    max_tokens: TokenLimit | None = None
    stop: StopString | Annotated[list[StopString], Field(max_length=limits.STOP_STRINGS, fail_fast=True)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: RepetitionPenalty | None = None
    repeat_penalty: RepetitionPenalty | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    logit_bias: (
        Annotated[
            dict[int, Annotated[float, Field(ge=-100, le=100)]], Field(max_length=limits.LOGIT_BIASES, fail_fast=True)
        ]
        | None
    ) = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=limits.TOP_LOGPROBS)] | None = None
