"""`/tokenize` and `/detokenize`."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from gateway.api.body import parse_without_stall
from gateway.api.chat.dialect import ChatDialect
from gateway.api.chat.request import ChatRequest
from gateway.api.completions import tokenizing
from gateway.api.completions.tokenizing import DetokenizeRequest, TokenizeRequest
from gateway.http.middleware import context_of, runtime_of
from gateway.http.replies import json_response
from gateway.http.requests import documented_body, read_body, read_bytes, while_connected

BODIES = (TokenizeRequest, DetokenizeRequest)


def routes() -> APIRouter:
    router = APIRouter()

    @router.post("/tokenize", openapi_extra=documented_body(TokenizeRequest))
    async def tokenize(request: Request) -> Response:
        """The ids of a text or, for messages, exactly those that the engine would get."""
        raw, runtime, context = await read_bytes(request), runtime_of(request), context_of(request)
        body = await parse_without_stall(raw, TokenizeRequest)
        with while_connected(request):
            if not body.is_chat:
                return json_response(await tokenizing.tokenize_text(body, runtime.pipeline, context))
            chat, dialect = await parse_without_stall(raw, ChatRequest), runtime.dialects[ChatDialect.name]
            return json_response(await tokenizing.tokenize_chat(body, chat, dialect, runtime.pipeline, context))

    @router.post("/detokenize", openapi_extra=documented_body(DetokenizeRequest))
    async def detokenize(request: Request) -> Response:
        """The text of some ids, with markers spelled out."""
        body = await read_body(request, DetokenizeRequest)
        return json_response(await tokenizing.detokenize(body, runtime_of(request).pipeline, context_of(request)))

    return router
