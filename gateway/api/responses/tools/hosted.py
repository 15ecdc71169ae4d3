"""Decides which of a request's hosted tools the gateway runs, and how the model is offered them."""

import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gateway.api.fields import packed
from gateway.api.refusals import unsupported
from gateway.api.responses.shapes.items import McpListing
from gateway.api.responses.shapes.tools import (
    AnyTool,
    ApprovalFilters,
    CodeInterpreterTool,
    HostedTool,
    McpFilter,
    McpTool,
    OtherHostedTool,
    WebSearchTool,
)
from gateway.core import bounds
from gateway.core.caller import Caller
from gateway.core.conversation import Hosting, RawInput, Tool
from gateway.core.errors import InvalidRequest
from gateway.tools.listing import ListedTool
from gateway.tools.servers import McpServer

_RESULTS_FOR_SIZE = {"low": 5, "high": 20}
_BROWSER_ARGUMENT = {"search": "query", "open": "id", "find": "pattern"}


class Offer(Struct):
    """One hosted tool of a request is offered to the model as these `tools`."""

    # As `tool_choice` names it.
    type: Literal["web_search", "code_interpreter", "mcp"]
    echo: AnyTool
    tools: list[Tool]
    # For the developer message.
    note: str = ""
    listing: McpListing | None = None
    # The names of the tools whose calls wait for the client's approval.
    needs_approval: frozenset[str] = frozenset()


async def offers_for(tools: Sequence[AnyTool], servers: Mapping[str, McpServer], caller: Caller) -> dict[int, Offer]:
    """Returns the offers by their places in `tools`.

    A general tool that is not set up is left out, since Codex asks for a search in every request. One that names the
    caller's own data is refused, since an answer without that data would look grounded.
    """
    usable = {name: each for name, each in servers.items() if caller.mcp_servers is None or name in caller.mcp_servers}
    offers: dict[int, Offer] = {}
    for at, tool in enumerate(tools):
        if not isinstance(tool, HostedTool):
            continue
        path = f"tools[{at}]"
        match tool:
            case WebSearchTool() if "browser" in usable and tool.external_web_access is not False:
                offers[at] = _browser(tool, path)
            case CodeInterpreterTool() if "python" in usable:
                offers[at] = await _python(tool, path, usable["python"])
            case McpTool():
                offers[at] = await _mcp(tool, path, usable)
            case OtherHostedTool(type="file_search"):
                raise unsupported(f"{path}.type", "This gateway has no vector stores, so it can't run 'file_search'.")
        if at in offers and "direct" not in (tool.allowed_callers or ["direct"]):
            raise unsupported(f"{path}.allowed_callers", "The model calls tools directly.")
    return offers


def _browser(tool: WebSearchTool, path: str) -> Offer:
    _refuse(path, "The browser's server decides what it searches.", filters=any((tool.filters or {}).values()))
    _refuse(path, "The model reads text only.", search_content_types="image" in (tool.search_content_types or ()))
    results = _RESULTS_FOR_SIZE.get(tool.search_context_size or "")
    tools = [
        Tool(
            f"browser.{name}",
            parameters=packed({"type": "object", "properties": {argument: {}}, "additionalProperties": True}),
            host=Hosting("browser", name, (("topn", results),) if results and name == "search" else ()),
            is_builtin=True,
        )
        for name, argument in _BROWSER_ARGUMENT.items()
    ]
    place = ", ".join(filter(None, map((tool.user_location or {}).get, ("city", "region", "country", "timezone"))))
    return Offer("web_search", tool, tools, note=f"The user is in or near: {place}." if place else "")


async def _python(tool: CodeInterpreterTool, path: str, server: McpServer) -> Offer:
    container = tool.container or {"type": "auto"}
    if isinstance(container, dict):
        settings = {name: container.get(name) for name in ("file_ids", "memory_limit", "network_policy")}
        _refuse(f"{path}.container", "The python server decides where code runs.", **settings)
    # They tell the model whether its variables last. Without them it gets the text that it was trained with.
    instructions = (await server.listing()).instructions
    python = Tool("python", instructions, raw=RawInput(), host=Hosting("python", "python"), is_builtin=True)
    return Offer("code_interpreter", replace(tool, container=container), [python])


async def _mcp(tool: McpTool, path: str, servers: Mapping[str, McpServer]) -> Offer:
    label, server = tool.server_label, servers.get(tool.server_label)
    if server is None:
        others = ", ".join(map(repr, servers)) or "none"
        message = f"No MCP server is labelled {label[:100]!r}. This gateway has {others}."
        raise InvalidRequest(message, param=f"{path}.server_label")
    _refuse(
        path,
        "The gateway connects only as its operator has set up; give server_label alone.",
        server_url=tool.server_url not in (None, "", server.settings.url),
        connector_id=tool.connector_id,
        tunnel_id=tool.tunnel_id,
        authorization=tool.authorization,
        headers=tool.headers,
    )
    listing, default = await server.listing(), server.settings.require_approval
    allowed = tool.allowed_tools if isinstance(tool.allowed_tools, McpFilter) else McpFilter(tool.allowed_tools)
    listed = {mcp_name(label, each.name): each for each in listing.tools if _matches(allowed, each)}
    rule = tool.require_approval or default
    shown = [
        {"name": each.name, "description": each.description, "input_schema": each.input_schema}
        | {"annotations": each.annotations}
        for each in listed.values()
    ]
    return Offer(
        "mcp",
        replace(tool, require_approval=rule),
        [
            Tool(name, each.description, each.parameters, host=Hosting(label, each.name))
            for name, each in listed.items()
        ],
        f"The tools named {label}.*: {tool.server_description}" if tool.server_description else "",
        McpListing("mcp_list_tools", label, shown, listing.error),
        frozenset(name for name, each in listed.items() if _needs_approval(each, rule, default)),
    )


def mcp_name(label: str, tool: str) -> str:
    """Returns the name under which the model knows a server's tool."""
    name = f"{label}.{tool}"
    safe = re.sub(r"[^\w.:/-]", "_", name)[: bounds.NAME_CHARS - 9]
    # Names that had to be changed must still differ.
    return name if safe == name else f"{safe}_{zlib.crc32(name.encode()):08x}"


def _matches(wanted: McpFilter, tool: ListedTool) -> bool:
    is_read_only = bool((tool.annotations or {}).get("readOnlyHint"))
    return (wanted.tool_names is None or tool.name in wanted.tool_names) and wanted.read_only in (None, is_read_only)


def _needs_approval(tool: ListedTool, rule: str | ApprovalFilters, default: str) -> bool:
    """A tool that both filters match needs approval. An empty filter matches nothing."""
    if isinstance(rule, str):
        return rule == "always"
    for wanted, verdict in ((rule.always, True), (rule.never, False)):
        if wanted and wanted != McpFilter() and _matches(wanted, tool):
            return verdict
    return default == "always"


def _refuse(path: str, reason: str, **fields: object) -> None:
    for name, is_set in fields.items():
        if is_set:
            raise unsupported(f"{path}.{name}", reason)
