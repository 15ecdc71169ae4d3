"""The routes under `/v1/responses`, but for those that every dialect has."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response
from starlette.websockets import WebSocket

from gateway.api.body import missing
from gateway.api.responses.input.items import listing, storable
from gateway.api.responses.output.reply import StoredReply
from gateway.api.responses.shapes.items import Message
from gateway.api.responses.shapes.request import ResponsesRequest
from gateway.core.errors import InvalidRequest, ShuttingDown
from gateway.http.middleware import context_of, owner_of, runtime_of
from gateway.http.replies import EventStream, json_response
from gateway.http.requests import documented_body, read_body, while_connected
from gateway.http.routes.paging import Page
from gateway.http.runtime import Runtime
from gateway.http.websocket import Session, responses_dialect
from gateway.jobs.responses import RunningResponses
from gateway.limits.admission import Admission
from gateway.store.responses import RUNNING, Responses
from gateway.telemetry.observer import Observer


def routes(
    responses: Responses,
    running: RunningResponses,
    admission: Admission,
    observer: Observer,
    current_runtime: Callable[[], Runtime],
) -> APIRouter:
    router = APIRouter(prefix="/v1/responses")

    @router.websocket("")
    async def create_responses_on_a_socket(socket: WebSocket) -> None:
        if admission.refuses_requests:
            raise ShuttingDown()
        await Session(socket, current_runtime, running, observer).run()

    @router.post("/compact", openapi_extra=documented_body(ResponsesRequest))
    async def compact_conversation(request: Request) -> Response:
        body, runtime = await read_body(request, ResponsesRequest), runtime_of(request)
        if not body.model:
            # Both OpenAI and Open Responses demand it here.
            raise missing("model")
        with while_connected(request):
            dialect = replace(responses_dialect(runtime), only_compacts=True)
            reply = await runtime.pipeline.start(dialect, body, context_of(request))
            response = await reply.whole()
        kept = [item for item in reply.items if isinstance(item, Message) and item.role != "assistant"]
        fields = {"id": response.id, "created_at": response.created_at, "usage": response.usage}
        return json_response({**fields, "object": "response.compaction", "output": [*storable(kept), *response.output]})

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
        reply = StoredReply(responses, running, owner_of(request), response_id, starting_after + 1)
        return EventStream(reply.stream(), reply, context_of(request).stats)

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
