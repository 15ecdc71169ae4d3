"""Which of a request's hosted tools this gateway runs, as the core's tools."""

import re
import zlib
from collections.abc import Sequence
from typing import Literal, TypeVar

from msgspec import Struct
from pydantic import ConfigDict, ValidationError

from gateway.api.body import RequestModel, explained
from gateway.api.fields import Json, packed
from gateway.api.refusals import unsupported
from gateway.core import bounds
from gateway.core.caller import Caller
from gateway.core.conversation import Hosting, RawInput, Tool
from gateway.core.errors import InvalidRequest
from gateway.tools.listing import Listed
from gateway.tools.toolbox import Server

_RESULTS_FOR_SIZE = {"low": 5, "high": 20}
_BROWSER_ARGUMENT = {"search": "query", "open": "id", "find": "pattern"}


class _Options(RequestModel):
    model_config = ConfigDict(extra="allow")

    allowed_callers: list[str] | None = None


class _Location(RequestModel):
    city: str | None = None
    region: str | None = None
    country: str | None = None
    timezone: str | None = None


class _WebSearch(_Options):
    external_web_access: bool | None = None
    filters: dict[str, list[str] | None] | None = None
    search_context_size: Literal["low", "medium", "high"] | None = None
    search_content_types: list[str] | None = None
    user_location: _Location | None = None


class _CodeInterpreter(_Options):
    container: str | Json | None = None


class _Filter(RequestModel):
    tool_names: list[str] | None = None
    read_only: bool | None = None

    def admits(self, tool: Listed) -> bool:
        is_read_only = bool((tool.annotations or {}).get("readOnlyHint"))
        return (self.tool_names is None or tool.name in self.tool_names) and self.read_only in (None, is_read_only)


class _Approval(RequestModel):
    always: _Filter | None = None
    never: _Filter | None = None


class _Mcp(_Options):
    server_label: str
    server_url: str | None = None
    server_description: str | None = None
    allowed_tools: list[str] | _Filter | None = None
    require_approval: Literal["always", "never"] | _Approval | None = None


Options = TypeVar("Options", bound=_Options)


class Offer(Struct):
    # As `tool_choice` names it, and the response echoes it.
    type: Literal["web_search", "code_interpreter", "mcp"]
    echo: Json
    tools: list[Tool]
    # For `mcp`: the fields of its `mcp_list_tools` item.
    listing: Json | None = None
    # For the developer message.
    note: str = ""
    container: str | None = None


async def offers_for(tools: Sequence[Json], servers: dict[str, Server], caller: Caller) -> dict[int, Offer]:
    """By their places in `tools`. One that is not set up is left out: Codex asks for a search in every request."""
    usable = {name: each for name, each in servers.items() if caller.mcp_servers is None or name in caller.mcp_servers}
    offers: dict[int, Offer] = {}
    for at, tool in enumerate(tools if usable else ()):
        path = f"tools[{at}]"
        if tool["type"].startswith("web_search") and "browser" in usable:
            options = _options(_WebSearch, tool, path)
            if options.external_web_access is not False:
                offers[at] = _browser(tool, options, path)
        elif tool["type"] == "code_interpreter" and "python" in usable:
            offers[at] = await _python(tool, path, usable["python"])
        elif tool["type"] == "mcp":
            offers[at] = await _mcp(tool, path, usable)
    return offers


def _browser(tool: Json, options: _WebSearch, path: str) -> Offer:
    _refuse(path, "The browser's server decides what it searches.", filters=any((options.filters or {}).values()))
    _refuse(path, "The model reads text only.", search_content_types="image" in (options.search_content_types or ()))
    results = _RESULTS_FOR_SIZE.get(options.search_context_size or "")
    tools = [
        Tool(
            f"browser.{name}",
            parameters=packed({"type": "object", "properties": {argument: {}}, "additionalProperties": True}),
            host=Hosting("browser", name, (("topn", results),) if results and name == "search" else ()),
            is_builtin=True,
        )
        for name, argument in _BROWSER_ARGUMENT.items()
    ]
    place = ", ".join(filter(None, options.user_location.model_dump().values())) if options.user_location else ""
    return Offer("web_search", tool, tools, note=f"The user is in or near: {place}." if place else "")


async def _python(tool: Json, path: str, server: Server) -> Offer:
    container = _options(_CodeInterpreter, tool, path).container or {"type": "auto"}
    if isinstance(container, dict):
        settings = {name: container.get(name) for name in ("file_ids", "memory_limit", "network_policy")}
        _refuse(f"{path}.container", "The python server decides where code runs.", **settings)
    # They tell the model whether its variables last. Without them it gets the text that it was trained with.
    about = (await server.listing()).instructions
    python = Tool("python", about, raw=RawInput(), host=Hosting("python", "python"), is_builtin=True)
    named = container if isinstance(container, str) else None
    return Offer("code_interpreter", {**tool, "container": container}, [python], container=named)


async def _mcp(tool: Json, path: str, servers: dict[str, Server]) -> Offer:
    options = _options(_Mcp, tool, path)
    label, server = options.server_label, servers.get(options.server_label)
    if server is None:
        message = f"No MCP server is labelled {label[:100]!r}. This gateway has {', '.join(map(repr, servers))}."
        raise InvalidRequest(message, param=f"{path}.server_label")
    _refuse(
        path,
        "The gateway connects only as its operator has set up; give server_label alone.",
        server_url=options.server_url not in (None, "", server.settings.url),
        **{name: tool.get(name) for name in ("connector_id", "tunnel_id", "authorization", "headers")},
    )
    listing, allowed = await server.listing(), options.allowed_tools
    wanted = allowed if isinstance(allowed, _Filter) else _Filter(tool_names=allowed)
    listed = [each for each in listing.tools if wanted.admits(each)]
    asks = _asks_for_approval(options.require_approval, listed)
    _refuse(path, "Calls can't wait for approval. Set it to 'never', and narrow allowed_tools.", require_approval=asks)
    tools = [
        Tool(mcp_name(label, each.name), each.description, each.parameters, host=Hosting(label, each.name))
        for each in listed
    ]
    note = f"The tools named {label}.*: {options.server_description}" if options.server_description else ""
    fields = {"server_label": label, "tools": [_as_json(each) for each in listed], "error": listing.error}
    return Offer("mcp", {**tool, "require_approval": "never"}, tools, fields, note)


def mcp_name(label: str, tool: str) -> str:
    name = f"{label}.{tool}"
    safe = re.sub(r"[^\w.:/-]", "_", name)[: bounds.NAME_CHARS - 9]
    # Names that had to be changed must still differ.
    return name if safe == name else f"{safe}_{zlib.crc32(name.encode()):08x}"


def _as_json(tool: Listed) -> Json:
    return {name: getattr(tool, name) for name in ("name", "description", "input_schema", "annotations")}


def _asks_for_approval(rule: str | _Approval | None, tools: list[Listed]) -> bool:
    if not isinstance(rule, _Approval):
        return rule == "always"
    always = rule.always if rule.always and rule.always.model_fields_set else None
    return any((always and always.admits(tool)) or not (rule.never and rule.never.admits(tool)) for tool in tools)


def _options(model: type[Options], tool: Json, path: str) -> Options:
    try:
        options = model.model_validate(tool)
    except ValidationError as error:
        raise explained(error, f"{path}.") from None
    _refuse(
        path, "The model calls tools directly.", allowed_callers="direct" not in (options.allowed_callers or ["direct"])
    )
    return options


def _refuse(path: str, reason: str, **fields: object) -> None:
    for name, is_set in fields.items():
        if is_set:
            raise unsupported(f"{path}.{name}", reason)
