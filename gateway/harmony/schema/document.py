"""A client's schema, checked as far as is needed to walk it safely."""

import graphlib
from collections.abc import Iterator
from typing import Any, NoReturn
from urllib.parse import unquote

import msgspec

from gateway.core import bounds
from gateway.core.conversation import Format, JsonFormat, Tool
from gateway.core.errors import InvalidSchema

Node = dict[str, Any]

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")

# Keywords whose subschemas apply to the value itself, and those that apply to a part of it.
_IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
_INWARD = {
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
}
_MAPS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}


class SchemaReader:
    """Reads the schemas of one request, which share one allowance of nodes."""

    def __init__(self) -> None:
        self._nodes_left = bounds.SCHEMA_NODES
        self._bytes_left = bounds.SCHEMA_BYTES

    def spend(self, owner: str, nodes: int = 0, size: int = 0) -> None:
        self._nodes_left -= nodes
        self._bytes_left -= size
        if self._nodes_left < 0 or self._bytes_left < 0:
            limit = f"{bounds.SCHEMA_NODES} nodes" if self._nodes_left < 0 else f"{bounds.SCHEMA_BYTES // 2**20} MiB"
            raise InvalidSchema(f"Invalid schema for {owner} at #: the request's schemas expand to more than {limit}.")

    def parameters(self, tool: Tool) -> "Document | None":
        return Document(tool.parameters, f"tool {tool.name!r}", self) if tool.parameters else None

    def answer(self, answer: Format | None) -> "Document | None":
        if isinstance(answer, JsonFormat) and answer.schema:
            return Document(answer.schema, f"response format {answer.name!r}", self)
        return None


class Document:
    def __init__(self, source: bytes, owner: str, reader: SchemaReader) -> None:
        reader.spend(owner, size=len(source))
        self.source = source
        self.owner = owner
        self.root: Node = msgspec.json.decode(source)
        self.targets: dict[str, Node | bool] = {"#": self.root}
        self.recursive = False
        self._reader = reader
        # None while a target is being walked.
        self._sizes: dict[str, int | None] = {}
        self._in_place_refs: dict[str, set[str]] = {}
        self._refs_within: dict[str, set[str]] = {}
        self._open_targets: list[str] = []
        self._anchors: dict[str, Node] | None = None
        self.size = self._walk_target("#", 0)
        try:
            graphlib.TopologicalSorter(self._in_place_refs).prepare()
        except graphlib.CycleError as error:
            self.fail(error.args[1][0], "it refers to itself with no property or item in between")

    def fail(self, place: str, problem: str) -> NoReturn:
        raise InvalidSchema(f"Invalid schema for {self.owner} at {place[:500]}: {problem}.")

    def spend(self, nodes: int = 0, size: int = 0) -> None:
        self._reader.spend(self.owner, nodes, size)

    def is_recursive(self, ref: str) -> bool:
        reached: set[str] = set()
        waiting = [ref]
        while waiting and ref not in reached:
            self.spend(1)
            further = self._refs_within[waiting.pop()] - reached
            reached |= further
            waiting += further
        return ref in reached

    def _walk_target(self, ref: str, depth: int) -> int:
        if ref in self._sizes:
            size = self._sizes[ref]
            self.recursive |= size is None
            self.spend(size or 0)
            return size or 0
        self._sizes[ref] = None
        self._refs_within[ref] = set()
        self._open_targets.append(ref)
        size = self._sizes[ref] = self._walk(self.targets[ref], ref, depth, self._in_place_refs.setdefault(ref, set()))
        self._open_targets.pop()
        return size

    def _walk(self, node: Any, place: str, depth: int, in_place_refs: set[str]) -> int:
        """Returns the number of nodes with every `$ref` expanded."""
        self.spend(1)
        if isinstance(node, bool):
            return 1
        if not isinstance(node, dict):
            self.fail(place, "a schema is an object or a boolean")
        if depth > bounds.SCHEMA_DEPTH:
            self.fail(place, f"it is nested more than {bounds.SCHEMA_DEPTH} levels deep")
        self._check_keywords(node, place)
        size = 1
        if (ref := node.get("$ref")) is not None:
            self._resolve(ref, f"{place}/$ref")
            in_place_refs.add(ref)
            self._refs_within[self._open_targets[-1]].add(ref)
            size += self._walk_target(ref, depth + 1)
        for keyword, child_place, child in self._children(node, place):
            size += self._walk(child, child_place, depth + 1, in_place_refs if keyword in _IN_PLACE else set())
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
            if value is None or (keyword not in _INWARD and keyword not in _IN_PLACE):
                continue
            if keyword in _MAPS:
                if not isinstance(value, dict):
                    self.fail(f"{place}/{keyword}", "it must be an object")
                for name, child in value.items():
                    if keyword != "dependencies" or not isinstance(child, list):
                        yield keyword, f"{place}/{keyword}/{name[:100]}", child
            elif keyword in _LISTS or (keyword == "items" and isinstance(value, list)):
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
        steps = unquote(ref).split("/")[1:]
        if not ref.startswith("#/"):
            target = self._anchors = dict(_anchors_in(self.root)) if self._anchors is None else self._anchors
            steps = [ref[1:]]
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            try:
                target = target[int(key)] if isinstance(target, list) else target[key]
            except (LookupError, TypeError, ValueError):
                self.fail(place, f"{ref[:200]!r} points to nothing")
        self.targets[ref] = target


def _anchors_in(value: Any) -> Iterator[tuple[str, Node]]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict) and isinstance(value.get("$anchor"), str):
            yield value["$anchor"], value
        waiting += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
