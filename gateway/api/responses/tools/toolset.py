"""Turns every type of tool into the one kind that the model is shown, and finds the client's tool for a call."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import assert_never

from msgspec.structs import replace

from gateway.api.fields import packed
from gateway.api.responses.shapes.base import Unknown, of_type
from gateway.api.responses.shapes.items import AdditionalTools, AnyItem, ConfigurationUpdate, SearchOutput
from gateway.api.responses.shapes.request import ResponsesRequest
from gateway.api.responses.shapes.tools import (
    AnyTool,
    ClientTool,
    CustomTool,
    FunctionTool,
    GrammarInput,
    McpTool,
    NamespaceTool,
    OtherHostedTool,
    ToolUpdate,
)
from gateway.api.responses.tools import client_tools
from gateway.api.responses.tools.declared import DeclaredTool, DeclaredTools, qualified
from gateway.api.responses.tools.hosted import Offer
from gateway.api.tools import ToolRegistry
from gateway.core import bounds
from gateway.core.conversation import RawInput, Tool
from gateway.core.errors import InvalidRequest, ToolUnavailable
from gateway.core.options import ToolChoice


def names_in(tools: Sequence[AnyTool | Unknown]) -> list[str]:
    return [tool.name for each in tools for tool, _ in _lowered(each)]


class Toolset:
    """Holds the tools of one request: those that it declares, as the items of its history have changed them."""

    def __init__(self, request: ResponsesRequest, items: Sequence[AnyItem], offers: Mapping[int, Offer]) -> None:
        self._choice, self._parallel = request.tool_choice, request.parallel_tool_calls is not False
        self._registry = ToolRegistry()
        self._declared = DeclaredTools()
        choice = request.tool_choice
        chosen = [] if choice is None or isinstance(choice, str) else choice.tools or [choice]
        self._chosen_names = {each.name for each in chosen}
        self.offers = list(offers.values())
        self.notes = [offer.note for offer in self.offers if offer.note]
        self.echo = [echoed for at, tool in enumerate(request.tools or ()) if (echoed := _echoed(tool, offers.get(at)))]
        changes = of_type(items, AdditionalTools, SearchOutput, ConfigurationUpdate)
        added = [tool for item in changes if isinstance(item, AdditionalTools) for tool in item.tools]
        # With no search to find them by, deferred tools could never be called.
        self._defers = any(tool.execution == "client" for tool in of_type([*self.echo, *added], ClientTool))
        for tool in self.echo:
            for lowered, declared in _lowered(tool, self._is_deferred if self._defers else None):
                self._add(lowered, declared, replaces=False)
        for offer in self.offers:
            self._add_offer(offer, may_run=request.max_tool_calls != 0)
        for item in changes:
            if isinstance(item, AdditionalTools | SearchOutput):
                self._add_from_history(item.tools, may_defer=isinstance(item, AdditionalTools))
            elif isinstance(item, ConfigurationUpdate) and item.tools:
                self._update(item.tools)
        for name in self._declared.removed():
            self._registry.hide(name)

    def offered(self) -> tuple[Tool, ...]:
        return self._registry.offered()

    def declared(self, name: str) -> DeclaredTool:
        """A call to a tool that nobody declared passes on under the name that the model wrote.

        So does one to a removed shell or server, since nothing has checked its arguments or run it.
        """
        tool = self._declared.by_name.get(name)
        is_known = tool and (name in self._registry or tool.type in ("function", "custom"))
        return tool if tool and is_known else DeclaredTool("function", name)

    def hosted_tool(self, name: str) -> Tool | None:
        """Returns the tool with its server, whether or not its calls wait for approval, if it is on offer."""
        if self.declared(name).type != "mcp":
            return None
        return next(tool for offer in self.offers for tool in offer.tools if tool.name == name)

    def check_server(self, label: str | None, param: str) -> None:
        for offer in self.offers:
            if offer.listing and offer.listing.error and offer.listing.server_label == label:
                raise ToolUnavailable(offer.listing.error, param=param)

    def choice(self) -> ToolChoice:
        given = self._choice
        if given is None or isinstance(given, str):
            return self._registry.choice(given or "auto", parallel=self._parallel)
        if given.type == "allowed_tools":
            names = [name for reference in given.tools or () for name in self._declared.names(reference)]
            return self._registry.choice(given.mode or "auto", names, parallel=self._parallel)
        if names := self._declared.names(given):
            return self._registry.choice("required", names, parallel=False)
        self.check_server(given.server_label, "tool_choice")
        raise InvalidRequest(f"tool_choice demands {given.type[:100]!r}, which is not available.", param="tool_choice")

    def _is_deferred(self, tool: FunctionTool | CustomTool) -> bool:
        return bool(tool.defer_loading) and tool.name not in self._chosen_names

    def _add(self, tool: Tool, declared: DeclaredTool, *, replaces: bool) -> None:
        self._registry.add(tool, replaces=replaces)
        self._declared.add(tool.name, declared)

    def _add_offer(self, offer: Offer, *, may_run: bool) -> None:
        for tool in offer.tools:
            assert tool.host is not None
            waits = tool.name in offer.needs_approval
            declared = DeclaredTool(offer.type, tool.host.name, tool.host.server, waits)
            # To the turn, a call that waits for approval is one of the client's: it is not run, and it ends the turn.
            self._add(replace(tool, host=None) if waits and may_run else tool, declared, replaces=False)

    def _add_from_history(self, tools: Sequence[AnyTool | Unknown], *, may_defer: bool) -> None:
        """A tool that can't be offered is left out, since a refusal would come again with every turn."""
        for tool in tools:
            if isinstance(tool, McpTool | OtherHostedTool) and tool.type in ("mcp", "file_search"):
                self.notes.append(f"A tool of type {tool.type} was added to this conversation, but is not available.")
            for lowered, declared in _lowered(tool, self._is_deferred if may_defer and self._defers else None):
                if lowered.name in self._declared.by_name or len(self._declared.by_name) < bounds.TOOLS:
                    with contextlib.suppress(InvalidRequest):
                        self._add(lowered, declared, replaces=True)

    def _update(self, update: ToolUpdate) -> None:
        if update.replace is not None:
            self._declared.remove_all()
        for reference in update.remove or ():
            self._declared.remove(reference)
        for entry in update.replace or update.add or ():
            self._add_from_history([entry.definition] if entry.definition else [], may_defer=True)
            if entry.reference:
                self._declared.bring_back(entry.reference)


def _lowered(
    tool: AnyTool | Unknown, is_deferred: Callable[[FunctionTool | CustomTool], bool] | None = None
) -> Iterator[tuple[Tool, DeclaredTool]]:
    """Yields the tools that the client runs."""
    members: Sequence[FunctionTool | CustomTool] = ()
    namespace, about = None, ""
    match tool:
        case FunctionTool() | CustomTool():
            members = [tool]
        case NamespaceTool():
            # A namespace's description is shown once, with its first tool.
            members, namespace, about = (
                tool.tools,
                tool.name,
                f"{tool.name}: {tool.description}\n" * bool(tool.description),
            )
        case ClientTool() if tool.runs_on_client:
            yield client_tools.as_function(tool), DeclaredTool(tool.type, tool.type)
    for member in members:
        if not (is_deferred and is_deferred(member)):
            name, description, about = qualified(member.name, namespace), about + (member.description or ""), ""
            yield _as_tool(member, name, description), DeclaredTool(member.type, member.name, namespace)


def _as_tool(member: FunctionTool | CustomTool, name: str, description: str) -> Tool:
    match member:
        case FunctionTool():
            return Tool(name, description, packed(member.parameters), bool(member.strict))
        case CustomTool(format=GrammarInput() as grammar):
            return Tool(name, description, raw=RawInput(grammar.syntax, grammar.definition))
        case CustomTool():
            return Tool(name, description, raw=RawInput())
        case _:
            assert_never(member)


def _echoed(tool: AnyTool, offer: Offer | None) -> AnyTool | None:
    """Returns the tool as the response shows it, or None if the model is not offered it."""
    match tool:
        case FunctionTool():
            return replace(tool, strict=bool(tool.strict))
        case NamespaceTool():
            return replace(tool, description=tool.description or "")
        case CustomTool():
            return tool
        case ClientTool():
            return tool if tool.runs_on_client else None
    return offer.echo if offer else None
