"""Responses over a WebSocket: one `response.create` after another, each answered with its events."""

import asyncio
from contextlib import aclosing
from typing import Annotated, Literal

import msgspec
from pydantic import Field
from starlette.websockets import WebSocket, WebSocketDisconnect

from gateway.api.body import parse_body
from gateway.api.delivery import KEEP_ALIVE_SECONDS
from gateway.api.errors import as_gateway_error
from gateway.api.fields import Json
from gateway.api.responses.job import Job
from gateway.api.responses.request import ResponsesRequest
from gateway.api.responses.service import Service
from gateway.api.responses.writer import error_event
from gateway.errors import Overloaded, Unsupported
from gateway.store.responses import RUNNING

_WAITING_REQUESTS = 8
_LANES = 32


class _Create(ResponsesRequest):
    type: Literal["response.create"]
    generate: bool | None = None
    stream_id: Annotated[str, Field(max_length=256)] | None = None


class _Steer(msgspec.Struct):
    type: Literal["response.steer"]
    previous_response_id: str
    input: msgspec.Raw


def _steering_refusal(raw: bytes) -> Json | None:
    try:
        steer = msgspec.json.decode(raw, type=_Steer)
        raw.decode()
    except (ValueError, RecursionError):
        return None
    error = {
        "type": "invalid_request_error",
        "code": "steering_not_supported",
        "message": "This model can't be steered.",
    }
    returned = {"previous_response_id": steer.previous_response_id, "input": steer.input}
    return {"type": "response.steer.failed", "sequence_number": 0, "error": error, "steer": returned}


class Session:
    def __init__(self, socket: WebSocket, service: Service, owner: str) -> None:
        self._socket = socket
        self._service = service
        self._owner = owner
        self._waiting: asyncio.Queue[bytes] = asyncio.Queue(_WAITING_REQUESTS)
        # For each `stream_id`, its last response if that was not stored, with all its items.
        self._latest: dict[str | None, tuple[str, list[Json]]] = {}
        self._job: Job | None = None
        self._lane: str | None = None
        self._sending = asyncio.Lock()

    async def run(self) -> None:
        await self._socket.accept()
        tasks = [asyncio.create_task(work) for work in (self._listen(), self._answer(), self._keep_alive())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self) -> None:
        """Reads on while a response runs, so that a hang-up frees the engine at once."""
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            raw = message.get("bytes") or (message.get("text") or "").encode()
            if refusal := _steering_refusal(raw):
                await self._socket.send_text(msgspec.json.encode(refusal).decode())
            elif self._waiting.full():
                error = Overloaded(f"{_WAITING_REQUESTS} requests are waiting on this connection already.")
                await self._socket.send_text(msgspec.json.encode(error_event(error, 0)).decode())
            else:
                self._waiting.put_nowait(raw)

    async def _answer(self) -> None:
        while True:
            raw, self._lane = await self._waiting.get(), None
            try:
                await self._respond(parse_body(raw, _Create))
            except WebSocketDisconnect:
                return
            except Exception as error:
                await self._send([error_event(as_gateway_error(error), 0)])

    async def _respond(self, request: _Create) -> None:
        self._lane = request.stream_id
        remembered = dict(self._latest.values())
        if self._lane in self._latest and self._latest[self._lane][0] == request.previous_response_id:
            # Open Responses has a response forgotten once a turn that continues it has failed.
            del self._latest[self._lane]
        if request.background:
            raise Unsupported("'background' is not supported on a WebSocket.", param="background")
        job = await self._service.prepare(
            request, self._owner, generate=request.generate is not False, remembered=remembered
        )
        try:
            async with aclosing(self._service.running.stream(job)) as batches:
                async for events in batches:
                    self._job = job
                    await self._send(events)
        finally:
            self._job = None
        if job.origin is None and job.writer.response["status"] != "failed":
            self._latest[self._lane] = job.id, [*job.context, *job.writer.response["output"]]
            if len(self._latest) > _LANES:
                del self._latest[next(iter(self._latest))]

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            if self._job and self._job.writer.response["status"] == RUNNING:
                await self._send(self._job.writer.keep_alive())

    async def _send(self, events: list[Json]) -> None:
        async with self._sending:
            for event in events:
                tagged = event if self._lane is None else event | {"stream_id": self._lane}
                await self._socket.send_text(msgspec.json.encode(tagged).decode())
