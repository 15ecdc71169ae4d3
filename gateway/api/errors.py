"""Errors in OpenAI's shape."""

import logging
import math
import traceback
from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gateway.core.errors import GatewayError, Unexpected

log = logging.getLogger(__name__)


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json")


def error_body(error: GatewayError) -> dict[str, Any]:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


class ErrorResponse(Response):
    """It takes the shape of the dialect whose route was asked for, and notes the error for the log."""

    def __init__(self, error: GatewayError, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status_code=error.status)
        self._error = error
        self._extra = {"x-should-retry": "true" if error.retryable else "false", **(headers or {})}
        if error.status == 401:
            self._extra["www-authenticate"] = "Bearer"
        if error.retryable and error.status in (429, 503):
            self._extra["retry-after"] = str(max(1, math.ceil(error.retry_after)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["visit"].error = self._error.code
        if scope["visit"].tool_runs:
            # A retry would run them again.
            self._extra["x-should-retry"] = "false"
        body = scope["error_body"](self._error)
        await json_response(body, self._error.status, self._extra)(scope, receive, send)


def as_gateway_error(error: Exception) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    # An exception's text may quote a prompt, so only its type and place are logged.
    log.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return Unexpected()
