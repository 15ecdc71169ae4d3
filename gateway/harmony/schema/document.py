"""A client's schema, checked as far as is needed to walk it safely."""

import graphlib
from collections.abc import Iterator
from typing import Any, NoReturn

import msgspec

from gateway.core import bounds
from gateway.core.conversation import Format, JsonFormat, Tool
from gateway.core.errors import InvalidSchema
from gateway.harmony.schema.drafts import pointer_steps, upgrade
from gateway.harmony.schema.keywords import IN_PLACE, INWARD, LISTS, MAPS, TYPES, Node

# For each target, the nodes that refer to it with no property or item in between.
_InPlaceRefs = dict[str, list[Node]]


class SchemaReader:
    """Reads the schemas of one request, which share one allowance of nodes and bytes."""

    def __init__(self) -> None:
        self._nodes_left = bounds.SCHEMA_NODES
        self._bytes_left = bounds.SCHEMA_BYTES

    def spend(self, owner: str, nodes: int = 0, size: int = 0) -> None:
        self._nodes_left -= nodes
        self._bytes_left -= size
        if self._nodes_left < 0 or self._bytes_left < 0:
            limit = f"{bounds.SCHEMA_NODES} nodes" if self._nodes_left < 0 else f"{bounds.SCHEMA_BYTES // 2**20} MiB"
            raise InvalidSchema(f"Invalid schema for {owner} at #: the request's schemas expand to more than {limit}.")

    def parameters(self, tool: Tool, *, lenient: bool = False) -> "Document | None":
        return Document(tool.parameters, f"tool {tool.name!r}", self, lenient=lenient) if tool.parameters else None

    def answer(self, answer: Format | None) -> "Document | None":
        if isinstance(answer, JsonFormat) and answer.schema:
            return Document(answer.schema, f"response format {answer.name!r}", self)
        return None


class Document:
    """Holds one schema in draft 2020-12, with its references resolved.

    A flaw raises InvalidSchema, unless `lenient` has it mended. A schema past the limits of size always raises.
    """

    def __init__(self, source: bytes, owner: str, reader: SchemaReader, *, lenient: bool = False) -> None:
        self._owner = owner
        self._reader = reader
        self.spend(size=len(source))
        self.root: Node = msgspec.json.decode(source)
        upgrade(self.root, lenient=lenient, spend=lambda size: self.spend(size=size))
        self.targets: dict[str, Node | bool] = {"#": self.root}
        self.recursive = False
        # All that the schema uses, at any depth.
        self.keywords: set[str] = set()
        # None while a target is being walked.
        self._sizes: dict[str, int | None] = {}
        self._in_place_refs: dict[str, _InPlaceRefs] = {}
        self._refs_within: dict[str, set[str]] = {}
        self._open_targets: list[str] = []
        self.size = self._walk_target("#", 0)
        while cycle := self._endless_cycle():
            if not lenient:
                self.fail(cycle[0], "it refers to itself with no property or item in between")
            self.spend(len(self._in_place_refs))
            for node in self._in_place_refs[cycle[1]].pop(cycle[0]):
                node.pop("$ref", None)

    def fail(self, place: str, problem: str) -> NoReturn:
        raise InvalidSchema(f"Invalid schema for {self._owner} at {place[:500]}: {problem}.")

    def spend(self, nodes: int = 0, size: int = 0) -> None:
        self._reader.spend(self._owner, nodes, size)

    def is_recursive(self, ref: str) -> bool:
        reached: set[str] = set()
        waiting = [ref]
        while waiting and ref not in reached:
            self.spend(1)
            further = self._refs_within[waiting.pop()] - reached
            reached |= further
            waiting += further
        return ref in reached

    def _endless_cycle(self) -> list[str] | None:
        """Targets of which each refers, in place, to the one before it."""
        try:
            graphlib.TopologicalSorter(self._in_place_refs).prepare()
        except graphlib.CycleError as error:
            return list(error.args[1])
        return None

    def _walk_target(self, ref: str, depth: int) -> int:
        if ref in self._sizes:
            size = self._sizes[ref]
            self.recursive |= size is None
            self.spend(size or 0)
            return size or 0
        self._sizes[ref] = None
        self._refs_within[ref] = set()
        self._open_targets.append(ref)
        size = self._sizes[ref] = self._walk(self.targets[ref], ref, depth, self._in_place_refs.setdefault(ref, {}))
        self._open_targets.pop()
        return size

    def _walk(self, node: Any, place: str, depth: int, in_place_refs: _InPlaceRefs) -> int:
        """Returns the number of nodes with every `$ref` expanded."""
        self.spend(1)
        if isinstance(node, bool):
            return 1
        if not isinstance(node, dict):
            self.fail(place, "a schema is an object or a boolean")
        if depth > bounds.SCHEMA_DEPTH:
            self.fail(place, f"it is nested more than {bounds.SCHEMA_DEPTH} levels deep")
        self._check_keywords(node, place)
        self.keywords.update(node)
        size = 1
        if (ref := node.get("$ref")) is not None:
            self._resolve(ref, f"{place}/$ref")
            in_place_refs.setdefault(ref, []).append(node)
            self._refs_within[self._open_targets[-1]].add(ref)
            size += self._walk_target(ref, depth + 1)
        for keyword, child_place, child in self._children(node, place):
            size += self._walk(child, child_place, depth + 1, in_place_refs if keyword in IN_PLACE else {})
        return size

    def _check_keywords(self, node: Node, place: str) -> None:
        if (types := node.get("type")) is not None:
            for name in types if isinstance(types, list) and types else [types]:
                if name not in TYPES:
                    self.fail(f"{place}/type", f"{str(name)[:100]!r} is not one of {', '.join(TYPES)}")
        if not isinstance(node.get("enum") or [], list):
            self.fail(f"{place}/enum", "it must be an array")
        for keyword in ("$dynamicRef", "$recursiveRef"):
            if keyword in node:
                self.fail(f"{place}/{keyword}", "this keyword is not supported; use $ref")

    def _children(self, node: Node, place: str) -> Iterator[tuple[str, str, Any]]:
        for keyword, value in node.items():
            if value is None or (keyword not in INWARD and keyword not in IN_PLACE):
                continue
            if keyword in MAPS:
                if not isinstance(value, dict):
                    self.fail(f"{place}/{keyword}", "it must be an object")
                for name, child in value.items():
                    if keyword != "dependencies" or not isinstance(child, list):
                        yield keyword, f"{place}/{keyword}/{name[:100]}", child
            elif keyword in LISTS:
                if not isinstance(value, list):
                    self.fail(f"{place}/{keyword}", "it must be an array")
                yield from ((keyword, f"{place}/{keyword}/{at}", child) for at, child in enumerate(value))
            else:
                yield keyword, f"{place}/{keyword}", value

    def _resolve(self, ref: Any, place: str) -> None:
        if not isinstance(ref, str) or not ref.startswith("#"):
            self.fail(place, "only references into the same schema (#/...) are supported, and none is fetched")
        if ref in self.targets:
            return
        target: Any = self.root
        try:
            if not ref.startswith("#/"):
                raise LookupError
            for step in pointer_steps(ref):
                target = target[int(step)] if isinstance(target, list) else target[step]
        except (LookupError, TypeError, ValueError):
            self.fail(place, f"{ref[:200]!r} points to nothing")
        self.targets[ref] = target
