"""Messages replies, streamed and whole."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from itertools import groupby

from gateway.api import sse
from gateway.api.fields import Json
from gateway.api.messages.arguments import input_of
from gateway.api.messages.errors import error_body
from gateway.api.messages.writer import BlockDelta, MessageStyle, MessageWriter, StreamEvent, empty_message, ending_of
from gateway.core.errors import GatewayError
from gateway.core.object_ids import new_id
from gateway.core.output import Output
from gateway.turn.runner import Turns


class MessagesReply:
    """Writes a turn as one message of content blocks."""

    def __init__(self, style: MessageStyle, turns: Turns) -> None:
        self.id = new_id("msg")
        self._style = style
        self._turns = turns

    async def whole(self) -> Json:
        output = Output(await self._turns.whole())
        stop, usage = ending_of(output.finished, self._style)
        return (
            empty_message(self.id, self._style)
            | stop
            | self._style.edits
            | {"content": list(self._blocks(output)), "usage": usage}
        )

    def failure(self, error: GatewayError) -> bytes:
        return _framed(error_body(error))

    def keep_alive(self) -> bytes:
        return _framed({"type": "ping"})

    async def stream(self) -> AsyncGenerator[bytes]:
        writer = MessageWriter(self._style)
        # It waits for the engine's first read, so that an early failure has its own status.
        opening = _framed({"type": "message_start", "message": empty_message(self.id, self._style)})
        async with aclosing(self._turns.stream()) as turn:
            async for events in turn:
                yield opening + b"".join(map(_framed, writer.write(events)))
                opening = b""

    def _blocks(self, output: Output) -> Iterator[Json]:
        style = self._style
        shown = [message for message in output.messages if style.block_type(message.kind)]
        for block_type, messages in groupby(shown, lambda message: style.block_type(message.kind)):
            if block_type == "tool_use":
                for call in messages:
                    may_be_cut = output.finished.reason == "length" and call is output.messages[-1]
                    arguments = input_of(call.text, may_be_cut=may_be_cut)
                    yield {"type": "tool_use", "id": call.call_id, "name": call.name, "input": arguments}
                continue
            text = "\n".join(message.text for message in messages)
            if block_type == "text":
                yield {"type": "text", "text": text}
            else:
                thinking = text if style.thinking == "shown" else ""
                yield {"type": "thinking", "thinking": thinking, "signature": style.signer.sign(text)}


def _framed(event: StreamEvent) -> bytes:
    return sse.named_event("content_block_delta" if isinstance(event, BlockDelta) else event["type"], event)
