"""Responses over a WebSocket. Each `response.create` is answered with its events, in order within its `stream_id`."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Annotated, Any, Literal, cast

import msgspec
from msgspec.structs import replace
from pydantic import Field
from starlette.websockets import WebSocket, WebSocketDisconnect

from gateway.api import sse
from gateway.api.body import RequestModel, check_size, parse_without_stall
from gateway.api.responses.dialect import ResponsesDialect
from gateway.api.responses.input.items import as_items
from gateway.api.responses.output.reply import ResponsesReply
from gateway.api.responses.shapes.items import AnyItem
from gateway.api.responses.shapes.request import ResponsesRequest
from gateway.api.responses.shapes.response import StreamEvent, error_event
from gateway.api.responses.steering import Steer, Steering, required_input
from gateway.core import bounds
from gateway.core.context import RequestContext
from gateway.core.errors import GatewayError, InvalidRequest, Overloaded, ShuttingDown, Unsupported, as_gateway_error
from gateway.core.object_ids import new_id
from gateway.core.stats import RequestStats
from gateway.core.tasks import BackgroundTasks
from gateway.http.runtime import Runtime
from gateway.jobs.responses import RunningResponses
from gateway.telemetry.observer import Observer

Lane = str | None


class _Create(ResponsesRequest):
    type: Literal["response.create"]
    generate: bool | None = None
    stream_id: str | None = None


class _Envelope(RequestModel):
    """These fields route a message, even one that turns out to be invalid."""

    type: str = ""
    stream_id: Annotated[str, Field(max_length=256)] | None = None
    previous_response_id: str | None = None
    input: Any = None


class _Remembered(msgspec.Struct):
    response_id: str
    items: list[AnyItem]
    size: int


def responses_dialect(runtime: Runtime) -> ResponsesDialect:
    return cast(ResponsesDialect, runtime.dialects[ResponsesDialect.name])


class Session:
    """Serves one connection. Each of its responses is a request of its own, on the runtime of that moment."""

    def __init__(
        self, socket: WebSocket, runtime: Callable[[], Runtime], running: RunningResponses, observer: Observer
    ) -> None:
        self._socket = socket
        self._runtime = runtime
        self._running = running
        self._observer = observer
        # A lane is here while it has requests; the first of them is running.
        self._lanes: dict[Lane, deque[bytes]] = {}
        self._replies: dict[Lane, ResponsesReply] = {}
        # Each lane's last response, if that was not stored.
        self._latest: dict[Lane, _Remembered] = {}
        self._steering = Steering()
        self._tasks = BackgroundTasks()
        self._sending = asyncio.Lock()

    async def run(self) -> None:
        """Reads on while responses run, so that a hang-up frees the engine at once."""
        await self._socket.accept()
        self._tasks.start(self._keep_alive())
        self._running.shutdown_callbacks.add(self._end_responses)
        try:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                await self._accept(message.get("bytes") or (message.get("text") or "").encode())
        finally:
            self._running.shutdown_callbacks.discard(self._end_responses)
            self._tasks.cancel()
            await self._tasks.wait()

    async def _end_responses(self) -> None:
        replies = {lane: reply for lane, reply in self._replies.items() if reply.writer.is_running}
        for reply in replies.values():
            reply.job.fail(ShuttingDown())
        self._tasks.cancel()
        for lane, reply in replies.items():
            await self._send(lane, reply.writer.ending())

    async def _accept(self, raw: bytes) -> None:
        try:
            envelope = await parse_without_stall(raw, _Envelope)
        except GatewayError as error:
            await self._send(None, [error_event(error, 0)])
            return
        lane, waiting = envelope.stream_id, [each for queue in self._lanes.values() for each in queue]
        if envelope.type == "response.steer":
            await self._steer(Steer(envelope.previous_response_id, envelope.input, len(raw)), raw)
        elif len(waiting) >= bounds.SOCKET_REQUESTS or sum(map(len, waiting)) > bounds.SOCKET_BYTES:
            await self._send(lane, [error_event(Overloaded("Too many requests are open on this connection."), 0)])
        elif lane in self._lanes:
            self._lanes[lane].append(raw)
        else:
            self._lanes[lane] = deque([raw])
            self._tasks.start(self._work_off(lane))

    async def _steer(self, steer: Steer, raw: bytes) -> None:
        lane, reply = next(
            ((lane, reply) for lane, reply in self._replies.items() if reply.id == steer.previous_response_id),
            (None, None),
        )
        event = self._steering.offer(steer, raw, reply)
        await self._send(lane, _numbered([event], reply) if reply else [event])

    async def _work_off(self, lane: Lane) -> None:
        queue = self._lanes[lane]
        while queue:
            try:
                request: _Create | None = await parse_without_stall(queue[0], _Create)
                while request:
                    request = await self._respond_with_steering(lane, request)
            except Exception as error:
                await self._send(lane, [error_event(as_gateway_error(error), 0)])
            queue.popleft()
        del self._lanes[lane]

    async def _respond_with_steering(self, lane: Lane, request: _Create) -> _Create | None:
        """Returns the request for a successor, if steering input came in and needs no tool's result first."""
        steers = self._steering.take(request.previous_response_id)
        request.input = [*(item for steer in steers for item in steer.items), *as_items(request.input)]
        stats = RequestStats(new_id("req"), "WEBSOCKET", "/v1/responses", status=200)
        context = RequestContext(stats=stats)
        self._observer.watch(context, self._socket.headers.get("traceparent"))
        try:
            reply = await self._respond(lane, request, context)
        except Exception as cause:
            error = as_gateway_error(cause)
            stats.status, stats.error = error.status, error
            await self._send(lane, [steer.failure("successor_creation_failed", error.message) for steer in steers])
            raise error from None
        finally:
            context.close()
        response = reply.writer.response
        if not (steers := self._steering.waiting_for(reply.id)):
            return None
        if response.status == "failed":
            events = [
                steer.failure("response_not_active", "The response failed.") for steer in self._steering.take(reply.id)
            ]
        elif owed := required_input(response):
            events = [steer.pending(owed) for steer in steers]
        else:
            return request.model_copy(update={"previous_response_id": reply.id, "input": None})
        await self._send(lane, _numbered(events, reply))
        return None

    async def _respond(self, lane: Lane, request: _Create, context: RequestContext) -> ResponsesReply:
        runtime = self._runtime()
        headers = dict(self._socket.headers.raw)
        context.caller = runtime.authenticator.caller(self._socket.url.path, headers)
        context.stats.end_user = runtime.authenticator.end_user(headers)
        if request.background:
            raise Unsupported("'background' is not supported on a WebSocket.", param="background")
        parent = next(
            (each for each in self._latest.values() if each.response_id == request.previous_response_id), None
        )
        if parent:
            if request.store:
                raise InvalidRequest("A response that continues one with store: false can't be stored.", param="store")
            request.store = False
            if self._latest.get(lane) is parent:
                # Open Responses has a response forgotten once a turn that continues it has failed.
                del self._latest[lane]
        dialect = replace(
            responses_dialect(runtime),
            generates=request.generate is not False,
            earlier=parent.items if parent else None,
        )
        reply = await runtime.pipeline.start(dialect, request, context)
        size = 0 if reply.job.source else len(msgspec.json.encode(reply.items))
        check_size(size, subject="The conversation")
        try:
            async with aclosing(reply.events()) as batches:
                async for events in batches:
                    self._replies[lane] = reply
                    if not reply.job.source and reply.writer.response.status in ("completed", "incomplete"):
                        # Before the client hears of the end, since it may go on from another lane at once.
                        self._remember(lane, _Remembered(reply.id, [*reply.items, *reply.writer.response.output], size))
                    await self._send(lane, events)
        finally:
            self._replies.pop(lane, None)
        return reply

    def _remember(self, lane: Lane, response: _Remembered) -> None:
        self._latest.pop(lane, None)
        self._latest[lane] = response
        while (
            len(self._latest) > bounds.SOCKET_REQUESTS
            or sum(each.size for each in self._latest.values()) > bounds.SOCKET_BYTES
        ):
            del self._latest[next(iter(self._latest))]

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(bounds.KEEP_ALIVE_SECONDS)
            for lane in list(self._replies):
                if (reply := self._replies.get(lane)) and reply.writer.is_running:
                    await self._send(lane, reply.writer.keep_alive())

    async def _send(self, lane: Lane, events: Sequence[StreamEvent]) -> None:
        opening = b"{" if lane is None else b'{"stream_id":%b,' % sse.encode(lane)
        # The lock is fair, so events go out in the order of their numbers. `run` deals with a client that has gone.
        async with self._sending:
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):
                for event in events:
                    await self._socket.send_text((opening + sse.encode(event)[1:]).decode())


def _numbered(events: Sequence[StreamEvent], reply: ResponsesReply) -> list[StreamEvent]:
    return [replace(event, sequence_number=reply.writer.next_number()) for event in events]
