"""One normal form, so that the prompt and the grammars need not know JSON Schema's many ways to say a thing.

A normal node is `{}` for any value, or has exactly one of `$ref` (into the root's `$defs`), `anyOf`, `enum` and `type`
(one name). It may admit more than its source does: output is checked against the source.
"""

import re
from typing import Any

import msgspec

from gateway.harmony.schema.document import Document, Node

DEFS = "#/$defs/"

_NUMBER = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
BOUNDS = {
    "object": ("minProperties", "maxProperties"),
    "array": ("minItems", "maxItems"),
    "string": ("minLength", "maxLength"),
    "number": _NUMBER,
    "integer": _NUMBER,
}
_TIGHTER = {
    key: max if "min" in key.lower() else min for keys in BOUNDS.values() for key in keys if key != "multipleOf"
}
_IMPLIES = {
    **{keyword: name for name, keywords in reversed(BOUNDS.items()) for keyword in keywords},
    **dict.fromkeys(("properties", "additionalProperties", "patternProperties"), "object"),
    **dict.fromkeys(("items", "prefixItems"), "array"),
    **dict.fromkeys(("pattern", "format"), "string"),
}
_STRUCTURE = {*_IMPLIES, "type", "enum", "const", "required", "$ref", "allOf", "anyOf", "oneOf"}
# Keywords that only the prompt shows.
REMARKS = ("uniqueItems", "contains", "propertyNames", "dependentRequired", "not", "if", "then", "else", "deprecated")
_ANNOTATIONS = ("title", "description", "default", "examples", "nullable", *REMARKS)
_NEVER: Node = {"enum": []}


def normalise(document: Document, *, annotations: bool) -> Node:
    return _Normaliser(document, _ANNOTATIONS if annotations else ()).run()


