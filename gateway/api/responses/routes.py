"""`/v1/responses`."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.requests import Request
from starlette.responses import Response
from starlette.websockets import WebSocket

from gateway.api.body import documented_body, missing, read_body
from gateway.api.delivery import respond
from gateway.api.errors import json_response
from gateway.api.reception import owner_of, visit_of
from gateway.api.responses.items import listing, storable
from gateway.api.responses.paging import Page
from gateway.api.responses.request import ResponsesRequest
from gateway.api.responses.service import Service
from gateway.api.responses.streams import live_stream, stored_stream
from gateway.api.responses.websocket import Session
from gateway.core.errors import InvalidRequest, ShuttingDown
from gateway.core.visit import Visit
from gateway.store.responses import RUNNING


def routes(service: Service, record: Callable[[Visit], None]) -> APIRouter:
    router = APIRouter(prefix="/v1/responses")
    responses, running, takes_request = service.store.responses, service.running, documented_body(ResponsesRequest)

    async def create(body: ResponsesRequest, visit: Visit) -> Response:
        job = await service.prepare(body, visit)
        if not body.background:
            return await live_stream(running, job) if body.stream else json_response(await job.run_whole())
        opening = await running.start_in_background(job, live=bool(body.stream))
        return await stored_stream(responses, job.owner, job.id, 0) if body.stream else json_response(opening)

    async def compact(body: ResponsesRequest, visit: Visit) -> Response:
        if not body.model:
            # Both OpenAI and Open Responses demand it here.
            raise missing("model")
        job = await service.prepare(body, visit, compact=True)
        # The client keeps the result, so nothing is stored.
        job.origin = None
        response = await job.run_whole()
        kept = [item for item in job.context if item.get("role") in ("user", "system", "developer")]
        fields = {name: response[name] for name in ("id", "created_at", "usage")}
        return json_response(
            {**fields, "object": "response.compaction", "output": [*storable(kept), *response["output"]]}
        )

    @router.post("", openapi_extra=takes_request)
    async def create_response(request: Request) -> Response:
        return await respond(request, create(await read_body(request, ResponsesRequest), visit_of(request)))

    @router.websocket("")
    async def create_responses_on_a_socket(socket: WebSocket) -> None:
        if service.planner.admission.is_draining:
            raise ShuttingDown()
        await Session(socket, service, visit_of(socket), record).run()

    @router.post("/compact", openapi_extra=takes_request)
    async def compact_conversation(request: Request) -> Response:
        return await respond(request, compact(await read_body(request, ResponsesRequest), visit_of(request)))

    @router.post("/input_tokens", openapi_extra=takes_request)
    async def count_input_tokens(request: Request) -> Response:
        preview = await service.preview(await read_body(request, ResponsesRequest), visit_of(request))
        return json_response({"object": "response.input_tokens", "input_tokens": preview.prompt.count})

    @router.get("/{response_id}")
    async def retrieve_response(
        request: Request,
        response_id: str,
        stream: bool = False,
        starting_after: Annotated[int, Query(ge=-1, lt=2**30)] = -1,
    ) -> Response:
        response = await responses.get(owner_of(request), response_id)
        if not stream:
            return json_response(response)
        if not response["background"]:
            raise InvalidRequest("Only a background response can be streamed again.", param="stream")
        return await stored_stream(responses, owner_of(request), response_id, starting_after + 1)

    @router.delete("/{response_id}")
    async def delete_response(request: Request, response_id: str) -> Response:
        await responses.delete(owner_of(request), response_id)
        running.stop(response_id)
        return json_response({"id": response_id, "object": "response", "deleted": True})

    @router.post("/{response_id}/cancel")
    async def cancel_response(request: Request, response_id: str) -> Response:
        """One that has ended already is returned as it is."""
        response = await responses.get(owner_of(request), response_id)
        if not response["background"]:
            raise InvalidRequest("Only a background response can be cancelled. To end another, close its connection.")
        if response["status"] == RUNNING:
            response = await responses.cancel(owner_of(request), response)
            running.stop(response_id)
        return json_response(response)

    @router.get("/{response_id}/input_items")
    async def list_input_items(request: Request, response_id: str, page: Page) -> Response:
        return json_response(listing(*await responses.inputs(owner_of(request), response_id, page)))

    return router
