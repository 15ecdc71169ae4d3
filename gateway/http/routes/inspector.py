"""`/v1/harmony`, and the page at `/`."""

import asyncio
from typing import Annotated, cast

from fastapi import APIRouter, Query
from starlette.requests import Request
from starlette.responses import Response

from gateway.api.chat.dialect import ChatDialect
from gateway.api.chat.request import ChatRequest
from gateway.api.inspector import PAGE_FILES
from gateway.api.inspector.dialects import AnyRequest
from gateway.api.inspector.views import inspected, rendered, shown_capture
from gateway.core.errors import InvalidRequest
from gateway.http.middleware import context_of, runtime_of
from gateway.http.replies import EventStream, json_response
from gateway.http.requests import documented_body, read_body, read_bytes, while_connected
from gateway.store.captures import Captures

_Index = Annotated[int, Query(ge=0, lt=2**31)]
_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def routes(captures: Captures) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/harmony/render", openapi_extra=documented_body(AnyRequest))
    async def render_prompt(request: Request, dialect: str | None = None) -> Response:
        """The exact prompt for a request, which is not run. Without `dialect`, the body's fields decide."""
        raw, runtime = await read_bytes(request), runtime_of(request)
        return json_response(await rendered(raw, dialect, runtime.dialects, runtime.pipeline, context_of(request)))

    @router.post("/v1/harmony/inspect", openapi_extra=documented_body(ChatRequest))
    async def inspect_turn(request: Request) -> Response:
        """A streamed Chat reply, with a `prompt` event before it and an `output` event after it."""
        body, runtime, context = await read_body(request, ChatRequest), runtime_of(request), context_of(request)
        if body.n not in (None, 1):
            raise InvalidRequest("One choice can be inspected at a time.", param="n")
        with while_connected(request):
            reply = await runtime.pipeline.start(cast(ChatDialect, runtime.dialects[ChatDialect.name]), body, context)
        return EventStream(inspected(reply, context.stats), reply, context.stats)

    @router.get("/v1/harmony/capture")
    async def read_capture(request: Request, id: str, match: _Index = 0, turn: _Index = 0) -> Response:
        """What was kept of the request or reply with this id. Of several with one id, `match` 0 is the newest."""
        capture, matches = await captures.find(context_of(request).caller, id.strip(), match)
        shown = await asyncio.to_thread(shown_capture, capture, turn)
        return json_response({"matches": matches, **shown}, headers={"cache-control": "no-store"})

    async def page_file(request: Request) -> Response:
        file = PAGE_FILES[request.scope["path"]]
        return Response(file.read_bytes(), headers=_PAGE_HEADERS, media_type=_TYPES[file.name.rpartition(".")[2]])

    for path in PAGE_FILES:
        router.add_api_route(path, page_file, include_in_schema=False)
    return router
