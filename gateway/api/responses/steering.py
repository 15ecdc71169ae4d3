"""`response.steer`: user input that arrives while a response runs, and goes into the next one."""

from typing import Literal

import msgspec
from msgspec.structs import replace
from pydantic import ConfigDict

from gateway.api.body import RequestModel, parse_body
from gateway.api.fields import Json
from gateway.api.responses.input.items import as_items
from gateway.api.responses.output.reply import ResponsesReply
from gateway.api.responses.shapes.items import (
    AnyItem,
    ApprovalRequest,
    CallItem,
    CustomCall,
    FunctionCall,
    Items,
    Message,
    SearchCall,
)
from gateway.api.responses.shapes.response import Response, SteerEvent
from gateway.core import bounds
from gateway.core.errors import GatewayError
from gateway.core.object_ids import new_id


class _SteerMessage(RequestModel):
    model_config = ConfigDict(extra="forbid")

    type: Literal["response.steer"]
    previous_response_id: str
    input: str | Items


class Steer(msgspec.Struct):
    """Holds the input of one `response.steer` message. Its events are numbered when they are sent."""

    previous_response_id: str | None
    # As it was sent, since a failure returns it.
    input: object
    size: int
    items: list[AnyItem] = []
    id: str | None = None

    def event(self, outcome: str) -> SteerEvent:
        steer = {"previous_response_id": self.previous_response_id} | ({"id": self.id} if self.id else {})
        return SteerEvent(f"response.steer.{outcome}", 0, steer)

    def pending(self, required_input: list[Json]) -> SteerEvent:
        return replace(self.event("pending"), reason="waiting_for_required_input", required_input=required_input)

    def failure(self, code: str, message: str) -> SteerEvent:
        event, error = self.event("failed"), {"type": "invalid_request_error", "code": code, "message": message}
        return replace(event, steer=event.steer | {"input": self.input}, error=error)


class Steering:
    """Keeps the accepted input of one connection, by the response that it follows."""

    def __init__(self) -> None:
        self._waiting: dict[str | None, list[Steer]] = {}

    def offer(self, steer: Steer, raw: bytes, target: ResponsesReply | None) -> SteerEvent:
        """Returns the event that accepts or refuses it."""
        try:
            steer.items = as_items(parse_body(raw, _SteerMessage).input)
        except GatewayError as error:
            return steer.failure("invalid_input", error.message)
        if not steer.items or not all(isinstance(item, Message) and item.role == "user" for item in steer.items):
            return steer.failure("invalid_input", "Steering takes one or more user messages.")
        if target is None:
            return steer.failure("response_not_found", "No such response is running on this connection.")
        if not target.writer.is_running:
            return steer.failure("response_already_completed", "The response has ended.")
        if target.compacts or target.writer.response.conversation:
            return steer.failure(
                "steering_not_supported", "A response that compacts or has a conversation can't be steered."
            )
        waiting = [each for steers in self._waiting.values() for each in steers]
        if len(waiting) >= bounds.SOCKET_REQUESTS or sum(each.size for each in waiting) > bounds.BODY_BYTES:
            return steer.failure("too_many_pending_steers", "Too much steering input is waiting on this connection.")
        steer.id = new_id("steer")
        self._waiting.setdefault(target.id, []).append(steer)
        return steer.event("accepted")

    def waiting_for(self, response_id: str) -> list[Steer]:
        return self._waiting.get(response_id, [])

    def take(self, response_id: str | None) -> list[Steer]:
        return self._waiting.pop(response_id, [])


def required_input(response: Response) -> list[Json]:
    """Returns a stub of each item that the client owes."""
    stubs: list[Json] = []
    for item in response.output:
        match item:
            case ApprovalRequest():
                stubs.append({"type": "mcp_approval_response", "approval_request_id": item.id})
            case SearchCall(status="completed"):
                stubs.append({"type": "tool_search_output", "call_id": item.call_id, "execution": item.execution})
            case FunctionCall(status="completed") | CustomCall(status="completed"):
                stubs.append({"type": f"{item.type}_output", "call_id": item.call_id, "name": item.name})
            case CallItem(status="completed"):
                stubs.append({"type": f"{item.type}_output", "call_id": item.call_id})
    return stubs
