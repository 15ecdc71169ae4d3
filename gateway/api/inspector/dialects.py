"""Tells from its fields which dialect a request is in."""

import re
from typing import Any

from pydantic import ConfigDict

from gateway.api.body import RequestModel
from gateway.api.fields import Json

_ONLY_IN_MESSAGES = frozenset(("system", "thinking", "stop_sequences", "output_config", "output_format"))
_BLOCKS_OF_MESSAGES = ("tool_use", "tool_result", "redacted_thinking", "document", "search_result")
_DATED_TYPE = re.compile(r"[a-z_]+_\d{8}")


class AnyRequest(RequestModel):
    """Is the body of a Chat Completions, Responses or Messages request."""

    model_config = ConfigDict(extra="allow")


def guess_dialect(request: AnyRequest) -> str:
    """Plain messages, which could be of two dialects, give the same prompt in both."""
    body = request.model_extra or {}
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
