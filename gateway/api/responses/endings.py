"""The last events of a Responses stream."""

from gateway.api.errors import error_body
from gateway.api.fields import Json
from gateway.core.errors import GatewayError


def ending_events(response: Json, number: int, error: GatewayError | None = None) -> list[Json]:
    """The last events of a stream, from its response. No event is named for a cancelled one."""
    kind = "incomplete" if response["status"] == "cancelled" else response["status"]
    errors = [error_event(error or GatewayError(response["error"]["message"]), number)] if kind == "failed" else []
    return [*errors, {"type": f"response.{kind}", "sequence_number": number + len(errors), "response": response}]


def error_event(error: GatewayError, number: int) -> Json:
    """The SDK's type is flat, but clients report only the nested form."""
    nested = error_body(error)
    return {**nested["error"], **nested, "type": "error", "status": error.status, "sequence_number": number}
