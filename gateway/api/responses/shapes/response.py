"""A response, and the events of its stream."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Raw, Struct

from gateway.api.errors import error_body
from gateway.api.fields import Json
from gateway.api.responses.shapes.items import OutputItem, TextPart
from gateway.api.responses.shapes.tools import AnyTool, ToolChoice
from gateway.core.errors import GatewayError


class Response(Struct, kw_only=True):
    """Open Responses demands every field, even one that is null."""

    id: str
    object: Literal["response"] = "response"
    created_at: int
    completed_at: int | None = None
    status: Literal["in_progress", "completed", "incomplete", "failed", "cancelled"] = "in_progress"
    error: dict[str, str] | None = None
    incomplete_details: dict[str, str] | None = None
    model: str
    output: list[OutputItem] = []
    usage: Json | None = None
    # The rest echoes the request.
    background: bool
    conversation: dict[str, str] | None
    instructions: str | None
    max_output_tokens: int | None
    max_tool_calls: int | None
    metadata: dict[str, str]
    parallel_tool_calls: bool
    previous_response_id: str | None
    prompt_cache_key: str | None
    reasoning: dict[str, str | None]
    safety_identifier: str | None
    service_tier: Literal["default"] = "default"
    store: bool
    text: Json
    tool_choice: str | ToolChoice
    tools: list[AnyTool]
    truncation: str
    user: str | None
    temperature: float
    top_p: float
    top_logprobs: int
    presence_penalty: float
    frequency_penalty: float


class StreamEvent(Struct, omit_defaults=True):
    """Every event has a type, and its number in the stream."""

    type: str
    sequence_number: int


class ResponseEvent(StreamEvent):
    """It holds the whole response, which is plain JSON where it comes from the store."""

    response: Response | Json


class ItemEvent(StreamEvent):
    """An item begins, or is done."""

    output_index: int
    item: OutputItem


class ProgressEvent(StreamEvent):
    """Something has happened to the open item."""

    item_id: str | None
    output_index: int
    content_index: int | None = None


class DeltaEvent(ProgressEvent, gc=False):
    """It holds more of the open item's text."""

    delta: str | None = None
    logprobs: list[Raw] | None = None
    usage: Json | None = None


class TextDoneEvent(ProgressEvent):
    """It holds the open item's whole text, in the one field that goes with its type."""

    text: str | None = None
    arguments: str | None = None
    input: str | None = None
    code: str | None = None
    logprobs: list[Raw] | None = None


class PartEvent(ProgressEvent, kw_only=True):
    """A part of the open item begins, or is done."""

    part: TextPart


class AnnotationEvent(ProgressEvent, kw_only=True):
    """The open message has gained a citation."""

    annotation_index: int
    annotation: Json


class SteerEvent(StreamEvent):
    """It says what became of a `response.steer` message."""

    steer: Json
    error: dict[str, str] | None = None
    reason: str | None = None
    required_input: list[Json] | None = None


class ErrorEvent(StreamEvent):
    """The SDK's type is flat, but clients report only the nested form, so it has both."""

    status: int
    code: str | None
    message: str
    param: str | None
    error: Json


def error_event(error: GatewayError, number: int) -> ErrorEvent:
    return ErrorEvent("error", number, error.status, error.code, error.message, error.param, error_body(error)["error"])


def ending_events(
    response: Response | Json, status: str, error: GatewayError | None, numbers: Iterator[int]
) -> list[StreamEvent]:
    """Returns the last events of a stream. No event is named for a cancelled response."""
    errors: list[StreamEvent] = [error_event(error, next(numbers))] if error else []
    kind = "incomplete" if status == "cancelled" else status
    return [*errors, ResponseEvent(f"response.{kind}", next(numbers), response)]
