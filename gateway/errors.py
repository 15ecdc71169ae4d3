"""Failures. One that reaches a client says whose fault it was, and a dialect gives it a shape."""


class StartError(Exception):
    """For the operator: the gateway can't run as it was set up."""


class GatewayError(Exception):
    status = 500
    code: str | None = "server_error"
    # Whether sending the same request again may help.
    retryable = False

    def __init__(self, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param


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


class EngineRefusal(InvalidRequest):
    """The engine found fault with what it was sent."""

    code = "engine_refused"


class Unauthorized(GatewayError):
    status = 401
    code = "invalid_api_key"


class Forbidden(GatewayError):
    status = 403
    code = "forbidden"


class NotFound(GatewayError):
    status = 404
    code = "not_found"


class ModelNotFound(NotFound):
    code = "model_not_found"


class PreviousResponseNotFound(NotFound):
    code = "previous_response_not_found"

    def __init__(self, message: str) -> None:
        super().__init__(message, param="previous_response_id")


class Overloaded(GatewayError):
    status = 429
    code = "rate_limit_exceeded"
    retryable = True


class TooLarge(GatewayError):
    status = 413
    code = "request_too_large"


class EngineFailure(GatewayError):
    status = 502
    code = "engine_error"
    retryable = True


class InvalidText(EngineFailure):
    """llama.cpp gives up a generation at the first token that is not UTF-8."""


class BrokenPromise(GatewayError):
    """The model's output is not what the request demanded."""

    status = 502
    code = "invalid_model_output"


class EngineUnavailable(GatewayError):
    status = 503
    code = "engine_unavailable"
    retryable = True


class StoreUnavailable(GatewayError):
    status = 503
    code = "store_unavailable"
    retryable = True

    def __init__(self, cause: str) -> None:
        super().__init__(f"The gateway's store is unavailable: {cause}.")


class ShuttingDown(GatewayError):
    status = 503
    code = "shutting_down"
    retryable = True

    def __init__(self) -> None:
        super().__init__("The gateway is shutting down.")
