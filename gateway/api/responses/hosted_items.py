"""The items of calls that the gateway runs: as they are written, and as they are read back from history."""

from collections.abc import Iterator, Mapping, Sequence

from gateway.api.fields import Json
from gateway.api.responses.browsing import Pages
from gateway.api.responses.hosted import Offer, mcp_name
from gateway.api.responses.items import new_item_id
from gateway.core.conversation import Call, Hosting, Item, Result
from gateway.core.events import Returned
from gateway.turn.restoration import KeptCall

_ID_PREFIXES = {"web_search_call": "ws", "code_interpreter_call": "ci", "mcp_call": "mcp"}
_CONTAINER = "cntr_"
HOSTED_TYPES = frozenset(_ID_PREFIXES)
# The event that says a call is running.
RUNNING_EVENTS = {"web_search_call": "searching", "code_interpreter_call": "interpreting"}


class Hosted:
    """What the writer of one response needs to know of the tools that the gateway runs."""

    def __init__(
        self,
        offers: Sequence[Offer],
        context: Sequence[Json],
        kept: Mapping[str, KeptCall],
        thread: str,
        has_format: bool,
    ) -> None:
        self._thread = thread
        self.has_format = has_format
        known = {item["server_label"] for item in context if item["type"] == "mcp_list_tools" and not item.get("error")}
        self.listings = [
            {"id": new_item_id("mcp_list_tools"), "type": "mcp_list_tools", **offer.listing}
            for offer in offers
            if offer.listing and (offer.listing["error"] or offer.listing["server_label"] not in known)
        ]
        self.pages = Pages() if any(offer.type == "web_search" for offer in offers) else None
        for item in context:
            if self.pages and item["type"] == "web_search_call" and (call := kept.get(call_id_of(item))):
                self.pages.add(call.result)

    def empty_item(self, kind: str, call_id: str, host: Hosting) -> Json:
        """The item's id holds the call's, by which dropped reasoning and the browser's results are found again."""
        item = {"id": call_id.replace("call", _ID_PREFIXES[kind], 1), "type": kind, "status": "in_progress"}
        if kind == "code_interpreter_call":
            return {**item, "code": "", "container_id": _CONTAINER + self._thread, "outputs": None}
        if kind == "mcp_call":
            return {
                **item,
                "server_label": host.server,
                "name": host.name,
                "arguments": "",
                "output": None,
                "error": None,
            }
        return item

    def fields(self, kind: str, tool: str, arguments: str, returned: Returned | None) -> Json:
        """What a call's item holds while it runs, or once it has `returned`."""
        if kind == "web_search_call" and self.pages:
            return {"action": self.pages.action(tool, arguments, returned.text if returned else None)}
        if returned is None:
            return {}
        if kind == "code_interpreter_call":
            return {"code": arguments, "outputs": [{"type": "logs", "logs": returned.text}]}
        error = {"type": "mcp_tool_execution_error", "content": [{"type": "text", "text": returned.text}]}
        return {"arguments": arguments} | ({"error": error} if returned.failed else {"output": returned.text})


def call_id_of(item: Json) -> str:
    return "call_" + (item.get("id") or "").partition("_")[2]


def thread_in(items: Sequence[Json], kept: Mapping[str, KeptCall], container: str | None) -> str | None:
    """A conversation goes on with the pages and the container that its last call had."""
    if container:
        return container.removeprefix(_CONTAINER)
    for item in reversed(items):
        if item["type"] == "code_interpreter_call" and item.get("container_id"):
            return str(item["container_id"].removeprefix(_CONTAINER))
        if item["type"] in HOSTED_TYPES and (call := kept.get(call_id_of(item))):
            return call.thread
    return None


def replayed(item: Json, kept: Mapping[str, KeptCall]) -> Iterator[Item]:
    call_id = call_id_of(item)
    if item["type"] == "web_search_call":
        # The item holds no result. Where this gateway has none either, the model is not shown the call.
        if call := kept.get(call_id):
            yield from (Call(call_id, call.name, call.arguments, is_builtin=True), Result(call_id, call.result))
    elif item.get("status") not in (None, "completed", "failed"):
        return
    elif item["type"] == "code_interpreter_call":
        yield Call(call_id, "python", item.get("code") or "", is_json=False, is_builtin=True)
        yield Result(call_id, "\n".join(output.get("logs") or "" for output in item.get("outputs") or ()))
    else:
        yield Call(call_id, mcp_name(item["server_label"], item["name"]), item["arguments"] or "{}")
        yield Result(call_id, item.get("output") or _error_text(item.get("error")))


def _error_text(error: Json | str | None) -> str:
    match error:
        case {"content": [{"text": str(text)}, *_]} | {"content": str(text)} | {"message": str(text)} | str(text):
            return text
    return ""
