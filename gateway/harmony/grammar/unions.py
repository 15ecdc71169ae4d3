"""Unions whose variants begin alike. llama.cpp follows each of them, so nested ones multiply until it hangs."""

from collections import defaultdict

from gateway.harmony.schema.keywords import Node as Schema
from gateway.harmony.schema.normal import DEFS

ANY_OF_TYPE: Schema = {"properties": {}, "required": [], "additionalProperties": {}, "items": {}}


def variants_of(union: Schema, definitions: dict[str, Schema]) -> list[Schema]:
    """Where alike variants hold more alike variants, any object or array stands for them and the check decides."""
    variants = _flattened(union, definitions)
    for kind in _alike_kinds(variants):
        alike = [variant for variant in variants if variant.get("type") == kind]
        if _hold_alike_variants(alike, definitions):
            return [
                *(variant for variant in variants if variant.get("type") not in ("object", "array")),
                *_loosened(variants),
            ]
    return list(union["anyOf"])


def _loosened(variants: list[Schema]) -> list[Schema]:
    kinds = {variant.get("type") for variant in variants}
    return [{**ANY_OF_TYPE, "type": kind} for kind in ("object", "array") if kind in kinds]


def _flattened(union: Schema, definitions: dict[str, Schema]) -> list[Schema]:
    variants, waiting, seen = [], [union], set()
    while waiting:
        node = waiting.pop()
        if "$ref" not in node:
            waiting += node.get("anyOf", ())
            variants += [] if "anyOf" in node else [node]
        elif node["$ref"] not in seen:
            seen.add(node["$ref"])
            waiting.append(definitions[node["$ref"].removeprefix(DEFS)])
    return variants


def _alike_kinds(variants: list[Schema]) -> list[str]:
    objects = [variant for variant in variants if variant.get("type") == "object"]
    arrays = [variant for variant in variants if variant.get("type") == "array"]
    has_any = {} in variants
    alike_objects = len(objects) + has_any > 1 and (has_any or not _differ_at_once(objects))
    return ["object"] * alike_objects + ["array"] * (len(arrays) + has_any > 1)


def _differ_at_once(objects: list[Schema]) -> bool:
    """By their first key, or by that key's value."""
    by_key = defaultdict(list)
    for each in objects:
        key = next(iter(each["properties"]), None)
        if key not in each["required"]:
            return False
        by_key[key].append(each["properties"][key].get("enum"))
    for enums in by_key.values():
        values = [repr(value) for enum in enums for value in enum or ()]
        if len(enums) > 1 and (not all(enums) or len(values) > len(set(values))):
            return False
    return True


def _hold_alike_variants(nodes: list[Schema], definitions: dict[str, Schema]) -> bool:
    waiting, seen = list(nodes), set()
    while waiting:
        node = waiting.pop()
        if "$ref" in node and node["$ref"] not in seen:
            seen.add(node["$ref"])
            waiting.append(definitions[node["$ref"].removeprefix(DEFS)])
        elif "anyOf" in node and _alike_kinds(_flattened(node, definitions)):
            return True
        waiting += [*node.get("anyOf", ()), *node.get("properties", {}).values(), *node.get("prefixItems", ())]
        waiting += filter(None, (node.get("items"), node.get("additionalProperties")))
    return False