class _Normaliser:
    def __init__(self, document: Document, annotations: tuple[str, ...]) -> None:
        self._document = document
        self._annotations = annotations
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()
        self._queue: list[str] = []
        self._inlining: list[str] = []

    def run(self) -> Node:
        try:
            root = self._node(self._document.root)
            definitions = {self._names[ref]: self._node(self._document.targets[ref]) for ref in self._queue}
        except RecursionError:
            self._document.fail("#", "its allOf and $ref combinations nest too deeply")
        return {**root, "$defs": definitions} if definitions else root

    def _node(self, source: Node | bool | None) -> Node:
        self._document.spend(1)
        if not isinstance(source, dict):
            return _NEVER if source is False else {}
        node = _without_nulls(source)
        notes = {key: node.pop(key) for key in self._annotations if key in node}
        return {**self._structure(node), **notes}

    def _structure(self, node: Node) -> Node:
        keywords = _STRUCTURE.intersection(node)
        if "$ref" in node:
            ref = node.pop("$ref")
            if keywords <= {"$ref", "type"} or ("properties" not in node and self._would_not_end(ref)):
                return {"$ref": DEFS + self._name(ref)}
            return self._merged([{"$ref": ref}, node])
        if parts := node.pop("allOf", None):
            return self._node(parts[0]) if len(parts) == len(keywords) == 1 else self._merged([*parts, node])
        if variants := node.pop("anyOf", None) or node.pop("oneOf", None):
            if len(keywords) > 1:
                return _union([self._merged([node, variant]) for variant in variants])
            return _union([self._node(variant) for variant in variants])
        declared = node.get("type") or [*{_IMPLIES[key]: None for key in node if key in _IMPLIES}]
        types = [declared] if isinstance(declared, str) else list(dict.fromkeys(declared))
        if "const" in node or "enum" in node:
            values = [node["const"]] if "const" in node else node["enum"] or []
            self._document.spend(len(values) // 10)
            # People leave null out of the list of a nullable enum; the prompt shows what they mean.
            return {"enum": values, **({"nullable": True} if self._annotations and "null" in types else {})}
        return _union([self._typed(node, name) for name in types]) if types else {}

    def _merged(self, parts: list[Any]) -> Node:
        """The normal form of all `parts` at once."""
        depth = len(self._inlining)
        merged: Node = {}
        while parts:
            self._document.spend(1)
            part = parts.pop(0)
            if part is False:
                merged = _NEVER
                break
            part = _without_nulls(part) if isinstance(part, dict) else {}
            nested = list(part.pop("allOf", ()))
            if (ref := part.pop("$ref", None)) is not None and self._would_not_end(ref):
                # Its properties are left out, so they must be let through.
                part["additionalProperties"] = True
            elif ref is not None:
                self._inlining.append(ref)
                nested.append(self._document.targets[ref])
            if nested:
                parts[:0] = [*nested, part]
            else:
                self._document.spend(len(merged.get("properties", ())) // 10)
                merged = _merge(merged, part)
        self._document.spend(size=len(msgspec.json.encode(merged)))
        node = self._node(merged)
        del self._inlining[depth:]
        return node

    def _would_not_end(self, ref: str) -> bool:
        return ref in self._inlining and self._document.is_recursive(ref)

    def _typed(self, node: Node, name: str) -> Node:
        normal: Node = {"type": name}
        normal.update((key, node[key]) for key in BOUNDS.get(name, ()) if type(node.get(key)) in (int, float))
        if name == "string":
            normal.update((key, node[key]) for key in ("pattern", "format") if isinstance(node.get(key), str))
        elif name == "array":
            prefix, rest = node.get("prefixItems"), node.get("items")
            if isinstance(rest, list):
                prefix, rest = rest, node.get("additionalItems")
            if prefix:
                normal["prefixItems"] = [self._node(item) for item in prefix]
            if rest is not None or not prefix:
                normal["items"] = rest is not False and self._node(rest)
        elif name == "object":
            normal.update(self._members(node))
        return normal

    def _members(self, node: Node) -> Node:
        required = _required(node)
        self._document.spend(len(required) // 10)
        others = [*node.get("patternProperties", {}).values()]
        if (additional := node.get("additionalProperties", "properties" not in node and not others)) is not False:
            others.append(additional)
        rest = _union([self._node(other) for other in others]) if others else False
        properties = {name: self._node(child) for name, child in node.get("properties", {}).items()}
        properties.update((name, {}) for name in required if name not in properties)
        members = {"properties": properties, "required": required, "additionalProperties": rest}
        if self._annotations and "patternProperties" in node:
            members.setdefault("propertyNames", {"pattern": "|".join(node["patternProperties"])})
        return members

    def _name(self, ref: str) -> str:
        if ref not in self._names:
            name = "Root" if ref == "#" else re.sub(r"\W", "_", ref.rpartition("/")[2][:100], flags=re.ASCII)
            while not name or name in self._taken:
                name = f"{name}_{len(self._names)}"
            self._names[ref] = name
            self._taken.add(name)
            self._queue.append(ref)
        return self._names[ref]


def _without_nulls(node: Node) -> Node:
    return {key: value for key, value in node.items() if value is not None or key in ("const", "default")}


def _union(variants: list[Node]) -> Node:
    return variants[0] if len(variants) == 1 else {"anyOf": variants}


def _required(node: Node) -> list[str]:
    required = node.get("required")
    return list(dict.fromkeys(name for name in required if isinstance(name, str))) if isinstance(required, list) else []


def _merge(first: Node, second: Node) -> Node:
    """Where two keywords can't be combined the later one stands, which admits more, never less."""
    merged = {**first, **second}
    shared = first.keys() & second.keys()
    for key in shared & _TIGHTER.keys():
        if all(type(node[key]) in (int, float) for node in (first, second)):
            merged[key] = _TIGHTER[key](first[key], second[key])
    if "required" in shared:
        merged["required"] = _required(first) + _required(second)
    if "properties" in shared:
        merged["properties"] = properties = dict(first["properties"])
        for name, child in second["properties"].items():
            properties[name] = {"allOf": [properties[name], child]} if name in properties else child
    for union in shared & {"anyOf", "oneOf"}:
        merged[union] = [{"allOf": [variant, {union: second[union]}]} for variant in first[union]]
    return merged
