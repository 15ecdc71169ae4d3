"""Errors in Anthropic's shape."""

from gateway.api.fields import Json
from gateway.core.errors import ContextOverflow, GatewayError, PromptTooLong, QueueFull, Unsupported

_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}
# Clients recognise an overflow only by these words.
_TOO_LONG = "prompt is too long"


class ThreadUnsupported(Unsupported):
    """The request leaves its conversation to the server, which keeps none in this dialect."""

    def __init__(self) -> None:
        super().__init__("Unsupported parameter: 'thread'. Send the whole conversation without it.", param="thread")


def error_body(error: GatewayError) -> Json:
    kind = _TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    described: Json = {"type": "overloaded_error" if isinstance(error, QueueFull) else kind, "message": error.message}
    if isinstance(error, PromptTooLong):
        described["message"] = f"{_TOO_LONG}: {error.size}"
    elif isinstance(error, ContextOverflow):
        described["message"] = f"{_TOO_LONG}. {error.message}"
    elif isinstance(error, ThreadUnsupported):
        # On this code the SDK's tool runner goes on without a thread.
        described["details"] = {"error_code": "thread_unsupported_request"}
    return {"type": "error", "error": described}
