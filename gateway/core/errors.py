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
    """The gateway has a fault of its own. The client is told no more than that."""

    def __init__(self) -> None:
        super().__init__("The gateway failed unexpectedly; its log has the place.")


class InvalidRequest(GatewayError):
    """The request is at fault, and its sender can mend it."""

    status = 400
    code: str | None = "invalid_value"


class Unsupported(InvalidRequest):
    """The request has a field that the gateway knows and can't honour."""

    code = "unsupported_parameter"


class InvalidSchema(InvalidRequest):
    """A schema, pattern or grammar of the request is invalid."""

    code = "invalid_json_schema"


class ContextOverflow(InvalidRequest):
    """The prompt leaves the model no room to answer."""

    code = "context_length_exceeded"

    def __init__(self, detail: str) -> None:
        # LangChain recognises an overflow only by these words.
        super().__init__(f"The input exceeds the context window ({self.code}): {detail}")


def no_room_to_answer(context_length: int) -> ContextOverflow:
    return ContextOverflow(
        f"this model's maximum context length is {context_length} tokens, and the prompt leaves no room for an answer."
    )


class PromptTooLong(ContextOverflow):
    """The prompt does not fit, and was counted so that the client knows how much to drop."""

    def __init__(self, tokens: int, context_length: int, *, is_exact: bool = True) -> None:
        self.size = f"{'' if is_exact else 'at least '}{tokens} tokens > {context_length - 1} maximum"
        super().__init__(f"{self.size}.")


class EngineRefusal(InvalidRequest):
    """The engine found fault with what it was sent."""

    code = "engine_refused"


class Unauthorized(GatewayError):
    """The API key is missing, wrong or expired."""

    status = 401
    code = "invalid_api_key"
    headers: Mapping[str, str] = {"www-authenticate": "Bearer"}


class Forbidden(GatewayError):
    """The caller may not do this."""

    status = 403
    code = "forbidden"


class NotFound(GatewayError):
    """What the request names does not exist, or belongs to another owner."""

    status = 404
    code = "not_found"


class UnknownUrl(GatewayError):
    """No route has this path and method."""

    code = "unknown_url"

    def __init__(self, message: str, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


class ModelNotFound(NotFound):
    """No model that the caller may use has this name."""

    code = "model_not_found"


class PreviousResponseNotFound(NotFound):
    """The response to be continued has gone, or something that it builds on has."""

    code = "previous_response_not_found"

    def __init__(self, message: str) -> None:
        super().__init__(message, param="previous_response_id")


class Conflict(GatewayError):
    """What the request names is in a state that does not allow this."""

    status = 409
    code = "conflict"


class RateLimited(GatewayError):
    """The request is over one of its key's limits."""

    status = 429
    code = "rate_limit_exceeded"


class Overloaded(RateLimited):
    """The request is over a limit that waiting will get it past."""

    retryable = True

    def __init__(self, message: str, *, retry_after: float = 1.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class BudgetSpent(RateLimited):
    """The key has used its tokens for the month."""

    code = "insufficient_quota"


class QueueFull(GatewayError):
    """The gateway has no slot for the request, and can't let it wait any longer."""

    status = 503
    code = "overloaded"
    retryable = True


class TooLarge(GatewayError):
    """The request is over a limit on its size."""

    status = 413
    code = "request_too_large"


class EngineFailure(GatewayError):
    """An engine has failed while it worked on the request."""

    status = 502
    code = "engine_error"
    retryable = True


class EngineLost(EngineFailure):
    """The engine broke off a reply."""


class EngineStalled(EngineLost):
    """The engine has sent no token for too long."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"The engine sent no token for {seconds:.0f} s.")


class QuarantinedPrompt(GatewayError):
    """The prompt is taken to crash engines, and is refused for a while."""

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
    """No engine can take the request now."""

    status = 503
    code = "engine_unavailable"
    retryable = True


class EngineBusy(EngineUnavailable):
    """The engine is there, and takes no more for now."""


class EngineHungUp(EngineUnavailable):
    """The engine was sent a request, and closed the connection."""


class ToolUnavailable(GatewayError):
    """An MCP server that the request needs does not answer."""

    status = 424
    code = "tool_unavailable"
    retryable = True


class StoreUnavailable(GatewayError):
    """The database is down, locked or too slow."""

    status = 503
    code = "store_unavailable"
    retryable = True

    def __init__(self, cause: str) -> None:
        super().__init__(f"The gateway's store is unavailable: {cause}.")
        self.cause = cause


class ShuttingDown(GatewayError):
    """The gateway is stopping, and another replica may take the request."""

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
