"""Opens a visit for each request, asks the guard, adds the headers that every reply has, and closes the visit."""

import re
from collections.abc import Awaitable, Callable, Mapping

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.api.errors import ErrorResponse, as_gateway_error, error_body
from gateway.api.guard import Guard
from gateway.core.errors import GatewayError
from gateway.core.object_ids import new_id
from gateway.core.quota import Quota
from gateway.core.visit import Visit

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))
# Machines ask for these every few seconds.
_PROBES = ("/health", "/ready", "/metrics")
_STARTS = ("http.response.start", "websocket.http.response.start", "websocket.accept")

ErrorBody = Callable[[GatewayError], object]


class Reception:
    def __init__(
        self, app: ASGIApp, guard: Guard, record: Callable[[Visit], None], error_bodies: Mapping[str, ErrorBody]
    ) -> None:
        """`error_bodies` has the shape of errors under each prefix of a path, where that is not OpenAI's."""
        self._error_bodies = error_bodies
        self._app = app
        self._guard = guard
        self._record = record

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        given, method = headers.get(b"x-request-id"), scope.get("method", "GET")
        visit = scope["visit"] = Visit(
            given.decode() if given and _REQUEST_ID.fullmatch(given) else new_id("req"),
            method=method if method in _METHODS else "_OTHER",
            traceparent=headers.get(b"traceparent", b"").decode("latin-1"),
            at_end=[] if scope["path"] in _PROBES else [self._record],
        )
        scope["error_body"] = error_body
        for prefix, shape in self._error_bodies.items():
            if scope["path"].startswith(prefix):
                scope["error_body"] = shape

        def send_with_headers(message: Message) -> Awaitable[None]:
            if message["type"] in _STARTS:
                visit.status = message.get("status", 101)
                request_id = visit.id.encode()
                added = [(b"x-request-id", request_id), (b"request-id", request_id), *_limits(visit.caller.quota)]
                message["headers"] = [*message.get("headers", ()), *added]
            return send(message)

        try:
            visit.caller = self._guard.caller(scope["path"], headers)
            await self._app(scope, receive, send_with_headers)
        except Exception as error:
            failure = as_gateway_error(error)
            if visit.status == 499:
                await ErrorResponse(failure)(scope, receive, send_with_headers)
        finally:
            visit.route = getattr(scope.get("route"), "path", "")
            visit.release()


def visit_of(connection: HTTPConnection) -> Visit:
    visit: Visit = connection.scope["visit"]
    return visit


def owner_of(connection: HTTPConnection) -> str:
    """Whose data a request may see."""
    return visit_of(connection).caller.owner


def _limits(quota: Quota | None) -> list[tuple[bytes, bytes]]:
    return [
        (f"x-ratelimit-{name}-{bucket.unit}".encode(), str(value).encode())
        for bucket in (quota.buckets if quota else ())
        for name, value in (
            ("limit", bucket.per_minute),
            ("remaining", bucket.remaining()),
            ("reset", f"{round(bucket.seconds_until_full(), 3):g}s"),
        )
    ]
