"""`response.steer`: user input that arrives while a response runs, and goes into the next one."""

from typing import Literal

import msgspec
from pydantic import ConfigDict

from gateway.api.body import RequestModel, parse_body
from gateway.api.fields import Json
from gateway.api.responses.items import as_items
from gateway.api.responses.reply import ResponsesReply
from gateway.api.responses.shapes import Items
from gateway.core import bounds
from gateway.core.errors import GatewayError
from gateway.core.object_ids import new_id


class _SteerEvent(RequestModel):
    model_config = ConfigDict(extra="forbid")

    type: Literal["response.steer"]
    previous_response_id: str
    input: str | Items


class Steer(msgspec.Struct):
    previous_response_id: str | None
    # As it was sent, since a failure returns it.
    input: msgspec.Raw
    items: list[Json] = []
    id: str | None = None

    def event(self, outcome: str, **fields: object) -> Json:
        steer = {"previous_response_id": self.previous_response_id} | ({"id": self.id} if self.id else {})
        returned = {"input": self.input} if outcome == "failed" else {}
        return {"type": f"response.steer.{outcome}", "sequence_number": 0, "steer": steer | returned, **fields}

    def failure(self, code: str, message: str) -> Json:
        return self.event("failed", error={"type": "invalid_request_error", "code": code, "message": message})


class Steering:
    """The accepted input of one connection, by the response that it follows."""

    def __init__(self) -> None:
        self._waiting: dict[str | None, list[Steer]] = {}

    def offer(self, steer: Steer, raw: bytes, target: ResponsesReply | None) -> Json:
        """The event that accepts or refuses it."""
        try:
            steer.items = as_items(parse_body(raw, _SteerEvent).input)
        except GatewayError as error:
            return steer.failure("invalid_input", error.message)
        if not steer.items or any(item.get("role") != "user" or item["type"] != "message" for item in steer.items):
            return steer.failure("invalid_input", "Steering takes one or more user messages.")
        if target is None:
            return steer.failure("response_not_found", "No such response is running on this connection.")
        if not target.writer.is_running:
            return steer.failure("response_already_completed", "The response has ended.")
        if target.compacts or target.writer.response["conversation"]:
            return steer.failure(
                "steering_not_supported", "A response that compacts or has a conversation can't be steered."
            )
        waiting = [each for steers in self._waiting.values() for each in steers]
        if len(waiting) >= bounds.SOCKET_REQUESTS or sum(len(each.input) for each in waiting) > bounds.BODY_BYTES:
            return steer.failure("too_many_pending_steers", "Too much steering input is waiting on this connection.")
        steer.id = new_id("steer")
        self._waiting.setdefault(target.job.id, []).append(steer)
        return steer.event("accepted")

    def waiting_for(self, response_id: str) -> list[Steer]:
        return self._waiting.get(response_id, [])

    def take(self, response_id: str | None) -> list[Steer]:
        return self._waiting.pop(response_id, [])


def required_input(response: Json) -> list[Json]:
    """A stub of each result that the client owes."""
    stubs = []
    for call in (item for item in response["output"] if "call_id" in item and item["status"] == "completed"):
        stub = {"type": f"{call['type']}_output".replace("tool_search_call", "tool_search"), "call_id": call["call_id"]}
        stubs.append(stub | {name: call[name] for name in ("name", "execution") if name in call})
    return stubs
