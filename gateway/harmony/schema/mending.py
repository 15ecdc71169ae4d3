"""The likely meaning of a flawed schema, for a tool that is not strict and so need only be shown to the model."""

import re
from typing import Any

from gateway.harmony.schema.keywords import LISTS, MAPS, TYPES, WITH_SUBSCHEMAS, Node

# What programming languages and other schema formats call the types.
_ALIASES = {
    "object": "dict dictionary map hashmap mapping record",
    "array": "list arraylist tuple set sequence",
    "string": "str text char date datetime uuid",
    "number": "float double decimal",
    "integer": "int uint long short bigint",
    "boolean": "bool",
    "null": "none nonetype nil",
}
_TYPE_BY_NAME = {alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases.split())}


def mend(node: Node) -> None:
    """Changes one node in place, so that its type is known and its subschemas have the right form."""
    if "type" in node and node["type"] not in TYPES:
        names = [_type_named(name) for name in _as_list(node.pop("type"))]
        if names and all(names):
            node["type"] = names
    if not isinstance(node.get("enum", []), list):
        del node["enum"]
    node.pop("$dynamicRef", None)
    node.pop("$recursiveRef", None)
    for keyword in WITH_SUBSCHEMAS.intersection(node):
        value = node[keyword]
        if value is None:
            del node[keyword]
        elif keyword in MAPS:
            node[keyword] = _by_name(keyword, value)
        elif keyword in LISTS or (keyword == "items" and isinstance(value, list)):
            node[keyword] = [_schema(member) for member in _as_list(value)]
        else:
            node[keyword] = _schema(value)


def _by_name(keyword: str, members: Any) -> Node:
    if not isinstance(members, dict):
        return {name: {} for name in _as_list(members) if isinstance(name, str)}
    return {
        name: member if keyword == "dependencies" and isinstance(member, list) else _schema(member)
        for name, member in members.items()
        # The object's own list of required keys often slips in among its properties.
        if not (name == "required" and isinstance(member, list))
    }


def _schema(value: Any) -> Node | bool:
    if isinstance(value, dict | bool):
        return value
    if isinstance(value, str):
        return {"type": value} if value.isidentifier() else {"description": value}
    return {}


def _type_named(name: Any) -> str | None:
    """The first word counts, as in `List[str]`, `int64` or `string, optional`."""
    word = re.match(r"[a-z]+", str(name).lower())
    return _TYPE_BY_NAME.get(word[0]) if word else None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
