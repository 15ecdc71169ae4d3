"""Replies as HTTP: whole as JSON, or as a stream of server-sent events. Only this module knows sse-starlette."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping

from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import AppStatus
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from gateway.api.dialect import Reply
from gateway.api.long_json import encode_whole
from gateway.core import bounds
from gateway.core.errors import ShuttingDown, as_gateway_error
from gateway.core.stats import RequestStats
from gateway.core.tasks import PrefetchedStream

_EVENT_END = b"\n\n"
# A hang-up is not noticed for this long at the start of a stream.
_QUICK_SECONDS = 0.05


def json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    content = encode_whole(body)
    if isinstance(content, bytes):
        return Response(content, status, headers, "application/json")
    return StreamingResponse(content, status, headers, "application/json")


def end_open_streams() -> None:
    """Makes every stream of this process end soon, with an error that tells of the shutdown."""
    AppStatus.should_exit = True


class EventStream(EventSourceResponse):
    """Sends a reply's events. The library ends the stream, pings, and notices a hang-up or shutdown.

    The status waits for the first chunk or keep-alive. What fails before that is raised, and so has its own status.
    """

    def __init__(self, chunks: AsyncGenerator[bytes], reply: Reply, stats: RequestStats) -> None:
        super().__init__(self._body(), sep="\n", ping=bounds.KEEP_ALIVE_SECONDS, ping_message_factory=_ping)
        self._chunks = PrefetchedStream(chunks)
        self._reply = reply
        self._stats = stats
        self._unsent_start: Message | None = {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
        self._early_error: Exception | None = None
        # Keep-alives may be numbered, so they and the chunks must go out in the order in which they were written.
        self._is_sending_chunk = False
        self._sending_other = asyncio.Lock()
        # A very long event comes in several chunks.
        self._is_inside_event = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send, self._has_ended = send, scope["method"] == "HEAD"
        try:
            # The library takes a while to start. It does so after a quick first chunk, or else while the engine works.
            if not self._has_ended and await self._chunks.has_started(_QUICK_SECONDS):
                await self._send_in_turn(
                    {"type": "http.response.body", "body": await anext(self._chunks), "more_body": True}
                )
            await super().__call__(scope, receive, self._send_for_library)
            if self._unsent_start:
                raise self._early_error or ClientDisconnect
        finally:
            await self._chunks.aclose()
            # The library's cancelled tasks leave cycles, which would keep the whole request until the next collection.
            del self._chunks, self._reply, self._stats, self._send, self._early_error

    async def _body(self) -> AsyncIterator[bytes]:
        """Chunks go straight to the server: the library's timeout on each send would cost a quarter of a token."""
        try:
            async for chunk in self._chunks:
                if not self.active:
                    return
                self._is_sending_chunk = True
                if self._unsent_start or self._sending_other.locked():
                    await self._send_in_turn()
                if chunk:
                    await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
                    self._is_inside_event = not chunk.endswith(_EVENT_END)
                self._is_sending_chunk = False
        except Exception as error:
            if last_events := self._fail(error):
                yield last_events
        self._has_ended = True

    async def _send_for_library(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            return
        if message["body"] == _PING:
            is_between_events = not (self._is_sending_chunk or self._is_inside_event or self._has_ended)
            message["body"] = self._reply.keep_alive() if is_between_events else b""
        elif not self._has_ended:
            # On shutdown the library ends a stream as if it were complete.
            message["body"] = self._fail(ShuttingDown())
        if not self._early_error and (message["body"] or not message["more_body"]):
            await self._send_in_turn(message)

    async def _send_in_turn(self, *messages: Message) -> None:
        async with self._sending_other:
            start, self._unsent_start = self._unsent_start, None
            for message in (start, *messages) if start else messages:
                await self._send(message)

    def _fail(self, error: Exception) -> bytes:
        """Returns the stream's last events, if it has begun."""
        self._has_ended = True
        if self._unsent_start:
            self._early_error = error
            return b""
        self._stats.error = failure = as_gateway_error(error)
        return (_EVENT_END if self._is_inside_event else b"") + self._reply.failure(failure)


def _ping() -> ServerSentEvent:
    return ServerSentEvent(comment="keep-alive", sep="\n")


_PING = _ping().encode()
