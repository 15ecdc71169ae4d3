"""Items on their way into and out of the store, to which they are plain JSON."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace
from pydantic import ConfigDict, TypeAdapter

from gateway.api.body import check_size, count_values
from gateway.api.fields import Json
from gateway.api.responses.shapes.base import Unknown, of_type
from gateway.api.responses.shapes.items import (
    AdditionalTools,
    AnyItem,
    ApprovalRequest,
    ApprovalResponse,
    AttachedPart,
    CallOutput,
    Compaction,
    CompactionTrigger,
    ConfigurationUpdate,
    ItemReference,
    KnownItem,
    McpListing,
    Message,
    Part,
    ReasoningItem,
    SearchCall,
    SearchOutput,
    StoredItems,
    TextPart,
    TimeReminder,
)
from gateway.core.errors import NotFound
from gateway.core.object_ids import new_id
from gateway.store.sql import STORABLE_ID
from gateway.store.store import Store

_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "compaction": "cmp",
    "mcp_list_tools": "mcpl",
}
_STATUSES = ("in_progress", "completed", "incomplete", "failed", "calling", "interpreting")
_WITHOUT_STATUS = (
    AdditionalTools | ApprovalRequest | ApprovalResponse | Compaction | ConfigurationUpdate | McpListing | TimeReminder
)
_LOST_ITEM = "[An earlier message or call is missing here: it is no longer stored.]"
_STORED = TypeAdapter(StoredItems, config=ConfigDict(defer_build=True))


def new_item_id(kind: str) -> str:
    return new_id(_PREFIXES.get(kind, "item"))


def as_items(given: str | list[AnyItem] | None) -> list[AnyItem]:
    return [Message("message", "user", given)] if isinstance(given, str) else given or []


def from_store(items: list[Json]) -> list[AnyItem]:
    return _STORED.validate_python(items) if items else []


async def resolved(items: list[AnyItem], store: Store, owner: str, *, is_history: bool) -> list[AnyItem]:
    """Puts the stored item in place of each reference. In a history, an item that has gone becomes a note."""
    references = [item.id or "" for item in of_type(items, ItemReference)]
    if not references:
        return items
    found = await store.responses.find_items(owner, set(references))
    # The last item is what the request asks about, so its sender can still mend that one.
    needed = references if not is_history else references[-1:] if isinstance(items[-1], ItemReference) else []
    if lost := [item_id for item_id in needed if item_id not in found]:
        message = f"Item {lost[0][:200]!r} not found. Items of a response with store: false can't be referred to."
        raise NotFound(message, param="input")
    # A reference is short, but counts as the item that it stands for.
    encoded = {item_id: msgspec.json.encode(item) for item_id, item in found.items()}
    weights = {item_id: (len(raw), count_values(raw)) for item_id, raw in encoded.items()}
    referred = [weights[item_id] for item_id in references if item_id in found]
    check_size(sum(size for size, _ in referred), sum(values for _, values in referred), "What the input refers to")
    stored = dict(zip(found, from_store(list(found.values())), strict=True))
    return [stored.get(item.id or "", _stand_in(item)) if isinstance(item, ItemReference) else item for item in items]


def _stand_in(lost: ItemReference) -> AnyItem:
    """The model can do without old reasoning, so that needs no note."""
    return ReasoningItem("reasoning") if (lost.id or "").startswith("rs_") else Message("message", "user", _LOST_ITEM)


def storable(items: Sequence[AnyItem]) -> list[Json]:
    """Returns the items with all that a listed item must have, and with ids that differ, so that paging works."""
    stored: dict[str, Json] = {}
    for item in items:
        if not isinstance(item, CompactionTrigger):
            fields = dict(item) if isinstance(item, Unknown) else msgspec.to_builtins(_filled_in(item))
            item_id = fields.get("id")
            if not isinstance(item_id, str) or item_id in stored or not STORABLE_ID.fullmatch(item_id):
                item_id = fields["id"] = new_item_id(item.type)
            stored[item_id] = fields
    return list(stored.values())


def _filled_in(item: KnownItem) -> KnownItem:
    if item.status not in _STATUSES and not isinstance(item, _WITHOUT_STATUS):
        item = replace(item, status="completed")
    match item:
        case Message(content=content):
            parts = [TextPart("text", content)] if isinstance(content, str) else content or []
            return replace(item, content=[_listed(part, item.role == "assistant") for part in parts])
        case ReasoningItem(summary=None):
            return replace(item, summary=[])
        case SearchCall(execution=None) | SearchOutput(execution=None):
            return replace(item, execution="client")
        case AdditionalTools(role=None):
            return replace(item, role="developer")
        case CallOutput(output=list(output)):
            return replace(item, output=[_listed(part, False) for part in output])
        case CallOutput(output=None):
            return replace(item, output="")
    return item


def _listed(part: Part, is_output: bool) -> Part:
    match part:
        case TextPart() if is_output:
            return replace(part, type="output_text", annotations=part.annotations or [])
        case TextPart():
            return TextPart("input_text", part.text)
        case AttachedPart(type="input_image", detail=None):
            return replace(part, detail="auto")
    return part


def listing(items: list[Json], has_more: bool = False) -> Json:
    first, last = (items[0]["id"], items[-1]["id"]) if items else (None, None)
    return {"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": has_more}
