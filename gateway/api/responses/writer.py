"""A turn's events as the events of a Responses stream. The response itself is what those add up to."""

import time
from collections.abc import Callable, Sequence

from gateway.api.fields import Json
from gateway.api.logprobs import entries_of
from gateway.api.responses import client_tools
from gateway.api.responses.browsing import Citations
from gateway.api.responses.endings import ending_events
from gateway.api.responses.hosted_items import HOSTED_TYPES, RUNNING_EVENTS, Hosted
from gateway.api.responses.items import new_item_id
from gateway.api.responses.toolset import Toolset
from gateway.core.errors import GatewayError
from gateway.core.events import Event, Finished, Kind, Opened, Returned, Running, Text, Usage
from gateway.store.responses import RUNNING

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
_CALL_ITEMS = {"function": "function_call", "custom": "custom_tool_call"}


class ResponseWriter:
    def __init__(
        self, response: Json, toolset: Toolset, hosted: Hosted | None, seal: Callable[[str], str], open_responses: bool
    ) -> None:
        self.response = response
        self.next_number = 0
        self._toolset = toolset
        self.hosted = hosted
        self._seal = seal
        self._streams = _OPEN_RESPONSES_STREAMS if open_responses else _STREAMS
        self._error: GatewayError | None = None
        self._usage = Usage()
        self._out: list[Json] = []
        # The open item as it was announced, the fields that its events share, and what it holds so far.
        self._item: Json | None = None
        self._place: Json = {}
        self._delta: Json | None = None
        self._pieces: list[str] = []
        self._logprobs: list[Json] = []
        self._annotations: list[Json] = []
        self._citations: Citations | None = None
        self._called = ""

    @property
    def is_running(self) -> bool:
        return bool(self.response["status"] == RUNNING)

    def opening(self) -> list[Json]:
        self._emit("response.created", response=self._as_opened())
        return self.keep_alive()

    def keep_alive(self) -> list[Json]:
        """Comments do not reset Codex's idle timer, but this event does."""
        self._emit("response.in_progress", response=self._as_opened())
        return self._flush()

    def numbered(self, event: Json) -> Json:
        """For an event that someone else adds to the stream."""
        self.next_number += 1
        return event | {"sequence_number": self.next_number - 1}

    def take(self, events: Sequence[Event]) -> list[Json]:
        while self.hosted and self.hosted.listings:
            self._announce_listing(self.hosted.listings.pop(0))
        for event in events:
            if type(event) is Text:
                if self._citations:
                    self._write_with_citations(event, self._citations)
                else:
                    self._write(event)
            elif isinstance(event, Running | Returned):
                self._follow_run(event)
            elif isinstance(event, Opened):
                self._close("completed")
                self._open(event)
            elif isinstance(event, Finished):
                self._close("incomplete" if event.reason == "length" else "completed")
                self.complete(event.usage, cut=event.reason == "length")
        return self._flush()

    def add_whole(self, item: Json, usage: Usage) -> list[Json]:
        self._count(usage)
        self._announce_whole(item)
        return self._flush()

    def complete(self, usage: Usage, *, cut: bool = False) -> None:
        self._count(usage)
        self.response["usage"] = usage_of(self._usage)
        if cut:
            self.response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        else:
            self.response |= {"status": "completed", "completed_at": int(time.time())}

    def abandon(self, error: GatewayError | None) -> None:
        """Failed or, with no error, cancelled. The open item is never announced as done: a client would act on it."""
        if self._item and self._delta:
            self.response["output"].append(self._whole_item(self._item, "incomplete"))
        self._item, self._error = None, error
        self.response |= {
            "status": "failed" if error else "cancelled",
            "completed_at": None,
            "incomplete_details": None,
        }
        if error:
            code = "invalid_prompt" if error.status == 400 else "server_error"
            self.response["error"] = {"code": code, "message": error.message}

    def ending(self) -> list[Json]:
        events = ending_events(self.response, self.next_number, self._error)
        self.next_number += len(events)
        return events

    def _as_opened(self) -> Json:
        return self.response | {"output": []}

    def _count(self, usage: Usage) -> None:
        for name in Usage.__struct_fields__:
            setattr(self._usage, name, getattr(self._usage, name) + getattr(usage, name))

    def _emit(self, kind: str, **fields: object) -> None:
        self._out.append({"type": kind, "sequence_number": self.next_number, **fields})
        self.next_number += 1

    def _flush(self) -> list[Json]:
        events, self._out = self._out, []
        return events

    def _open(self, event: Opened) -> None:
        item = self._item = _empty_item(event, self._toolset, self.hosted)
        self._pieces, self._logprobs, self._annotations, self._delta = [], [], [], None
        self._called, self._citations = event.name, None
        if item["type"] not in self._streams:
            return
        self._announce(item)
        if item["type"] == "message" and self.hosted and self.hosted.pages:
            self._citations = Citations(self.hosted.pages, keeps_text=self.hosted.has_format)
        if "content" in item:
            self._place["content_index"] = 0
            self._emit("response.content_part.added", **self._place, part=_part(item, "", [], []))
        self._delta = {"type": self._streams[item["type"]][0] + ".delta", **self._place}
        if item["type"] == "message":
            self._delta["logprobs"] = ()

    def _write(self, text: Text) -> None:
        self._pieces.append(text.text)
        if self._delta:
            self._out.append(event := {**self._delta, "sequence_number": self.next_number, "delta": text.text})
            self.next_number += 1
            if text.logprobs:
                event["logprobs"] = entries_of(text.logprobs)
                self._logprobs += event["logprobs"]

    def _write_with_citations(self, text: Text, citations: Citations) -> None:
        shown, annotations = citations.take(text.text)
        if shown or text.logprobs:
            self._write(Text(text.kind, shown, text.logprobs))
        for annotation in annotations:
            fields = {"annotation_index": len(self._annotations), "annotation": annotation}
            self._emit("response.output_text.annotation.added", **self._place, **fields)
            self._annotations.append(annotation)

    def _follow_run(self, event: Running | Returned) -> None:
        assert self._item is not None and self.hosted is not None
        kind, text, returned = self._item["type"], "".join(self._pieces), event if isinstance(event, Returned) else None
        item = self._item | self.hosted.fields(kind, self._called, text, returned)
        if returned:
            # Only MCP calls have an event for failure.
            if kind == "mcp_call" or not returned.failed:
                self._emit(f"response.{kind}.{'failed' if returned.failed else 'completed'}", **self._place)
            self._item = None
            self._finish_item(item | {"status": "failed" if returned.failed else "completed"})
            return
        if kind in self._streams:
            self._emit_whole_text(kind, text)
        else:
            # A search can't be announced before its action is known.
            self._announce(item)
        if doing := RUNNING_EVENTS.get(kind):
            self._emit(f"response.{kind}.{doing}", **self._place)

    def _close(self, status: str) -> None:
        opened, self._item = self._item, None
        if opened is None:
            return
        if self._citations and self._citations.held:
            self._write(Text(Kind.ANSWER, self._citations.held))
        text = "".join(self._pieces)
        if self._delta is None:
            # Its item holds the arguments parsed, so half a call has no form.
            if status == "completed":
                fields = client_tools.call_fields(opened["type"].removesuffix("_call"), text)
                self._announce_whole({**opened, **fields, "status": status})
            return
        item = self._whole_item(opened, status)
        self._emit_whole_text(item["type"], text)
        if "content" in item:
            self._emit("response.content_part.done", **self._place, part=item["content"][0])
        self._finish_item(item)

    def _emit_whole_text(self, kind: str, text: str) -> None:
        stream, field = self._streams[kind]
        extra = {"logprobs": self._logprobs} if kind == "message" else {}
        self._emit(f"{stream}.done", **self._place, **{field: text}, **extra)

    def _whole_item(self, opened: Json, status: str) -> Json:
        text = "".join(self._pieces)
        if "content" not in opened:
            return {**opened, self._streams[opened["type"]][1]: text, "status": status}
        item = {**opened, "content": [_part(opened, text, self._logprobs, self._annotations)], "status": status}
        return item | {"encrypted_content": self._seal(text)} if item["type"] == "reasoning" else item

    def _announce(self, item: Json) -> None:
        index = len(self.response["output"])
        self._emit("response.output_item.added", output_index=index, item=item)
        self._place = {"item_id": item["id"], "output_index": index}
        if item["type"] in HOSTED_TYPES or item["type"] == "mcp_list_tools":
            self._emit(f"response.{item['type']}.in_progress", **self._place)

    def _announce_whole(self, item: Json) -> None:
        self._announce(item | {"status": "in_progress"} if "status" in item else item)
        self._finish_item(item)

    def _announce_listing(self, item: Json) -> None:
        self._announce(item | {"tools": [], "error": None})
        self._emit(f"response.mcp_list_tools.{'failed' if item['error'] else 'completed'}", **self._place)
        self._finish_item(item)

    def _finish_item(self, item: Json) -> None:
        self._emit("response.output_item.done", output_index=len(self.response["output"]), item=item)
        self.response["output"].append(item)


def usage_of(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }


def _empty_item(event: Opened, toolset: Toolset, hosted: Hosted | None) -> Json:
    item: Json
    if event.kind is Kind.REASONING:
        item = {"type": "reasoning", "summary": [], "content": []}
    elif event.kind is Kind.CALL:
        tool = toolset.declared(event.name)
        if hosted and tool.host:
            return hosted.empty_item(f"{tool.type}_call", event.call_id, tool.host)
        item = {"type": _CALL_ITEMS.get(tool.type, f"{tool.type}_call"), "call_id": event.call_id}
        if tool.type in _CALL_ITEMS:
            item |= {"name": tool.name, _STREAMS[item["type"]][1]: ""} | (
                {"namespace": tool.namespace} if tool.namespace else {}
            )
    else:
        phase = "commentary" if event.kind is Kind.PREAMBLE else "final_answer"
        item = {"type": "message", "role": "assistant", "phase": phase, "content": []}
    return {"id": new_item_id(item["type"]), **item, "status": "in_progress"}


def _part(item: Json, text: str, logprobs: list[Json], annotations: list[Json]) -> Json:
    if item["type"] == "reasoning":
        return {"type": "reasoning_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": annotations, "logprobs": logprobs}
