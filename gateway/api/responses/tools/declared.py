"""A request's tools as its client knows them, and the references by which the client chooses and removes them."""

import itertools
from collections import defaultdict
from typing import Literal

from msgspec import Struct

from gateway.api.responses.shapes.tools import ClientToolType, ToolReference

# The tools that one reference means: their type, their server's label and their name, each of which may be open.
_Group = tuple[str | None, str | None, str | None]
_ALL: _Group = (None, None, None)


class DeclaredTool(Struct, frozen=True):
    """Describes a tool as its client knows it. For an MCP tool, `namespace` is the server's label."""

    type: Literal["function", "custom", "web_search", "code_interpreter", "mcp", ClientToolType]
    name: str
    namespace: str | None = None
    needs_approval: bool = False


def qualified(name: str, namespace: str | None) -> str:
    """Returns the model's name for a tool. All its tools are in a namespace called `functions` already."""
    return f"{namespace}.{name}" if namespace and namespace != "functions" else name


class DeclaredTools(Struct):
    """Holds tools by the model's names for them, and knows which of them a history has removed.

    A history may refer to a large group very often. So a change is noted for the group, and not for each of its tools.
    """

    by_name: dict[str, DeclaredTool] = {}
    # It is made at the first reference, since most requests have none.
    _index: defaultdict[_Group, set[str]] | None = None
    # The number of each group's last change, and whether that was a removal.
    _last_change: dict[_Group, tuple[int, bool]] = {}
    _changes: int = 0

    def add(self, name: str, tool: DeclaredTool) -> None:
        if self._index is not None:
            for group in _groups_of(name, self.by_name[name]) if name in self.by_name else ():
                self._index[group].discard(name)
            for group in _groups_of(name, tool):
                self._index[group].add(name)
        self.by_name[name] = tool
        if self._changes:
            self._note(_only(name), is_removal=False)

    def remove(self, reference: ToolReference) -> None:
        self._note(self._group(reference), is_removal=True)

    def remove_all(self) -> None:
        self._note(_ALL, is_removal=True)

    def bring_back(self, reference: ToolReference) -> None:
        self._note(self._group(reference), is_removal=False)

    def removed(self) -> list[str]:
        changes = self._last_change
        return [
            name
            for name, tool in (self.by_name.items() if changes else ())
            if max(changes.get(group, (0, False)) for group in _groups_of(name, tool))[1]
        ]

    def names(self, reference: ToolReference) -> list[str]:
        """Returns the model's names for what is referred to. A function that is not declared keeps its name."""
        kind, _, name = group = self._group(reference)
        return [name] if kind is None and name is not None else list(self._members(group))

    def _note(self, group: _Group, *, is_removal: bool) -> None:
        self._changes += 1
        self._last_change[group] = (self._changes, is_removal)

    def _members(self, group: _Group) -> set[str]:
        if self._index is None:
            self._index = defaultdict(set)
            for name, tool in self.by_name.items():
                for each in _groups_of(name, tool):
                    self._index[each].add(name)
        return self._index.get(group, set())

    def _group(self, reference: ToolReference) -> _Group:
        kind = "web_search" if reference.type.startswith("web_search") else reference.type
        if kind in ("function", "custom"):
            name = qualified(reference.name or "", reference.namespace)
            namesakes = self._members((kind, None, name))
            return _only(min(namesakes) if len(namesakes) == 1 and name not in self.by_name else name)
        if kind == "namespace":
            return (kind, None, reference.name)
        return (kind, reference.server_label, reference.name if kind == "mcp" else None)


def _only(name: str) -> _Group:
    return (None, None, name)


def _groups_of(name: str, tool: DeclaredTool) -> list[_Group]:
    own = itertools.product([tool.type], (None, tool.namespace), (None, tool.name))
    return [_ALL, _only(name), ("namespace", None, tool.namespace), *own]
