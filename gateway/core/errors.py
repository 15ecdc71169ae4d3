"""Failures. One that reaches a client says whose fault it was, and a dialect gives it a shape."""

import inspect
import logging
import traceback
from collections.abc import Mapping

log = logging.getLogger(__name__)


class StartError(Exception):
    """For the operator: the gateway can't run as it was set up."""


class GatewayError(Exception):
    """A request has failed, and its client is told why."""

    status = 500
    code: str | None = "server_error"
    # Whether sending the same request again may help.
    retryable = False
    retry_after = 1.0
    headers: Mapping[str, str] = {}

    def __init__(self, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        # The file and line of the last calls that led here. The log shows the message as the source has it there.
        self.made_at: list[tuple[str, int]] = []
        frame = inspect.currentframe()
        while frame and len(self.made_at) < 2 and (frame := frame.f_back):
            self.made_at.append((frame.f_code.co_filename, frame.f_lineno))


class Unexpected(GatewayError):
    def __init__(self) -> None:
        super().__init__("The gateway failed unexpectedly; its log has the place.")


class InvalidRequest(GatewayError):
    status = 400
    code: str | None = "invalid_value"


class Unsupported(InvalidRequest):
    code = "unsupported_parameter"


class InvalidSchema(InvalidRequest):
    code = "invalid_json_schema"


class ContextOverflow(InvalidRequest):
    code = "context_length_exceeded"

    def __init__(self, detail: str) -> None:
        # LangChain recognises an overflow only by these words.
        super().__init__(f"The input exceeds the context window ({self.code}): {detail}")


class PromptTooLong(ContextOverflow):
    """The prompt does not fit, and was counted so that the client knows how much to drop."""

    def __init__(self, tokens: int, context_length: int, *, is_exact: bool = True) -> None:
        self.size = f"{'' if is_exact else 'at least '}{tokens} tokens > {context_length - 1} maximum"
        super().__init__(f"{self.size}.")


class EngineRefusal(InvalidRequest):
    """The engine found fault with what it was sent."""

    code = "engine_refused"


class Unauthorized(GatewayError):
    status = 401
    code = "invalid_api_key"
    headers: Mapping[str, str] = {"www-authenticate": "Bearer"}


class Forbidden(GatewayError):
    status = 403
    code = "forbidden"


class NotFound(GatewayError):
    status = 404
    code = "not_found"


class UnknownUrl(GatewayError):
    code = "unknown_url"

    def __init__(self, message: str, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


class ModelNotFound(NotFound):
    code = "model_not_found"


class PreviousResponseNotFound(NotFound):
    code = "previous_response_not_found"

    def __init__(self, message: str) -> None:
        super().__init__(message, param="previous_response_id")


class Conflict(GatewayError):
    status = 409
    code = "conflict"


class RateLimited(GatewayError):
    status = 429
    code = "rate_limit_exceeded"


class Overloaded(RateLimited):
    """A limit that waiting will get a request past."""

    retryable = True

    def __init__(self, message: str, *, retry_after: float = 1.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BudgetSpent(RateLimited):
    """The key has used its tokens for the month."""

    code = "insufficient_quota"


class QueueFull(GatewayError):
    status = 503
    code = "overloaded"
    retryable = True


class TooLarge(GatewayError):
    status = 413
    code = "request_too_large"


class EngineFailure(GatewayError):
    status = 502
    code = "engine_error"
    retryable = True


class EngineLost(EngineFailure):
    """The engine broke off a reply."""


class EngineStalled(EngineLost):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"The engine sent no token for {seconds:.0f} s.")


class QuarantinedPrompt(GatewayError):
    status = 502
    code = "request_breaks_engines"

    def __init__(self, detail: str) -> None:
        super().__init__(f"Several engines failed while they ran this prompt, so no other gets it. {detail}")


class InvalidText(EngineFailure):
    """llama.cpp gives up a generation at the first token that is not UTF-8."""


class InvalidModelOutput(GatewayError):
    """The model's output is not what the request demanded."""

    status = 502
    code = "invalid_model_output"


class EngineUnavailable(GatewayError):
    status = 503
    code = "engine_unavailable"
    retryable = True


class EngineBusy(EngineUnavailable):
    """The engine is there, and takes no more for now."""


class EngineHungUp(EngineUnavailable):
    """The engine was sent a request, and closed the connection."""


class ToolUnavailable(GatewayError):
    status = 424
    code = "tool_unavailable"
    retryable = True


class StoreUnavailable(GatewayError):
    status = 503
    code = "store_unavailable"
    retryable = True

    def __init__(self, cause: str) -> None:
        super().__init__(f"The gateway's store is unavailable: {cause}.")
        self.cause = cause


class ShuttingDown(GatewayError):
    status = 503
    code = "shutting_down"
    retryable = True

    def __init__(self) -> None:
        super().__init__("The gateway is shutting down.")


def as_gateway_error(error: Exception) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    # An exception's text may quote a prompt, so only its type and place are logged.
    log.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return Unexpected()
