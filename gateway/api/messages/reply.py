"""Messages replies, streamed and whole."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from gateway.api.delivery import named_event
from gateway.api.fields import Json
from gateway.api.messages.arguments import input_of
from gateway.api.messages.errors import error_body
from gateway.api.messages.writer import BlockDelta, MessageWriter, StreamEvent, Style
from gateway.core.errors import GatewayError
from gateway.core.events import Event


def _frame(event: StreamEvent) -> bytes:
    return named_event("content_block_delta" if isinstance(event, BlockDelta) else event["type"], event)


def error_event(error: GatewayError) -> bytes:
    return _frame(error_body(error))


def ping() -> bytes:
    return _frame({"type": "ping"})


async def stream_reply(turn: AsyncGenerator[list[Event]], style: Style) -> AsyncGenerator[bytes]:
    writer = MessageWriter(style)
    # It waits for the engine's first read, so that an early failure has its own status.
    opening = _frame(writer.opening())
    async with aclosing(turn):
        async for events in turn:
            yield opening + b"".join(map(_frame, writer.write(events)))
            opening = b""


def whole_reply(events: list[Event], style: Style) -> Json:
    writer = MessageWriter(style)
    message: Json = writer.opening()["message"]
    pieces: list[dict[str, list[str]]] = []
    for event in writer.write(events):
        if isinstance(event, BlockDelta):
            (field,) = event.delta.__struct_fields__
            pieces[event.index].setdefault(field, []).append(getattr(event.delta, field))
        elif event["type"] == "content_block_start":
            message["content"].append(event["content_block"])
            pieces.append({})
        elif event["type"] == "message_delta":
            message.update(event["delta"], usage=event["usage"])
    for block, fields in zip(message["content"], pieces, strict=True):
        block.update((field, "".join(texts)) for field, texts in fields.items())
        if block["type"] == "tool_use":
            may_be_cut = message["stop_reason"] == style.limit and block is message["content"][-1]
            block["input"] = input_of(block.pop("partial_json", ""), may_be_cut=may_be_cut)
    return message
