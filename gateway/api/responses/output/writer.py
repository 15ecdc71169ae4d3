"""Writes a turn's events as the events of a Responses stream. The response itself is what those add up to."""

import itertools
import time
from collections.abc import Sequence
from typing import assert_never, cast

import msgspec
from msgspec.structs import replace

from gateway.api.fields import Json
from gateway.api.logprobs import encoded_entries
from gateway.api.responses.output.items import ItemBuilder, OpenMessage, text_part
from gateway.api.responses.shapes.items import HostedCall, McpCall, McpListing, Message, OutputItem, ReasoningItem
from gateway.api.responses.shapes.response import (
    AnnotationEvent,
    DeltaEvent,
    ItemEvent,
    PartEvent,
    ProgressEvent,
    Response,
    ResponseEvent,
    StreamEvent,
    TextDoneEvent,
    ending_events,
)
from gateway.api.responses.tools.browsing import Citations
from gateway.api.responses.tools.hosted_items import HostedState
from gateway.core.errors import GatewayError
from gateway.core.events import Compacted, Event, Finished, Kind, Opened, Sampled, Text, ToolResult, ToolStarted, Usage

# For each type of item that streams: its events' name, and the field of `.done` that holds the whole text.
_STREAMS = {
    "message": ("response.output_text", "text"),
    "reasoning": ("response.reasoning_text", "text"),
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
    "code_interpreter_call": ("response.code_interpreter_call_code", "code"),
    "mcp_call": ("response.mcp_call_arguments", "arguments"),
}
_OPEN_RESPONSES_STREAMS = _STREAMS | {"reasoning": ("response.reasoning", "text")}
_WITH_PARTS = Message | ReasoningItem
# The event that says a call is running.
_RUNNING_EVENTS = {"web_search_call": "searching", "code_interpreter_call": "interpreting"}


