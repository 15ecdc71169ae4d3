"""The route of each dialect, and the routes that count a request's tokens."""

from collections.abc import Callable, Collection, Coroutine
from typing import Any

from fastapi.routing import APIRoute
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gateway.api.dialect import AnyDialect
from gateway.api.messages.dialect import MessagesDialect
from gateway.api.responses.dialect import ResponsesDialect
from gateway.http.middleware import context_of, runtime_of
from gateway.http.replies import EventStream, json_response
from gateway.http.requests import documented_body, read_body, while_connected

Endpoint = Callable[[Request], Coroutine[Any, Any, Response]]

# The path below a dialect's own, and the fields of the reply beside the count.
_TOKEN_COUNTS = {
    ResponsesDialect.name: ("input_tokens", {"object": "response.input_tokens"}),
    MessagesDialect.name: ("count_tokens", {}),
}


class _PlainRoute(APIRoute):
    """Hands the request to its endpoint as it is, and so saves the work of injecting and closing dependencies."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            await super().handle(scope, receive, send)
            return
        response = await self.endpoint(Request(scope, receive))
        await response(scope, receive, send)


def routes(dialects: Collection[AnyDialect]) -> list[APIRoute]:
    def route(path: str, endpoint: Endpoint, dialect: AnyDialect) -> APIRoute:
        return _PlainRoute(path, endpoint, methods=["POST"], openapi_extra=documented_body(dialect.request_type))

    own = [route(dialect.path, _create(dialect.name), dialect) for dialect in dialects]
    counting = [(dialect, *_TOKEN_COUNTS[dialect.name]) for dialect in dialects if dialect.name in _TOKEN_COUNTS]
    return own + [route(f"{each.path}/{path}", _count(each.name, fields), each) for each, path, fields in counting]


def _create(dialect_name: str) -> Endpoint:
    async def create(request: Request) -> Response:
        runtime, context = runtime_of(request), context_of(request)
        dialect = runtime.dialects[dialect_name]
        # Already here, so that a body which is refused counts among the key's errors.
        context.stats.is_generation = True
        body = await read_body(request, dialect.request_type)
        with while_connected(request):
            reply = await runtime.pipeline.start(dialect, body, context)
            if not body.stream:
                return json_response(await reply.whole())
        return EventStream(reply.stream(), reply, context.stats)

    return create


def _count(dialect_name: str, fields: dict[str, str]) -> Endpoint:
    async def count_tokens(request: Request) -> Response:
        runtime = runtime_of(request)
        dialect = runtime.dialects[dialect_name]
        body = await read_body(request, dialect.request_type)
        preview = await runtime.pipeline.preview(dialect, body, context_of(request))
        reply: dict[str, object] = {**fields, "input_tokens": preview.prompt.count}
        if preview.cleared:
            reply["context_management"] = {"original_input_tokens": preview.prompt.count + preview.cleared.tokens}
        return json_response(reply)

    return count_tokens
