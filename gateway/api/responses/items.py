"""Input items in the one form in which they are stored and listed."""

from collections.abc import Sequence

import msgspec

from gateway.api.body import check_size, count_values
from gateway.api.fields import Json
from gateway.api.responses.shapes import type_of
from gateway.core.errors import NotFound
from gateway.core.object_ids import new_id
from gateway.store.items import STORABLE_ID
from gateway.store.store import Store

_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "compaction": "cmp",
    "mcp_list_tools": "mcpl",
}
_STATUSES = ("in_progress", "completed", "incomplete")


def new_item_id(kind: str) -> str:
    return new_id(_PREFIXES.get(kind, "item"))


def as_items(given: str | list[Json] | None) -> list[Json]:
    """Each item with its `type`."""
    if isinstance(given, str):
        return [{"type": "message", "role": "user", "content": given}]
    for item in given or ():
        item["type"] = type_of(item)
    return given or []


async def resolved(given: str | list[Json] | None, store: Store, owner: str) -> list[Json]:
    """With a copy of the stored item in place of each reference."""
    items = as_items(given)
    wanted = {item["id"] for item in items if item["type"] == "item_reference"}
    if not wanted:
        return items
    found = await store.responses.find_items(owner, wanted)
    if lost := wanted - found.keys():
        message = f"Item {min(lost)[:200]!r} not found. Items of a response with store: false can't be referred to."
        raise NotFound(message, param="input")
    # A reference is short, but counts as the item that it stands for.
    encoded = {item_id: msgspec.json.encode(item) for item_id, item in found.items()}
    weights = {item_id: (len(raw), count_values(raw)) for item_id, raw in encoded.items()}
    referred = [weights[item["id"]] for item in items if item["type"] == "item_reference"]
    check_size(sum(size for size, _ in referred), sum(values for _, values in referred), "What the input refers to")
    return [found[item["id"]] if item["type"] == "item_reference" else item for item in items]


def storable(items: Sequence[Json]) -> list[Json]:
    """With all that a listed item must have, and ids that differ, so that paging works."""
    stored: dict[str, Json] = {}
    for item in items:
        if item["type"] == "compaction_trigger":
            continue
        item_id = item.get("id") or ""
        if item_id in stored or not STORABLE_ID.fullmatch(item_id):
            item_id = new_item_id(item["type"])
        stored[item_id] = _filled_in(
            {name: value for name, value in item.items() if value is not None} | {"id": item_id}
        )
    return list(stored.values())


def _filled_in(item: Json) -> Json:
    kind = item["type"]
    if item.get("status") not in (*_STATUSES, "failed", "calling", "interpreting") and kind not in (
        "compaction",
        "additional_tools",
        "mcp_list_tools",
        "current_time_reminder",
    ):
        item["status"] = "completed"
    if kind == "message":
        parts = [{"type": "text", "text": item["content"]}] if isinstance(item["content"], str) else item["content"]
        item["content"] = [_listed_part(part, item["role"] == "assistant") for part in parts]
    elif kind == "reasoning":
        item.setdefault("summary", [])
    elif kind in ("tool_search_call", "tool_search_output"):
        item.setdefault("execution", "client")
    elif kind == "additional_tools":
        item.setdefault("role", "developer")
    elif kind.endswith("_output"):
        output = item.setdefault("output", "")
        if isinstance(output, list) and kind != "shell_call_output":
            item["output"] = [_listed_part(part, False) for part in output]
    return item


def _listed_part(part: Json, is_output: bool) -> Json:
    if "text" in part:
        return (
            {**part, "type": "output_text", "annotations": part.get("annotations") or []}
            if is_output
            else {"type": "input_text", "text": part["text"]}
        )
    return {**part, "detail": part.get("detail") or "auto"} if part["type"] == "input_image" else part


def listing(items: list[Json], has_more: bool = False) -> Json:
    first, last = (items[0]["id"], items[-1]["id"]) if items else (None, None)
    return {"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more}
