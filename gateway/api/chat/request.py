"""The body of a Chat Completions request."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, ConfigDict, Field, model_validator

from gateway.api.body import HistoryModel, Lenient, RequestModel
from gateway.api.fields import (
    Budget,
    EffortName,
    FormatName,
    GenerationRequest,
    HostedType,
    Json,
    StreamOptions,
    Thinking,
    TokenLimit,
    TopLogprobs,
    Verbosity,
)
from gateway.core import bounds


class File(RequestModel):
    """Holds an attached file's name, and its data in base64."""

    filename: str | None = None
    file_data: str | None = None


class ContentPart(HistoryModel):
    """Images, audio and binary files reach the model as a note that they could not be read."""

    model_config = ConfigDict(extra="allow")

    type: Lenient[str] = None
    text: Any = None
    refusal: Lenient[str] = None
    thinking: Lenient[str] = None
    reasoning: Lenient[str] = None
    file: Lenient[File] = None
    # Of a call or its result, which some clients put among the parts.
    id: Lenient[str] = Field(None, validation_alias=AliasChoices("tool_use_id", "tool_call_id", "toolCallId", "id"))
    name: Lenient[str] = Field(None, validation_alias=AliasChoices("name", "toolName"))
    input: Any = Field(None, validation_alias=AliasChoices("input", "args", "arguments"))
    content: Lenient["Content"] = None


Content = str | Annotated[list[ContentPart | str], Field(fail_fast=True)]


class FunctionCall(RequestModel):
    """Holds a function's name and arguments, as they stand in a history."""

    name: Lenient[str] = None
    arguments: Any = None


class CustomCall(RequestModel):
    """Holds a custom tool's name and input, as they stand in a history."""

    name: Lenient[str] = None
    input: Any = None


class ToolCall(HistoryModel):
    """Is an earlier call of the model, to a function or to a custom tool."""

    id: Lenient[str] = None
    function: Lenient[FunctionCall] = None
    custom: Lenient[CustomCall] = None


class ReasoningDetail(HistoryModel):
    """Holds a piece of reasoning in OpenRouter's form."""

    text: Lenient[str] = None


class Message(HistoryModel):
    """Is one message of the conversation."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[Content | Any, Field(union_mode="left_to_right")] = None
    """Any other JSON value is shown as JSON."""
    name: Lenient[str] = None
    reasoning: Lenient[str] = None
    reasoning_content: Lenient[str] = None
    prefix: Lenient[bool] = None
    """On the last message, it means `continue_final_message`."""
    reasoning_details: Lenient[list[ReasoningDetail]] = None
    refusal: Lenient[str] = None
    tool_calls: Annotated[list[ToolCall], Field(fail_fast=True)] | None = None
    function_call: Lenient[FunctionCall] = None
    tool_call_id: Lenient[str] = None


class _MayBeFlat(RequestModel):
    """Accepts the flat form of Responses, as Cursor sends it, beside Chat's own nested form."""

    @model_validator(mode="before")
    @classmethod
    def _nest(cls, given: Any) -> Any:
        kind = given.get("type") if isinstance(given, dict) else None
        is_flat = kind in ("function", "custom", "grammar") and given.get(kind) is None
        return given | {kind: given} if is_flat and (kind == "grammar" or "name" in given) else given


class Function(RequestModel):
    """Declares a function, which takes JSON."""

    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class Grammar(RequestModel):
    """Says which texts a custom tool takes."""

    syntax: Literal["lark", "regex"]
    definition: str


class CustomFormat(_MayBeFlat):
    """Holds a custom tool's grammar. Without one, the tool takes any text."""

    grammar: Grammar | None = None


class Custom(RequestModel):
    """Declares a custom tool, which takes plain text."""

    name: str
    description: str | None = None
    format: CustomFormat | None = None


class ChatTool(_MayBeFlat):
    """Is one entry of `tools`."""

    type: Literal["function", "custom", HostedType] = "function"
    function: Function | None = None
    custom: Custom | None = None


