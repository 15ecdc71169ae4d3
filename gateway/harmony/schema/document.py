"""A client's schema, checked as far as is needed to walk it safely."""

import graphlib
from collections.abc import Iterator
from typing import Any, NoReturn
from urllib.parse import unquote

import msgspec

from gateway import limits
from gateway.conversation import Format, JsonFormat, Tool
from gateway.errors import InvalidSchema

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
        self.nodes_left = limits.SCHEMA_NODES

    def parameters(self, tool: Tool) -> "Document | None":
        return Document(tool.parameters, f"tool {tool.name!r}", self) if tool.parameters else None

    def answer(self, answer: Format | None) -> "Document | None":
        if isinstance(answer, JsonFormat) and answer.schema:
            return Document(answer.schema, f"response format {answer.name!r}", self)
        return None


class Document:
    def __init__(self, source: bytes, owner: str, reader: SchemaReader) -> None:
        self.source = source
        self.owner = owner
        self.root: Node = msgspec.json.decode(source)
        self.targets: dict[str, Node | bool] = {"#": self.root}
        self.recursive = False
        self.has_patterns = False
        self._reader = reader
        # None while a target is being walked.
        self._sizes: dict[str, int | None] = {}
        self._in_place_refs: dict[str, set[str]] = {}
        self.size = self._walk_target("#", 0)
        try:
            graphlib.TopologicalSorter(self._in_place_refs).prepare()
        except graphlib.CycleError as error:
            self.fail(error.args[1][0], "it refers to itself with no property or item in between")

    def fail(self, place: str, problem: str) -> NoReturn:
        raise InvalidSchema(f"Invalid schema for {self.owner} at {place[:500]}: {problem}.")

    def spend(self, nodes: int) -> None:
        self._reader.nodes_left -= nodes
        if self._reader.nodes_left < 0:
            self.fail("#", f"the request's schemas expand to more than {limits.SCHEMA_NODES} nodes")

    def _walk_target(self, ref: str, depth: int) -> int:
        if ref in self._sizes:
            size = self._sizes[ref]
            self.recursive |= size is None
            self.spend(size or 0)
            return size or 0
        self._sizes[ref] = None
        size = self._sizes[ref] = self._walk(self.targets[ref], ref, depth, self._in_place_refs.setdefault(ref, set()))
        return size

    def _walk(self, node: Any, place: str, depth: int, in_place_refs: set[str]) -> int:
        """Returns the number of nodes with every `$ref` expanded."""
        self.spend(1)
        if isinstance(node, bool):
            return 1
        if not isinstance(node, dict):
            self.fail(place, "a schema is an object or a boolean")
        if depth > limits.SCHEMA_DEPTH:
            self.fail(place, f"it is nested more than {limits.SCHEMA_DEPTH} levels deep")
        self._check_keywords(node, place)
        size = 1
        if (ref := node.get("$ref")) is not None:
            self._resolve(ref, f"{place}/$ref")
            in_place_refs.add(ref)
            size += self._walk_target(ref, depth + 1)
        for keyword, child_place, child in self._children(node, place):
            size += self._walk(child, child_place, depth + 1, in_place_refs if keyword in _IN_PLACE else set())
        return size

    def _check_keywords(self, node: Node, place: str) -> None:
        self.has_patterns |= "pattern" in node or "patternProperties" in node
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
        if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
            self.fail(place, "only references into the same schema (#/...) are supported, and none is fetched")
        if ref in self.targets:
            return
        target: Any = self.root
        for step in unquote(ref).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            try:
                target = target[int(key)] if isinstance(target, list) else target[key]
            except (LookupError, TypeError, ValueError):
                self.fail(place, f"{ref[:200]!r} points to nothing")
        self.targets[ref] = target
