"""What happens around every request: its context, its authentication, its common headers, and its error."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.api.errors import error_body
from gateway.core.context import RequestContext
from gateway.core.errors import GatewayError, InvalidRequest, ShuttingDown, UnknownUrl, as_gateway_error
from gateway.core.object_ids import new_id
from gateway.core.stats import RequestStats
from gateway.http.replies import json_response
from gateway.http.runtime import Runtime
from gateway.limits.admission import Admission
from gateway.limits.quota import Quota
from gateway.telemetry.observer import Observer

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))
# Machines ask for these every few seconds.
_UNRECORDED = ("/health", "/ready", "/ping", "/metrics")
_STARTS = ("http.response.start", "websocket.http.response.start", "websocket.accept")
_NO_REPLY_YET = RequestStats().status


class RequestContextMiddleware:
    """Opens and closes each request's context. Every error before a reply begins takes its shape here."""

    def __init__(self, app: ASGIApp, runtime: Callable[[], Runtime], admission: Admission, observer: Observer) -> None:
        self._app = app
        self._runtime = runtime
        self._admission = admission
        self._observer = observer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        stats, runtime = _new_stats(scope, headers), self._runtime()
        context = RequestContext(stats=stats)
        scope["context"], scope["runtime"] = context, runtime
        if scope["path"] not in _UNRECORDED:
            self._observer.watch(context, headers.get(b"traceparent", b"").decode("latin-1"))

        def send_with_headers(message: Message) -> Awaitable[None]:
            if message["type"] in _STARTS:
                stats.status = message.get("status", 101)
                ids = [(name, stats.id.encode()) for name in (b"x-request-id", b"request-id")]
                limits = _limit_headers(self._admission.quota_of(context.caller))
                message["headers"] = [*message.get("headers", ()), *ids, *limits]
            return send(message)

        try:
            context.caller = runtime.authenticator.caller(scope["path"], headers)
            stats.end_user = runtime.authenticator.end_user(headers)
            await self._app(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except (Exception, asyncio.CancelledError) as error:
            failure = _failure(error, scope)
            if stats.status == _NO_REPLY_YET:
                stats.error = failure
                await _error_response(failure, scope["path"], runtime, context)(scope, receive, send_with_headers)
        finally:
            stats.route = getattr(scope.get("route"), "path", "")
            context.close()


def context_of(connection: HTTPConnection) -> RequestContext:
    context: RequestContext = connection.scope["context"]
    return context


def runtime_of(connection: HTTPConnection) -> Runtime:
    runtime: Runtime = connection.scope["runtime"]
    return runtime


def owner_of(connection: HTTPConnection) -> str:
    """Says whose data a request may see."""
    return context_of(connection).caller.owner


def _new_stats(scope: Scope, headers: dict[bytes, bytes]) -> RequestStats:
    given, method = headers.get(b"x-request-id"), scope.get("method", "GET")
    return RequestStats(
        given.decode() if given and _REQUEST_ID.fullmatch(given) else new_id("req"),
        method=method if method in _METHODS else "_OTHER",
        path=scope["path"],
    )


def _failure(error: Exception | asyncio.CancelledError, scope: Scope) -> GatewayError:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return InvalidRequest(f"Invalid value for '{problem['loc'][1]}': {problem['msg']}.", param=problem["loc"][1])
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {scope.get('method', 'GET')} {scope['path'][:200]}. The routes are listed at /docs."
        return UnknownUrl(message, error.status_code, error.headers or {})
    # Only the server's shutdown cancels a request.
    return as_gateway_error(error) if isinstance(error, Exception) else ShuttingDown()


def _error_response(error: GatewayError, path: str, runtime: Runtime, context: RequestContext) -> Response:
    may_retry = error.retryable and not context.ran_tools
    # A proxy passes a request on after a 503, and its tools would run again.
    status = 502 if error.status == 503 and context.ran_tools else error.status
    headers = {"x-should-retry": "true" if may_retry else "false", **error.headers}
    if may_retry and status in (429, 503):
        headers["retry-after"] = str(max(1, math.ceil(error.retry_after)))
    shapes = [dialect.error_body for dialect in runtime.dialects.values() if path.startswith(dialect.path)]
    return json_response(shapes[0](error) if shapes else error_body(error), status, headers)


def _limit_headers(quota: Quota | None) -> list[tuple[bytes, bytes]]:
    return [
        (f"x-ratelimit-{name}-{bucket.unit}".encode(), str(value).encode())
        for bucket in (quota.buckets if quota else ())
        for name, value in (
            ("limit", bucket.per_minute),
            ("remaining", bucket.remaining()),
            ("reset", f"{round(bucket.seconds_until_full(), 3):g}s"),
        )
    ]
