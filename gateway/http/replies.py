"""Replies as HTTP: whole as JSON, or as a stream of server-sent events. Only this module knows sse-starlette."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import AppStatus
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from gateway.api.dialect import Reply
from gateway.api.long_json import encode_whole
from gateway.core import bounds
from gateway.core.errors import GatewayError, ShuttingDown, as_gateway_error
from gateway.core.stats import RequestStats
from gateway.core.tasks import PrefetchedStream

_EVENT_END = b"\n\n"


def json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    content = encode_whole(body)
    if isinstance(content, bytes):
        return Response(content, status, headers, "application/json")
    return StreamingResponse(content, status, headers, "application/json")


async def response_for(reply: Reply, stats: RequestStats, *, stream: bool) -> Response:
    return EventStream(await reply.stream(), reply, stats) if stream else json_response(await reply.whole())


def end_open_streams() -> None:
    """Makes every stream of this process end soon, with an error that tells of the shutdown."""
    AppStatus.should_exit = True


class EventStream(EventSourceResponse):
    """Sends a reply's events. The library opens and ends the stream, pings, and notices a hang-up or shutdown."""

    def __init__(self, chunks: PrefetchedStream[bytes], reply: Reply, stats: RequestStats) -> None:
        super().__init__(self._body(), sep="\n", ping=bounds.KEEP_ALIVE_SECONDS, ping_message_factory=_ping)
        self._chunks = chunks
        self._reply = reply
        self._stats = stats
        self._has_ended = False
        # Keep-alives may be numbered, so they and the chunks must go out in the order in which they were written.
        self._is_sending_chunk = False
        self._pinging = asyncio.Lock()
        # A very long event comes in several chunks.
        self._is_inside_event = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            await super().__call__(scope, receive, self._send_for_library)
        finally:
            await self._chunks.aclose()
            # The library's cancelled tasks leave cycles, which would keep the whole request until the next collection.
            del self._chunks, self._reply, self._stats, self._send

    async def _body(self) -> AsyncIterator[bytes]:
        """Chunks go straight to the server: the library's timeout on each send would cost a quarter of a token."""
        try:
            async for chunk in self._chunks:
                if not self.active:
                    return
                if chunk:
                    self._is_sending_chunk = True
                    if self._pinging.locked():
                        async with self._pinging:
                            pass
                    await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
                    self._is_sending_chunk = False
                    self._is_inside_event = not chunk.endswith(_EVENT_END)
        except Exception as error:
            yield self._failure(as_gateway_error(error))
        self._has_ended = True

    async def _send_for_library(self, message: Message) -> None:
        if message.get("more_body") is False and not self._has_ended:
            # On shutdown the library ends a stream as if it were complete.
            message["body"] = self._failure(ShuttingDown())
        elif message.get("body") == _PING and (self._is_sending_chunk or self._is_inside_event):
            return
        elif message.get("body") == _PING and not self._has_ended:
            message["body"] = self._reply.keep_alive()
        async with self._pinging:
            await self._send(message)

    def _failure(self, error: GatewayError) -> bytes:
        self._stats.error, self._has_ended = error, True
        return (_EVENT_END if self._is_inside_event else b"") + self._reply.failure(error)


def _ping() -> ServerSentEvent:
    return ServerSentEvent(comment="keep-alive", sep="\n")


_PING = _ping().encode()
