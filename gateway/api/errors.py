"""Errors in OpenAI's shape."""

import logging
import traceback
from typing import Any

import msgspec
from starlette.responses import Response

from gateway.errors import GatewayError

log = logging.getLogger(__name__)


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, "application/json")


def error_body(error: GatewayError) -> dict[str, Any]:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def error_response(error: GatewayError) -> Response:
    headers = {"x-should-retry": "true" if error.retryable else "false"}
    if error.status == 401:
        headers["www-authenticate"] = "Bearer"
    if error.status == 503:
        headers["retry-after"] = "1"
    return json_response(error_body(error), error.status, headers)


def as_gateway_error(error: Exception) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    # An exception's text may quote a prompt, so only its type and place are logged.
    log.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return GatewayError("The gateway failed unexpectedly; its log has the place.")
