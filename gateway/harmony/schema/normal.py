"""One normal form, so that the prompt and the grammars need not know JSON Schema's many ways to say a thing.

A normal node is `{}` for any value, or has exactly one of `$ref` (into the root's `$defs`), `anyOf`, `enum` and `type`
(one name). It may admit more than its source does: output is checked against the source.

The prompt shows what the author means, such as that a node with `properties` is an object. A grammar must admit
whatever is valid, but for undeclared keys in an object that declares some.
"""

import itertools
import re
from typing import Any
from urllib.parse import unquote

import msgspec

from gateway.harmony.schema.document import Document
from gateway.harmony.schema.keywords import TYPES, Node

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
NEVER: Node = {"enum": []}
# With these, a schema may demand a key that `properties` does not declare.
_DEMAND_KEYS = {
    *("then", "else", "not", "contains", "dependentRequired", "dependentSchemas", "dependencies"),
    *("minProperties", "patternProperties", "unevaluatedProperties"),
}


def for_prompt(document: Document) -> Node:
    return _Normaliser(document, for_prompt=True).run(document.root)


def for_grammar(document: Document, *, is_object: bool = False) -> Node:
    """With `is_object`, a root that names no type is an object, as a tool's arguments are."""
    root = document.root
    if is_object and root.get("type") is None:
        root = {"allOf": [{"type": "object"}, root]}
    return _Normaliser(document, for_prompt=False).run(root)


class _Normaliser:
    """Brings one schema to the normal form."""

    def __init__(self, document: Document, *, for_prompt: bool) -> None:
        self._document = document
        self._for_prompt = for_prompt
        self._annotations = _ANNOTATIONS if for_prompt else ()
        self._may_demand_keys = not _DEMAND_KEYS.isdisjoint(document.keywords)
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()
        self._queue: list[str] = []
        self._inlining: list[str] = []

    def run(self, source: Node) -> Node:
        try:
            root = self._node(source)
            definitions = {self._names[ref]: self._node(self._document.targets[ref]) for ref in self._queue}
        except RecursionError:
            self._document.fail("#", "its allOf and $ref combinations nest too deeply")
        return {**root, "$defs": definitions} if definitions else root

    def _node(self, source: Node | bool | None) -> Node:
        self._document.spend(1)
        if not isinstance(source, dict):
            return NEVER if source is False else {}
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
        implied = [_IMPLIES[key] for key in node if key in _IMPLIES]
        if implied and not self._for_prompt:
            implied += [name for name in TYPES if name != "integer"]
        declared = node.get("type") or implied
        types = [declared] if isinstance(declared, str) else list(dict.fromkeys(declared))
        if "const" in node or "enum" in node:
            values = [node["const"]] if "const" in node else node["enum"] or []
            self._document.spend(len(values) // 10)
            if not self._for_prompt:
                return self._one_of(values)
            # People leave null out of the list of a nullable enum; the prompt shows what they mean.
            return {"enum": values, **({"nullable": True} if "null" in types else {})}
        return _union([self._typed(node, name) for name in types]) if types else {}

    def _one_of(self, values: list[Any]) -> Node:
        """An object or array is spelled out as a schema, so that the model may put white space into it."""
        scalars = [value for value in values if not isinstance(value, dict | list)]
        variants = [self._node(_only(value)) for value in values if isinstance(value, dict | list)]
        return _union([{"enum": scalars}, *variants] if scalars or not variants else variants)

    def _merged(self, parts: list[Any]) -> Node:
        """The normal form of all `parts` at once."""
        depth = len(self._inlining)
        merged: Node = {}
        while parts:
            self._document.spend(1)
            part = parts.pop(0)
            if part is False:
                merged = NEVER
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
            if prefix:
                normal["prefixItems"] = [self._node(item) for item in prefix]
            if rest is not None or not prefix or not self._for_prompt:
                normal["items"] = rest is not False and self._node(rest)
        elif name == "object":
            normal.update(self._members(node))
        return normal

    def _members(self, node: Node) -> Node:
        required = _required(node)
        self._document.spend(len(required) // 10)
        others = [*node.get("patternProperties", {}).values()]
        if self._for_prompt:
            is_open = "properties" not in node and not others
        else:
            is_open = not node.get("properties") or self._may_demand_keys
        if (additional := node.get("additionalProperties", is_open)) is not False:
            others.append(additional)
        rest = _union([self._node(other) for other in others]) if others else False
        properties = {name: self._node(child) for name, child in node.get("properties", {}).items()}
        properties.update((name, {}) for name in required if name not in properties)
        members = {"properties": properties, "required": required, "additionalProperties": rest}
        if self._for_prompt and "patternProperties" in node:
            members.setdefault("propertyNames", {"pattern": "|".join(node["patternProperties"])})
        return members

    def _name(self, ref: str) -> str:
        if ref not in self._names:
            name = "Root" if ref == "#" else re.sub(r"\W", "_", unquote(ref.rpartition("/")[2])[:100], flags=re.ASCII)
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


def _only(value: Node | list[Any]) -> Node:
    if isinstance(value, list):
        items = [{"const": item} for item in value]
        return {"type": "array", "prefixItems": items, "items": False, "minItems": len(items)}
    properties = {name: {"const": member} for name, member in value.items()}
    return {"type": "object", "properties": properties, "required": list(value), "additionalProperties": False}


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
    for key in shared & {"properties", "patternProperties"}:
        merged[key] = members = dict(first[key])
        for name, child in second[key].items():
            members[name] = {"allOf": [members[name], child]} if name in members else child
    if "prefixItems" in shared:
        pairs = itertools.zip_longest(first["prefixItems"], second["prefixItems"], fillvalue=True)
        merged["prefixItems"] = [{"allOf": list(pair)} for pair in pairs]
    for key in shared & {"items", "additionalProperties"}:
        # Each may declare keys that the other demands.
        if isinstance(first[key], dict) and isinstance(second[key], dict):
            merged[key] = {"allOf": [first[key], second[key]]}
    for union in shared & {"anyOf", "oneOf"}:
        merged[union] = [{"allOf": [variant, {union: second[union]}]} for variant in first[union]]
    return merged
