"""A turn's events as the events of a Messages stream."""

from typing import Literal

from msgspec import Struct

from gateway.api.fields import Json
from gateway.api.messages.arguments import NumberHoldback
from gateway.api.messages.signatures import Signer
from gateway.core.events import Event, Finished, Kind, Opened, Text, Usage

# "encrypted" gives thinking blocks that hold only a signature.
ThinkingDisplay = Literal["shown", "encrypted", "absent"]


class MessageStyle(Struct, frozen=True):
    """Says what a request wants in its reply."""

    model: str
    prompt_tokens: int
    signer: Signer
    thinking: ThinkingDisplay
    # The stop reason of a turn that runs out of tokens.
    limit: Literal["max_tokens", "model_context_window_exceeded"]
    # The client asked for no output.
    only_warms_cache: bool
    # Fields that report how the prompt was edited.
    edits: Json

    def block_type(self, kind: Kind) -> Literal["tool_use", "thinking", "text"] | None:
        """None leaves messages of this kind out."""
        if kind is Kind.CALL:
            return "tool_use"
        if kind is Kind.REASONING:
            return None if self.thinking == "absent" else "thinking"
        return None if self.only_warms_cache else "text"


class TextDelta(Struct, tag="text_delta", gc=False):
    """Holds more of a text block."""

    text: str


class ThinkingDelta(Struct, tag="thinking_delta", gc=False):
    """Holds more of a thinking block."""

    thinking: str


class InputDelta(Struct, tag="input_json_delta", gc=False):
    """Holds more of a call's arguments."""

    partial_json: str


class SignatureDelta(Struct, tag="signature_delta", gc=False):
    """Holds the signature that ends a thinking block."""

    signature: str


class BlockDelta(Struct, tag="content_block_delta", gc=False):
    """Is the event that adds to the open block."""

    index: int
    delta: TextDelta | ThinkingDelta | InputDelta | SignatureDelta


StreamEvent = BlockDelta | Json


class MessageWriter:
    """Writes the events between `message_start` and the end of a stream."""

    def __init__(self, style: MessageStyle) -> None:
        self._style = style
        self._index = -1
        # The type of the open block.
        self._block: str | None = None
        self._is_new_message = False
        self._reasoning: list[str] = []
        self._number = NumberHoldback()
        self._written: list[StreamEvent] = []

    def write(self, events: list[Event]) -> list[StreamEvent]:
        for event in events:
            if type(event) is Text:
                self._text(event.kind, event.text)
            elif isinstance(event, Opened):
                self._input(self._number.flush())
                self._is_new_message = True
                if event.kind is Kind.CALL:
                    self._start({"type": "tool_use", "id": event.call_id, "name": event.name, "input": {}})
            elif isinstance(event, Finished):
                self._finish(event)
        written, self._written = self._written, []
        return written

    def _text(self, kind: Kind, text: str) -> None:
        block_type = self._style.block_type(kind)
        if block_type == "tool_use":
            self._input(self._number.take(text))
        elif block_type == "text":
            if self._is_new_message:
                text = self._join({"type": "text", "text": ""}) + text
            self._written.append(BlockDelta(self._index, TextDelta(text)))
        elif block_type == "thinking":
            if self._is_new_message:
                text = self._join({"type": "thinking", "thinking": "", "signature": ""}) + text
            self._reasoning.append(text)
            if self._style.thinking == "shown":
                self._written.append(BlockDelta(self._index, ThinkingDelta(text)))

    def _input(self, text: str) -> None:
        if text:
            self._written.append(BlockDelta(self._index, InputDelta(text)))

    def _join(self, block: Json) -> str:
        """Messages of one kind in a row share a block, a line apart. A block starts with its text, so none is empty."""
        self._is_new_message = False
        if self._block == block["type"]:
            return "\n"
        self._start(block)
        return ""

    def _start(self, block: Json) -> None:
        self._stop()
        self._index += 1
        self._block = block["type"]
        self._written.append({"type": "content_block_start", "index": self._index, "content_block": block})

    def _stop(self) -> None:
        if self._block == "thinking":
            signature = self._style.signer.sign("".join(self._reasoning))
            self._written.append(BlockDelta(self._index, SignatureDelta(signature)))
            self._reasoning.clear()
        if self._block:
            self._written.append({"type": "content_block_stop", "index": self._index})

    def _finish(self, event: Finished) -> None:
        if event.reason != "length":
            self._input(self._number.flush())
        self._stop()
        stop, usage = ending_of(event, self._style)
        self._written += [
            {"type": "message_delta", "delta": stop, "usage": usage, **self._style.edits},
            {"type": "message_stop"},
        ]


def empty_message(message_id: str, style: MessageStyle) -> Json:
    """What the engine had cached is known only at the end, whose usage replaces this one."""
    return {
        "id": message_id,
        "type": "message",
        "role": "assistant",
        "model": style.model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _usage(Usage(prompt=style.prompt_tokens)),
    }


def ending_of(finished: Finished, style: MessageStyle) -> tuple[Json, Json]:
    """Returns the fields that say why the turn stopped, and the usage."""
    reason = {"length": style.limit, "calls": "tool_use", "stop": "end_turn"}[finished.reason]
    stop_sequence = finished.stop_string if finished.reason == "stop" else None
    stop = {"stop_reason": "stop_sequence" if stop_sequence else reason, "stop_sequence": stop_sequence}
    return stop, _usage(finished.usage)


def _usage(usage: Usage) -> Json:
    """Unlike OpenAI's, this dialect's input leaves out what was read from the cache."""
    return {
        "input_tokens": usage.prompt - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
    }
