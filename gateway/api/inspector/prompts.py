"""The prompt for a request of any dialect."""

import asyncio
import re
from typing import Any, Literal

from pydantic import ConfigDict

from gateway.api.body import RequestModel, parse_body
from gateway.api.chat import route as chat
from gateway.api.chat.request import ChatRequest
from gateway.api.fields import Json
from gateway.api.messages import routes as messages
from gateway.api.messages.request import MessagesRequest
from gateway.api.responses.request import ResponsesRequest
from gateway.api.responses.service import Service
from gateway.core.token_ids import PackedIds
from gateway.core.visit import Visit
from gateway.turn.inspection import shown_prompt

Dialect = Literal["chat", "responses", "messages"]

_ONLY_IN_MESSAGES = frozenset(("system", "thinking", "stop_sequences", "output_config", "output_format"))
_BLOCKS_OF_MESSAGES = ("tool_use", "tool_result", "redacted_thinking", "document", "search_result")
_DATED_TYPE = re.compile(r"[a-z_]+_\d{8}")


class AnyRequest(RequestModel):
    """The body of a Chat Completions, Responses or Messages request."""

    model_config = ConfigDict(extra="allow")


async def rendered(raw: bytes, dialect: Dialect | None, service: Service, visit: Visit) -> Json:
    dialect = dialect or _dialect_of(parse_body(raw, AnyRequest).model_extra or {})
    if dialect == "responses":
        preview = await service.preview(parse_body(raw, ResponsesRequest), visit)
    elif dialect == "messages":
        body = parse_body(raw, MessagesRequest)
        preview = await messages.preview(body, service.planner, service.catalog, service.store.cipher, visit)
    else:
        preview = await chat.preview(parse_body(raw, ChatRequest), service.planner, service.catalog, visit)
    shown = await asyncio.to_thread(shown_prompt, PackedIds.join([preview.prompt, preview.opening]))
    return {"dialect": dialect, "model": visit.model, **shown}


def _dialect_of(body: Json) -> Dialect:
    """Plain messages, which could be of two dialects, give the same prompt in both."""
    if "messages" not in body:
        return "responses"
    blocks = [block for message in _objects(body["messages"]) for block in _objects(message.get("content"))]
    is_messages = (
        not _ONLY_IN_MESSAGES.isdisjoint(body)
        or any(
            "input_schema" in tool or _DATED_TYPE.fullmatch(str(tool.get("type")))
            for tool in _objects(body.get("tools"))
        )
        or any(block.get("type") in _BLOCKS_OF_MESSAGES or "signature" in block for block in blocks)
    )
    return "messages" if is_messages else "chat"


def _objects(values: Any) -> list[Json]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
