"""Responses over a WebSocket. Each `response.create` is answered with its events, in order within its `stream_id`."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from typing import Annotated, Literal

import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect

from gateway.api.body import check_size, parse_body
from gateway.api.delivery import KEEP_ALIVE_SECONDS, spawn
from gateway.api.errors import as_gateway_error
from gateway.api.fields import Json
from gateway.api.responses.endings import error_event
from gateway.api.responses.items import as_items
from gateway.api.responses.job import Job
from gateway.api.responses.request import ResponsesRequest
from gateway.api.responses.service import Service
from gateway.api.responses.steering import Steer, Steering, required_input
from gateway.core import bounds
from gateway.core.errors import GatewayError, InvalidRequest, Overloaded, ShuttingDown, Unsupported
from gateway.core.object_ids import new_id
from gateway.core.visit import Visit

Lane = str | None


class _Create(ResponsesRequest):
    type: Literal["response.create"]
    generate: bool | None = None
    stream_id: str | None = None


class _Envelope(msgspec.Struct):
    """What routes a message, even one that turns out to be invalid."""

    type: str = ""
    stream_id: Annotated[str, msgspec.Meta(max_length=256)] | None = None
    previous_response_id: str | None = None
    input: msgspec.Raw = msgspec.Raw(b"null")


class _Remembered(msgspec.Struct):
    response_id: str
    items: list[Json]
    size: int


class Session:
    def __init__(self, socket: WebSocket, service: Service, visit: Visit, record: Callable[[Visit], None]) -> None:
        self._socket = socket
        self._service = service
        self._visit = visit
        self._record = record
        # A lane is here while it has requests; the first of them is running.
        self._lanes: dict[Lane, deque[bytes]] = {}
        self._jobs: dict[Lane, Job] = {}
        # Each lane's last response, if that was not stored.
        self._latest: dict[Lane, _Remembered] = {}
        self._steering = Steering()
        self._tasks: set[asyncio.Task[None]] = set()
        self._sending = asyncio.Lock()

    async def run(self) -> None:
        """Reads on while responses run, so that a hang-up frees the engine at once."""
        await self._socket.accept()
        spawn(self._keep_alive(), self._tasks)
        self._service.running.farewells.add(self._end_responses)
        try:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                await self._accept(message.get("bytes") or (message.get("text") or "").encode())
        finally:
            self._service.running.farewells.discard(self._end_responses)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _end_responses(self) -> None:
        jobs = {lane: job for lane, job in self._jobs.items() if job.writer.is_running}
        for job in jobs.values():
            job.fail(ShuttingDown())
        for task in self._tasks:
            task.cancel()
        for lane, job in jobs.items():
            await self._send(lane, job.writer.ending())

    async def _accept(self, raw: bytes) -> None:
        try:
            envelope = msgspec.json.decode(raw.decode(), type=_Envelope)
        except (ValueError, RecursionError) as error:
            await self._send(None, [error_event(InvalidRequest(f"The message is not a valid event: {error}."), 0)])
            return
        lane, waiting = envelope.stream_id, [each for queue in self._lanes.values() for each in queue]
        if envelope.type == "response.steer":
            await self._steer(Steer(envelope.previous_response_id, envelope.input), raw)
        elif len(waiting) >= bounds.SOCKET_REQUESTS or sum(map(len, waiting)) > bounds.SOCKET_BYTES:
            await self._send(lane, [error_event(Overloaded("Too many requests are open on this connection."), 0)])
        elif lane in self._lanes:
            self._lanes[lane].append(raw)
        else:
            self._lanes[lane] = deque([raw])
            spawn(self._work_off(lane), self._tasks)

    async def _steer(self, steer: Steer, raw: bytes) -> None:
        lane, job = next(
            ((lane, job) for lane, job in self._jobs.items() if job.id == steer.previous_response_id), (None, None)
        )
        event = self._steering.offer(steer, raw, job)
        await self._send(lane, [job.writer.numbered(event) if job else event])

    async def _work_off(self, lane: Lane) -> None:
        queue = self._lanes[lane]
        while queue:
            try:
                request: _Create | None = parse_body(queue[0], _Create)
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
        visit = Visit(
            new_id("req"),
            self._visit.caller,
            "WEBSOCKET",
            "/v1/responses",
            self._visit.traceparent,
            status=200,
            at_end=[self._record],
        )
        try:
            job = await self._respond(lane, request, visit)
        except GatewayError as error:
            visit.status, visit.error = error.status, error.code
            await self._send(lane, [steer.failure("successor_creation_failed", error.message) for steer in steers])
            raise
        finally:
            visit.release()
        response = job.writer.response
        if not (steers := self._steering.waiting_for(job.id)):
            return None
        if response["status"] == "failed":
            events = [
                steer.failure("response_not_active", "The response failed.") for steer in self._steering.take(job.id)
            ]
        elif owed := required_input(response):
            events = [
                steer.event("pending", reason="waiting_for_required_input", required_input=owed) for steer in steers
            ]
        else:
            return request.model_copy(update={"previous_response_id": job.id, "input": None})
        await self._send(lane, [job.writer.numbered(event) for event in events])
        return None

    async def _respond(self, lane: Lane, request: _Create, visit: Visit) -> Job:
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
        generate = request.generate is not False
        job = await self._service.prepare(request, visit, generate=generate, earlier=parent.items if parent else None)
        size = 0 if job.origin else len(msgspec.json.encode(job.context))
        check_size(size, subject="The conversation")
        try:
            async with aclosing(self._service.running.stream(job)) as batches:
                async for events in batches:
                    self._jobs[lane] = job
                    if not job.origin and job.writer.response["status"] in ("completed", "incomplete"):
                        # Before the client hears of the end, since it may go on from another lane at once.
                        self._remember(lane, _Remembered(job.id, [*job.context, *job.writer.response["output"]], size))
                    await self._send(lane, events)
        finally:
            self._jobs.pop(lane, None)
        return job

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
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            for lane in list(self._jobs):
                if (job := self._jobs.get(lane)) and job.writer.is_running:
                    await self._send(lane, job.writer.keep_alive())

    async def _send(self, lane: Lane, events: list[Json]) -> None:
        # The lock is fair, so events go out in the order of their numbers. `run` deals with a client that has gone.
        async with self._sending:
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):
                for event in events:
                    tagged = event if lane is None else event | {"stream_id": lane}
                    await self._socket.send_text(msgspec.json.encode(tagged).decode())
