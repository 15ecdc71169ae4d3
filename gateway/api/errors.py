"""Errors in OpenAI's shape."""

from typing import Any

from gateway.core.errors import GatewayError


def error_body(error: GatewayError) -> dict[str, Any]:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}
