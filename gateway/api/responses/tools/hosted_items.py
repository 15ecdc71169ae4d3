"""The items of calls that the gateway runs: as they are written, and as they are read back from a history."""

from collections.abc import Iterator, Mapping, Sequence
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from gateway.api.fields import Json
from gateway.api.responses.shapes.base import of_type
from gateway.api.responses.shapes.items import (
    AnyItem,
    CodeCall,
    HostedCall,
    KnownItem,
    McpCall,
    McpListing,
    WebSearchCall,
)
from gateway.api.responses.shapes.tools import CodeInterpreterTool
from gateway.api.responses.tools.browsing import Pages
from gateway.api.responses.tools.hosted import Offer, mcp_name
from gateway.core.conversation import Call, Item, Result
from gateway.core.object_ids import new_id
from gateway.turn.restoration import KeptCall

_CONTAINER = "cntr_"


class HostedState(Struct):
    """Holds what a response's hosted calls carry over from its history."""

    # The name under which the servers keep this conversation's state.
    thread: str = ""
    # The listings that the history lacks.
    listings: list[McpListing] = []
    pages: Pages | None = None
    # For each approved call's id, the id of the request for its approval.
    approval_ids: dict[str, str] = {}

    @property
    def container_id(self) -> str:
        return _CONTAINER + self.thread


def state_after(items: Sequence[AnyItem], offers: Sequence[Offer], kept: Mapping[str, KeptCall]) -> HostedState:
    if not offers:
        return HostedState()
    listed = {item.server_label for item in items if isinstance(item, McpListing) and not item.error}
    listings = [offer.listing for offer in offers if offer.listing]
    pages = Pages() if any(offer.type == "web_search" for offer in offers) else None
    for item in items:
        if pages and isinstance(item, WebSearchCall) and (call := kept.get(call_id_of(item))):
            pages.add(call.result)
    news = [replace(each, id=new_id("mcpl")) for each in listings if each.error or each.server_label not in listed]
    return HostedState(_thread(items, offers, kept) or new_id("", ""), news, pages)


def _thread(items: Sequence[AnyItem], offers: Sequence[Offer], kept: Mapping[str, KeptCall]) -> str:
    """A conversation goes on with the container that the request names, or with the state that its last call had."""
    for offer in offers:
        if isinstance(offer.echo, CodeInterpreterTool) and isinstance(offer.echo.container, str):
            return offer.echo.container.removeprefix(_CONTAINER)
    for item in reversed(items):
        if isinstance(item, CodeCall) and item.container_id:
            return item.container_id.removeprefix(_CONTAINER)
        if isinstance(item, HostedCall) and (call := kept.get(call_id_of(item))):
            return call.thread
    return ""


def call_id_of(item: KnownItem) -> str:
    """The item's id holds the call's, by which dropped reasoning and the browser's results are found again."""
    return "call_" + (item.id or "").partition("_")[2].partition("_")[0]


def kept_call_ids(items: Sequence[AnyItem]) -> list[str]:
    return [call_id_of(item) for item in of_type(items, WebSearchCall, McpCall)]


def replayed(item: HostedCall, kept: Mapping[str, KeptCall]) -> Iterator[Item]:
    call_id, has_run = call_id_of(item), item.status in (None, "completed", "failed")
    match item:
        case WebSearchCall():
            # The item holds no result. Where this gateway has none either, the model is not shown the call.
            if call := kept.get(call_id):
                yield from (Call(call_id, call.name, call.arguments, is_builtin=True), Result(call_id, call.result))
        case CodeCall():
            if has_run:
                yield Call(call_id, "python", item.code or "", is_json=False, is_builtin=True)
                yield Result(call_id, "\n".join(output.logs or "" for output in item.outputs or ()))
        case McpCall():
            if has_run:
                yield Call(call_id, mcp_name(item.server_label, item.name), item.arguments or "{}")
                yield Result(call_id, item.output or _error_text(item.error))
        case _:
            assert_never(item)


def _error_text(error: Json | str | None) -> str:
    match error:
        case {"content": [{"text": str(text)}, *_]} | {"content": str(text)} | {"message": str(text)} | str(text):
            return text
    return ""