class FunctionName(RequestModel):
    """Names a tool."""

    name: str


class NamedTool(_MayBeFlat):
    """Refers to one of the request's tools."""

    type: Literal["function", "custom"] = "function"
    function: FunctionName = Field(validation_alias=AliasChoices("function", "custom"))

    @property
    def name(self) -> str:
        return self.function.name


class AllowedTools(RequestModel):
    """Lists the tools that the model may call, and says whether it must call one."""

    mode: Literal["auto", "required"] = "auto"
    tools: Annotated[list[NamedTool], Field(max_length=bounds.TOOLS, fail_fast=True)]


class AllowedToolChoice(RequestModel):
    """Is the `tool_choice` that narrows the model's choice to some tools."""

    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools


class JsonSchema(RequestModel):
    """Holds the answer's schema, and the name and description that the model is shown with it."""

    name: FormatName | None = None
    description: str | None = None
    schema_: Json | None = Field(None, alias="schema")
    strict: bool | None = None
    """The answer is held to the schema either way."""


class ResponseFormat(RequestModel):
    """Says whether the answer is text, a JSON object, or JSON that fits a schema."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None
    schema_: Json | None = Field(None, alias="schema")
    """llama.cpp's place for the schema."""


class ReasoningOptions(RequestModel):
    """Says how the model reasons, in OpenRouter's form."""

    effort: EffortName | None = None
    enabled: bool | None = None
    exclude: bool | None = None
    max_tokens: Budget | None = None


# -1 is llama.cpp's and LM Studio's word for no limit.
_TokenLimit = TokenLimit | Annotated[Literal[-1], AfterValidator(lambda _: None)]


class ChatRequest(GenerationRequest):
    """Is the body of a Chat Completions request."""

    messages: Annotated[list[Message], Field(min_length=1, max_length=bounds.MESSAGES, fail_fast=True)]
    stream_options: StreamOptions | None = None
    n: Annotated[int, Field(ge=1, le=bounds.CHOICES)] | None = None
    max_completion_tokens: _TokenLimit | None = None
    max_tokens: _TokenLimit | None = None
    logprobs: bool | None = None
    top_logprobs: TopLogprobs | None = None
    return_token_ids: bool | None = None
    """The reply has the prompt's ids, and every id of the turn as it was sampled."""
    return_tokens_as_token_ids: bool | None = None
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None
    """It can be false only with `continue_final_message`."""

    tools: Annotated[list[ChatTool], Field(max_length=bounds.TOOLS, fail_fast=True)] | None = None
    tool_choice: Literal["auto", "none", "required"] | NamedTool | AllowedToolChoice | None = None
    functions: Annotated[list[Function], Field(max_length=bounds.TOOLS, fail_fast=True)] | None = None
    function_call: Literal["auto", "none"] | FunctionName | None = None
    response_format: ResponseFormat | None = None

    reasoning_effort: EffortName | None = None
    reasoning: ReasoningOptions | None = None
    thinking: Thinking | bool | None = None
    """As in Messages. It counts only without `reasoning`."""
    include_reasoning: bool | None = None
    chat_template_kwargs: Json | None = None
    """Only `reasoning_effort`, `enable_thinking` and `model_identity`."""
    verbosity: Verbosity | None = None

    @model_validator(mode="after")
    def _read_thinking(self) -> Self:
        match self.thinking if self.reasoning is None else None:
            case bool(is_on):
                self.reasoning = ReasoningOptions(enabled=is_on)
            case Thinking(is_off=is_off, is_hidden=is_hidden, budget_tokens=budget):
                self.reasoning = ReasoningOptions(enabled=not is_off, exclude=is_hidden, max_tokens=budget)
        return self

    @model_validator(mode="before")
    @classmethod
    def _lift_identity(cls, given: Any) -> Any:
        template = given.get("chat_template_kwargs") if isinstance(given, dict) else None
        if isinstance(template, dict) and "model_identity" in template:
            return given | {"model_identity": given.get("model_identity") or template["model_identity"]}
        return given
