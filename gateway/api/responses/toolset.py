"""Every kind of tool, as the core's one kind, and back."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from gateway.api.fields import Json, packed
from gateway.api.responses import client_tools
from gateway.api.responses.hosted import Offer
from gateway.api.responses.request import ResponsesRequest, ToolReference
from gateway.api.tools import ToolRegistry
from gateway.core.conversation import Hosting, RawInput, Tool
from gateway.core.errors import InvalidRequest, ToolUnavailable
from gateway.core.options import ToolChoice


class Declared(Struct, frozen=True):
    """A tool as its client knows it."""

    type: str
    name: str
    namespace: str | None = None
    host: Hosting | None = None


def qualified(name: str, namespace: str | None) -> str:
    """The model's name for a tool. All its tools are in a namespace called `functions` already."""
    return f"{namespace}.{name}" if namespace and namespace != "functions" else name


class Toolset:
    def __init__(self, request: ResponsesRequest, items: Sequence[Json], offers: Mapping[int, Offer]) -> None:
        self._choice, self._parallel = request.tool_choice, request.parallel_tool_calls is not False
        self.offers = list(offers.values())
        self._tools = ToolRegistry()
        self._declared: dict[str, Declared] = {}
        choice = request.tool_choice
        self._chosen = (
            set() if choice is None or isinstance(choice, str) else {each.name for each in choice.tools or [choice]}
        )
        self.echo = [
            offers[at].echo if at in offers else _echoed(tool)
            for at, tool in enumerate(request.tools or ())
            if at in offers or not _is_hosted(tool)
        ]
        added = [tool for item in items if item["type"] == "additional_tools" for tool in item["tools"]]
        found = [tool for item in items if item["type"] == "tool_search_output" for tool in item["tools"]]
        # With no search to find them by, deferred tools could never be called.
        defers = any(tool["type"] == "tool_search" and not _is_hosted(tool) for tool in (*self.echo, *added))
        for tool in self.echo:
            self._add(tool, defers=defers, replaces=False)
        for tool in added:
            self._add(tool, defers=defers, replaces=True)
        for tool in found:
            self._add(tool, defers=False, replaces=True)
        for offer in self.offers:
            for hosted in offer.tools:
                assert hosted.host is not None
                self._declare(hosted, Declared(offer.type, hosted.host.name, host=hosted.host), replaces=False)

    @property
    def tools(self) -> tuple[Tool, ...]:
        return self._tools.offered()

    def declared(self, name: str) -> Declared:
        """A call to a tool that nobody declared passes on under the name that the model wrote."""
        return self._declared.get(name) or Declared("function", name)

    def choice(self) -> ToolChoice:
        given, parallel = self._choice, self._parallel
        if given is None or isinstance(given, str):
            return self._tools.choice(given or "auto", parallel=parallel)
        if given.type != "allowed_tools":
            return self._tools.choice("required", self._names(given, demanded=True), parallel=False)
        names = frozenset(name for tool in given.tools or () for name in self._names(tool, demanded=False))
        return self._tools.choice(given.mode or "auto", names, parallel=parallel)

    def _names(self, reference: ToolReference, *, demanded: bool) -> frozenset[str]:
        if reference.type in ("function", "custom"):
            name = qualified(reference.name or "", reference.namespace)
            namesakes = [key for key, tool in self._declared.items() if tool.name == name and not tool.host]
            return frozenset(namesakes if name not in self._tools and len(namesakes) == 1 else [name])
        if reference.type == "namespace":
            return frozenset(key for key, tool in self._declared.items() if tool.namespace == reference.name)
        names = frozenset(key for key, tool in self._declared.items() if _is_meant(tool, reference))
        if demanded and not names:
            for listing in (offer.listing for offer in self.offers if offer.listing and reference.type == "mcp"):
                if listing["error"] and listing["server_label"] == reference.server_label:
                    raise ToolUnavailable(listing["error"], param="tool_choice")
            raise InvalidRequest(
                f"tool_choice demands {reference.type[:100]!r}, which is not available.", param="tool_choice"
            )
        return names

    def _add(self, tool: Json, *, defers: bool, replaces: bool) -> None:
        if _is_hosted(tool):
            return
        namespace = tool["name"] if tool["type"] == "namespace" else None
        # A namespace's description is shown once, with its first tool.
        about = f"{namespace}: {tool['description']}\n" if namespace and tool.get("description") else ""
        for member in tool["tools"] if namespace is not None else [tool]:
            if defers and member.get("defer_loading") and member["name"] not in self._chosen:
                continue
            lowered, about = _lowered(member, namespace, about), ""
            self._declare(lowered, Declared(member["type"], member.get("name", lowered.name), namespace), replaces)

    def _declare(self, tool: Tool, declared: Declared, replaces: bool) -> None:
        self._tools.add(tool, replaces=replaces)
        self._declared[tool.name] = declared


def _is_meant(tool: Declared, reference: ToolReference) -> bool:
    if tool.type == reference.type == "mcp" and tool.host:
        return reference.server_label in (None, tool.host.server) and reference.name in (None, tool.name)
    return tool.type == ("web_search" if reference.type.startswith("web_search") else reference.type)


def names_in(tools: Sequence[Json]) -> list[str]:
    groups = [
        (tool["name"], tool["tools"]) if tool["type"] == "namespace" else (None, [tool])
        for tool in tools
        if not _is_hosted(tool)
    ]
    return [
        qualified(member.get("name", member["type"]), namespace) for namespace, members in groups for member in members
    ]


def _lowered(tool: Json, namespace: str | None, about: str) -> Tool:
    if tool["type"] in client_tools.CLIENT_TOOLS:
        return client_tools.as_function(tool)
    name, description = qualified(tool["name"], namespace), about + (tool.get("description") or "")
    if tool["type"] == "function":
        return Tool(name, description, packed(tool.get("parameters")), bool(tool.get("strict")))
    given = tool.get("format") or {}
    return Tool(name, description, raw=RawInput(given.get("syntax"), given.get("definition", "")))


def _is_hosted(tool: Json) -> bool:
    if tool["type"] == "tool_search":
        return tool.get("execution") != "client"
    if tool["type"] == "shell":
        return bool((tool.get("environment") or {"type": "local"})["type"] != "local")
    return tool["type"] not in ("function", "custom", "namespace", "local_shell", "apply_patch")


def _echoed(tool: Json) -> Json:
    if tool["type"] == "function":
        return {"description": None, "parameters": None, **tool, "strict": bool(tool.get("strict"))}
    return {**tool, "description": tool.get("description") or ""} if tool["type"] == "namespace" else tool
