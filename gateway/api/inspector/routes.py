"""`/v1/harmony`, and the page at `/`."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from gateway.api.body import documented_body, read_body, read_bytes
from gateway.api.chat import route as chat
from gateway.api.chat.reply import error_event
from gateway.api.chat.request import ChatRequest
from gateway.api.delivery import Started, event_stream, named_event, respond
from gateway.api.errors import json_response
from gateway.api.inspector import PAGE_FILES
from gateway.api.inspector.prompts import AnyRequest, Dialect, rendered
from gateway.api.reception import visit_of
from gateway.api.responses.service import Service
from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.visit import Visit
from gateway.turn.inspection import shown_output, shown_prompt
from gateway.turn.plan import Plan

_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/harmony/render", openapi_extra=documented_body(AnyRequest))
    async def render_prompt(request: Request, dialect: Dialect | None = None) -> Response:
        """The exact prompt for a request, which is not run. Without `dialect`, the body's fields decide."""
        return json_response(await rendered(await read_bytes(request), dialect, service, visit_of(request)))

    async def inspect(body: ChatRequest, visit: Visit) -> Response:
        if body.n not in (None, 1):
            raise InvalidRequest("One choice can be inspected at a time.", param="n")
        plan = await chat.planned(body, service.planner, service.catalog, visit)
        return event_stream(await Started.of(_inspected(body, plan)), error_event)

    @router.post("/v1/harmony/inspect", openapi_extra=documented_body(ChatRequest))
    async def inspect_turn(request: Request) -> Response:
        """A streamed Chat reply, with a `prompt` event before it and an `output` event after it."""
        return await respond(request, inspect(await read_body(request, ChatRequest), visit_of(request)))

    async def page_file(request: Request) -> Response:
        file = PAGE_FILES[request.scope["path"]]
        name, content = file.name, file.read_bytes()
        return Response(content, headers=_PAGE_HEADERS, media_type=_TYPES[name.rpartition(".")[2]])

    for path in PAGE_FILES:
        router.add_api_route(path, page_file, include_in_schema=False)
    return router


async def _inspected(body: ChatRequest, plan: Plan) -> AsyncGenerator[bytes]:
    """Nothing is kept: a turn is shown only on the connection that asked for it."""
    visit, planned_at = plan.visit, time.monotonic()
    yield named_event("prompt", await asyncio.to_thread(shown_prompt, plan.prompt))
    try:
        async with aclosing(chat.streamed(body, plan)) as chunks:
            async for chunk in chunks:
                yield chunk
    except GatewayError as error:
        # The output of a failed turn is the one most worth seeing.
        visit.error = error.code
        yield error_event(error)
    turn = visit.turns[0]
    moments = {"render_ms": planned_at, "first_token_ms": visit.first_token, "total_ms": time.monotonic()}
    timings = {name: moment and round((moment - visit.started) * 1000, 1) for name, moment in moments.items()}
    output = await asyncio.to_thread(shown_output, turn.ids, turn.repairs)
    yield named_event(
        "output", output | {"timings": timings, "usage": turn.usage, "restored_reasoning": visit.restored}
    )
