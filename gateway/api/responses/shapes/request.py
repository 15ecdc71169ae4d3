"""The body of a Responses request."""

from typing import Annotated, Literal

from pydantic import Field

from gateway.api.body import RequestModel
from gateway.api.fields import Budget, EffortName, GenerationRequest, StreamOptions, TokenLimit, TopLogprobs
from gateway.api.responses.shapes.items import Items, TextOptions
from gateway.api.responses.shapes.tools import ToolChoice, Tools

Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]],
    Field(max_length=16, fail_fast=True),
]


class ReasoningOptions(RequestModel):
    """These options say how the model reasons."""

    effort: EffortName | None = None
    summary: Literal["auto", "concise", "detailed", "none"] | None = None
    """gpt-oss writes no summaries, so `summary` stays empty."""
    context: Literal["auto", "current_turn", "all_turns"] | None = None
    mode: Literal["standard"] | None = None
    max_tokens: Budget | None = None


class ConversationReference(RequestModel):
    """It names a stored conversation."""

    id: str


class ContextManagement(RequestModel):
    """It asks for a summary once the input passes a number of tokens."""

    type: Literal["compaction"]
    compact_threshold: TokenLimit | None = None


class PromptCacheOptions(RequestModel):
    """Of these options, only those that ask for nothing are accepted."""

    prewarm: Literal[False] | None = None


class BackgroundOptions(RequestModel):
    """Of these options, only those that ask for nothing are accepted."""

    continuation_id: None = None


class ResponsesRequest(GenerationRequest):
    """Is the body of a request to create a response, to count its input or to compact it."""

    input: str | Items | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: str | ConversationReference | None = None
    truncation: Literal["auto", "disabled"] | None = None
    context_management: Annotated[list[ContextManagement], Field(max_length=1)] | None = None

    tools: Tools | None = None
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    max_output_tokens: TokenLimit | None = None
    top_logprobs: TopLogprobs | None = None
    stream_options: StreamOptions | None = None
    include: Annotated[list[str], Field(fail_fast=True)] | None = None

    store: bool | None = None
    background: bool | None = None
    background_options: BackgroundOptions | None = None
    metadata: Metadata | None = None

    max_tool_calls: Annotated[int, Field(ge=0)] | None = None
    """It limits hosted tools only."""
    prompt_cache_options: PromptCacheOptions | None = None
    safety_identifier: str | None = None
    user: str | None = None

    @property
    def conversation_id(self) -> str | None:
        return self.conversation.id if isinstance(self.conversation, ConversationReference) else self.conversation

    @property
    def is_stored(self) -> bool:
        return self.store is not False