class ResponseWriter:
    """Numbers one response's events, and keeps `response` as they leave it."""

    def __init__(
        self, response: Response, items: ItemBuilder, hosted: HostedState, *, open_responses: bool, has_format: bool
    ) -> None:
        self.response = response
        self.scored_tokens = 0
        self._items = items
        self._listings = list(hosted.listings)
        self._pages = hosted.pages
        self._has_format = has_format
        self._streams = _OPEN_RESPONSES_STREAMS if open_responses else _STREAMS
        self._numbers = itertools.count()
        self._out: list[StreamEvent] = []
        self._error: GatewayError | None = None
        self._usage = Usage()
        # For a client that wants it with every delta.
        self._usage_so_far: Json | None = None
        self._open: OpenMessage | None = None
        # What the open item's events share: its id, its place in the output, and its part's place in it.
        self._place: tuple[str | None, int, int | None] = (None, 0, None)
        self._delta_type = ""
        # Only a message's deltas have the field, and they have it always.
        self._no_logprobs: list[msgspec.Raw] | None = None
        self._citations: Citations | None = None

    @property
    def is_running(self) -> bool:
        return self.response.status == "in_progress"

    @property
    def id(self) -> str:
        return self.response.id

    def as_json(self) -> Json:
        return cast(Json, msgspec.to_builtins(self.response, builtin_types=[msgspec.Raw]))

    def next_number(self) -> int:
        return next(self._numbers)

    def opening(self) -> list[StreamEvent]:
        self._out.append(ResponseEvent("response.created", self.next_number(), replace(self.response, output=[])))
        return self.keep_alive()

    def keep_alive(self) -> list[StreamEvent]:
        """Comments do not reset Codex's idle timer, but this event does."""
        self._out.append(ResponseEvent("response.in_progress", self.next_number(), replace(self.response, output=[])))
        return self._flush()

    def take(self, events: Sequence[Event]) -> list[StreamEvent]:
        while self._listings:
            self._write_listing(self._listings.pop(0))
        for event in events:
            if type(event) is Text and self._citations is None:
                # Nearly every event is one of these, and `match` takes longer to see it than to write it.
                self._write(event)
                continue
            match event:
                case Text():
                    self._write_with_citations(event)
                case Opened():
                    self._close("completed")
                    self._begin(event)
                case ToolStarted():
                    self._begin_run()
                case ToolResult():
                    self._end_run(event)
                case Sampled():
                    self._usage_so_far = _usage_of(self._usage + event.usage)
                case Compacted():
                    self._usage += event.usage
                    self._write_whole(self._items.compaction(event.summary))
                case Finished():
                    self._finish(event)
                case _:
                    assert_never(event)
        return self._flush()

    def abandon(self, error: GatewayError | None) -> None:
        """Fails the response or, with no error, cancels it. The open item is never `done`: clients act on that."""
        response = self.response
        if self._open and self._open.item:
            response.output.append(self._items.whole(self._open, "incomplete"))
        self._open, self._error = None, error
        response.status = "failed" if error else "cancelled"
        response.completed_at = response.incomplete_details = None
        if error:
            code = "invalid_prompt" if error.status == 400 else "server_error"
            response.error = {"code": code, "message": error.message}

    def ending(self) -> list[StreamEvent]:
        return ending_events(self.response, self.response.status, self._error, self._numbers)

    def _flush(self) -> list[StreamEvent]:
        events, self._out = self._out, []
        return events

    def _progress(self, name: str) -> None:
        self._out.append(ProgressEvent(f"response.{name}", self.next_number(), *self._place))

    def _begin(self, opened: Opened) -> None:
        item = self._items.empty(opened)
        self._open, self._citations = OpenMessage(opened, item), None
        if item is None:
            return
        self._announce(item)
        self._delta_type = self._streams[item.type][0] + ".delta"
        self._no_logprobs = [] if isinstance(item, Message) else None
        if isinstance(item, _WITH_PARTS):
            part = text_part(self._open)
            self._out.append(PartEvent("response.content_part.added", self.next_number(), *self._place, part=part))
        if isinstance(item, Message) and self._pages:
            self._citations = Citations(self._pages, keeps_text=self._has_format)

    def _write(self, text: Text) -> None:
        message = self._open
        assert message is not None
        message.pieces.append(text.text)
        if message.item is None:
            return
        logprobs = self._no_logprobs
        if text.logprobs and logprobs is not None:
            message.logprobs += (logprobs := encoded_entries(text.logprobs))
            self.scored_tokens += len(logprobs)
        item_id, index, part = self._place
        self._out.append(
            DeltaEvent(
                self._delta_type, next(self._numbers), item_id, index, part, text.text, logprobs, self._usage_so_far
            )
        )

    def _write_with_citations(self, text: Text) -> None:
        assert self._open is not None and self._citations is not None
        shown, annotations = self._citations.take(text.text)
        if shown or text.logprobs:
            self._write(Text(text.kind, shown, text.logprobs))
        for annotation in annotations:
            kind, index = "response.output_text.annotation.added", len(self._open.annotations)
            self._out.append(
                AnnotationEvent(kind, self.next_number(), *self._place, annotation_index=index, annotation=annotation)
            )
            self._open.annotations.append(annotation)

    def _end_text(self, message: OpenMessage, kind: str) -> None:
        stream, field = self._streams[kind]
        event = TextDoneEvent(f"{stream}.done", self.next_number(), *self._place)
        setattr(event, field, "".join(message.pieces))
        event.logprobs = message.logprobs if kind == "message" else None
        self._out.append(event)

    def _begin_run(self) -> None:
        assert self._open is not None
        # A search can't be announced before its action is known.
        item = self._open.item or self._items.whole(self._open, "in_progress")
        if self._open.item:
            self._end_text(self._open, item.type)
        else:
            self._announce(item)
        if doing := _RUNNING_EVENTS.get(item.type):
            self._progress(f"{item.type}.{doing}")

    def _end_run(self, result: ToolResult) -> None:
        assert self._open is not None
        status = "failed" if result.failed else "completed"
        item, self._open = self._items.whole(self._open, status, result), None
        # Only MCP calls have an event for failure.
        if isinstance(item, McpCall) or not result.failed:
            self._progress(f"{item.type}.{status}")
        self._end_item(item)

    def _close(self, status: str) -> None:
        if (message := self._open) is None:
            return
        if self._citations and self._citations.held:
            self._write(Text(Kind.ANSWER, self._citations.held))
        self._open = None
        if message.item:
            self._end_text(message, message.item.type)
            if isinstance(message.item, _WITH_PARTS):
                part = text_part(message)
                self._out.append(PartEvent("response.content_part.done", self.next_number(), *self._place, part=part))
            self._end_item(self._items.whole(message, status))
        elif status == "completed":
            # Half a call of this type has no form.
            self._write_whole(self._items.whole(message, status))

    def _finish(self, finished: Finished) -> None:
        response, usage = self.response, self._usage + finished.usage
        if finished.reason == "length":
            response.status, response.incomplete_details = "incomplete", {"reason": "max_output_tokens"}
        else:
            response.status, response.completed_at = "completed", int(time.time())
        self._close(response.status)
        response.usage = _usage_of(usage)

    def _announce(self, item: OutputItem) -> None:
        index = len(self.response.output)
        self._out.append(ItemEvent("response.output_item.added", self.next_number(), index, item))
        self._place = (item.id, index, 0 if isinstance(item, _WITH_PARTS) else None)
        if isinstance(item, HostedCall | McpListing):
            self._progress(f"{item.type}.in_progress")

    def _write_whole(self, item: OutputItem) -> None:
        self._announce(replace(item, status="in_progress") if item.status else item)
        self._end_item(item)

    def _write_listing(self, item: McpListing) -> None:
        self._announce(replace(item, tools=[], error=None))
        self._progress(f"mcp_list_tools.{'failed' if item.error else 'completed'}")
        self._end_item(item)

    def _end_item(self, item: OutputItem) -> None:
        self._out.append(ItemEvent("response.output_item.done", self.next_number(), len(self.response.output), item))
        self.response.output.append(item)


def _usage_of(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }
