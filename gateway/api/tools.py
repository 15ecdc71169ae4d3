"""The tools that a request offers and the model's choice among them, by the same rules in every dialect."""

import re
from collections.abc import Iterable
from typing import Literal

from gateway.core import bounds
from gateway.core.conversation import Tool
from gateway.core.errors import InvalidRequest
from gateway.core.options import ToolChoice

ChoiceMode = Literal["auto", "none", "required"]

_NAME = re.compile(rf"[\w.:/-]{{1,{bounds.NAME_CHARS}}}")


class ToolRegistry:
    """Collects a request's tools by name. A hidden tool is known, but the model is not offered it until it is shown."""

    def __init__(self, tools: Iterable[Tool] = ()) -> None:
        self._tools: dict[str, Tool] = {}
        self._hidden: set[str] = set()
        for tool in tools:
            self.add(tool)

    def __contains__(self, name: str) -> bool:
        return name in self._tools and name not in self._hidden

    def add(self, tool: Tool, *, replaces: bool = False) -> None:
        """With `replaces`, a later definition wins, as it must for those that stand in a history."""
        if not _NAME.fullmatch(tool.name):
            rule = f"1 to {bounds.NAME_CHARS} letters, digits or any of _ . : / -"
            raise InvalidRequest(f"The tool name {tool.name[:300]!r} is not {rule}", param="tools")
        if tool.name in self._tools and not replaces:
            raise InvalidRequest(f"Two tools are named {tool.name!r}.", param="tools")
        self._tools[tool.name] = tool
        if len(self._tools) > bounds.TOOLS:
            raise InvalidRequest(f"The request offers more than {bounds.TOOLS} tools.", param="tools")

    def hide(self, name: str) -> None:
        self._hidden.add(name)

    def show(self, name: str) -> None:
        self._hidden.discard(name)

    def offered(self) -> tuple[Tool, ...]:
        return tuple([tool for name, tool in self._tools.items() if name not in self._hidden])

    def choice(self, mode: ChoiceMode, names: Iterable[str] | None = None, *, parallel: bool) -> ToolChoice:
        """`names` narrows the choice to some tools. A choice of one named tool is required and not parallel."""
        allowed = frozenset() if mode == "none" else None if names is None else frozenset(names)
        if unknown := [name for name in allowed or () if name not in self]:
            message = f"tool_choice names {min(unknown)[:300]!r}, which is not in tools."
            raise InvalidRequest(message, param="tool_choice")
        if mode == "required" and not (self.offered() if allowed is None else allowed):
            raise InvalidRequest("tool_choice demands a call, but no tool is offered.", param="tool_choice")
        return ToolChoice(allowed, mode == "required", parallel)
