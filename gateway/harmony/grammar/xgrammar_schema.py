"""A schema in normal form, less whatever xgrammar would refuse or would read more tightly than JSON Schema does.

xgrammar admits no escape in a string that has a length or a pattern, matches a pattern against the whole string, gives
a bounded number six decimals, demands every item of a tuple, and refuses a whole grammar for one bound that it can't
hold. What is left out here is left to the output check.
"""

import contextlib
import math
from typing import Any

import msgspec

from gateway.harmony.grammar.nodes import Chars, Choice, Inexpressible, Node, Repeat, Sequence, chars
from gateway.harmony.grammar.numbers import integer_range, is_exact
from gateway.harmony.grammar.regex import FORMATS, MOST_REPEATS, from_regex
from gateway.harmony.schema.keywords import Node as Schema
from gateway.harmony.schema.normal import DEFS, NEVER

_LARGEST_STEP = 100
_LONGEST_TUPLE = 16
# Each copy of a class of letters takes 4 ms to compile, since most tokens are words.
_MOST_COUNTED_LETTERS = 8
_NEVER_ESCAPED = chars(" !", "#[", "]~")


def loosen(schema: Schema) -> Schema:
    definitions: dict[str, Schema] = {}
    for name, definition in schema.get("$defs", {}).items():
        definitions[name] = _value(definition, definitions)
    root = _value(schema, definitions)
    return {**root, "$defs": definitions} if definitions else root


def _value(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    if "anyOf" in schema:
        variants = [_value(variant, definitions) for variant in schema["anyOf"] if variant != NEVER]
        return {"anyOf": variants} if variants else {}
    if "enum" in schema:
        return _enum(schema["enum"])
    match schema.get("type"):
        case "object":
            return _object(schema, definitions)
        case "array":
            return _array(schema, definitions)
        case "string":
            return _with_comment(_string(schema), schema)
        case "integer":
            return _with_comment(_integer(schema), schema)
        case None:
            return {}
    return _with_comment({"type": schema["type"]}, schema)


def _with_comment(loose: Schema, exact: Schema) -> Schema:
    """xgrammar skips a comment. It shows what was left out, and the demo engine makes its examples fit that."""
    left_out = {key: value for key, value in exact.items() if key not in loose and key != "$defs"}
    return {**loose, "$comment": msgspec.json.encode(left_out).decode()} if left_out else loose


def _enum(values: list[Any]) -> Schema:
    """xgrammar prints a fraction or a large number in its own way, which is not how the prompt shows it."""
    kept = [value for value in values if not isinstance(value, int | float) or is_exact(value)]
    if len(kept) == len(values):
        return {"enum": values} if values else {}
    number = _with_comment({"type": "number"}, {"enum": values[:1]})
    return {"anyOf": [{"enum": kept}, number]} if kept else number


def _object(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    required, others = set(schema["required"]), schema["additionalProperties"]
    loose = {
        "type": "object",
        "properties": {
            name: _value(child, definitions)
            for name, child in schema["properties"].items()
            if child != NEVER or name in required
        },
        "required": schema["required"],
        "additionalProperties": others not in (False, NEVER) and _value(others, definitions),
    }
    is_map = not schema["properties"] and loose["additionalProperties"] is not False
    return loose | _counts(schema, "minProperties", "maxProperties") if is_map else loose


def _array(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    counts = _counts(schema, "minItems", "maxItems")
    prefix = schema.get("prefixItems", [])[: counts.get("maxItems")]
    if len(prefix) > _LONGEST_TUPLE:
        return {"type": "array", "items": {}, **counts}
    items = [_value(item, definitions) for item in prefix]
    rest = schema["items"] not in (False, NEVER) and _value(schema["items"], definitions)
    lengths = range(counts.get("minItems", 0), len(items))
    if lengths:
        # Each shorter tuple is a variant of its own, and nested ones must not multiply.
        items = [_defined(item, definitions) for item in items]
    variants = [_tuple(items[:length], False) for length in lengths]
    variants.append(_tuple(items, rest) | (counts if rest is not False else {}))
    return {"anyOf": variants[::-1]} if lengths else variants[0]


def _tuple(items: list[Schema], rest: Schema | bool) -> Schema:
    return {"type": "array", **({"prefixItems": items} if items else {}), "items": rest}


def _defined(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    # No name in the normal form has a hyphen.
    definitions[name := f"item-{len(definitions)}"] = schema
    return {"$ref": DEFS + name}


def _counts(schema: Schema, lower: str, upper: str) -> dict[str, int]:
    counts = {key: int(schema[key]) for key in (lower, upper) if 0 <= schema.get(key, -1) <= MOST_REPEATS}
    return counts if counts.get(lower, 0) <= counts.get(upper, math.inf) else {}


def _integer(schema: Schema) -> Schema:
    low, high = integer_range(schema)
    if (low is None or high is None) and (low or high or 0) < 0:
        # xgrammar 0.2.1 misreads a negative bound that stands alone.
        low = high = None
    step = schema.get("multipleOf", 0)
    has_multiple = low is None or high is None or high - low >= step
    step = step if has_multiple and step in range(1, _LARGEST_STEP + 1) else None
    keywords = {"type": "integer", "minimum": low, "maximum": high, "multipleOf": step}
    return {key: value for key, value in keywords.items() if value is not None}


def _string(schema: Schema) -> Schema:
    """xgrammar's own formats are not used: several are narrower than the check's."""
    with contextlib.suppress(Inexpressible):
        if "pattern" in schema:
            return {"type": "string", "pattern": _pattern(from_regex(schema["pattern"], whole=False))}
    if schema.get("format") in FORMATS:
        return {"type": "string", "pattern": _pattern(from_regex(FORMATS[schema["format"]], whole=True))}
    return {"type": "string"}


def _pattern(node: Node) -> str:
    """Raises Inexpressible unless JSON writes every match as it is."""
    match node:
        case Chars() if node.is_within(_NEVER_ESCAPED):
            spans = (_character(low) + (f"-{_character(high)}" if high > low else "") for low, high in node.ranges)
            return f"[{''.join(spans)}]"
        case Sequence():
            return "".join(map(_pattern, node.parts))
        case Choice() if "" in node.options:
            others = tuple(option for option in node.options if option != "")
            return _pattern(Repeat(Choice(others), 0, 1)) if others else ""
        case Choice():
            return f"({'|'.join(map(_pattern, node.options))})"
        case Repeat(part, least, most):
            if max(least, most or 0) > _MOST_COUNTED_LETTERS and _holds_letters(part):
                least, most = min(least, 1), None
            return f"({_pattern(part)}){{{least},{most or ''}}}"
    raise Inexpressible("a character that JSON may escape")


def _holds_letters(node: Node) -> bool:
    match node:
        case Sequence(members) | Choice(members):
            return any(map(_holds_letters, members))
        case Repeat():
            return _holds_letters(node.part)
    return isinstance(node, Chars) and node.holds("s") and node.holds("t")


def _character(code: int) -> str:
    return "\\" + chr(code) if chr(code) in "[]^-" else chr(code)
