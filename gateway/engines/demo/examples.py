"""Made-up values that fit a schema in normal form, a pattern or a grammar."""

import contextlib
import math
import re
from typing import Any

import msgspec

from gateway.harmony.grammar.nodes import Chars, Choice, Inexpressible, Node, Repeat, Sequence
from gateway.harmony.grammar.regex import FORMATS, MOST_REPEATS, from_regex
from gateway.harmony.schema.keywords import Node as Schema
from gateway.harmony.schema.normal import DEFS

_MOST_VALUES = 2000
# A string, a class of characters, a rule with its least count, or the bar between alternatives.
_GBNF_TERM = re.compile(r'"([^"]*)"|(\[[^\]]*\])|(\w+)(?:\{(\d+),\d*\})?|(\|)')
_BY_FORMAT = {
    "email": "demo@example.com",
    "uri": "https://example.com/",
    "hostname": "example.com",
    "ipv6": "::1",
    "duration": "P1D",
}


class NoExample(Exception):
    """The demo can't make up a value that fits the schema."""


def example_value(schema: Schema) -> Any:
    try:
        return _Examples(schema.get("$defs", {})).value(schema, ())
    except (NoExample, RecursionError):
        return {}


def example_text(pattern: str) -> str:
    with contextlib.suppress(Inexpressible):
        return _shortest(from_regex(pattern, whole=True))
    return "demo"


def example_sentence(gbnf: str) -> str:
    """Reads only the GBNF that the gateway writes for a custom tool, which is never recursive."""
    rules = dict(line.split(" ::= ", 1) for line in gbnf.splitlines())

    def expand(rule: str) -> str:
        text = ""
        for literal, characters, name, least, bar in _GBNF_TERM.findall(rules[rule]):
            if bar:
                break
            if name:
                text += "" if least == "0" else expand(name) * int(least or 1)
            elif characters:
                text += example_text(re.sub(r"\\U\w{8}", lambda found: _unescaped(found[0]), characters))
            else:
                text += _unescaped(literal)
        return text

    return expand("root")


def _unescaped(text: str) -> str:
    return text.encode().decode("unicode_escape")


class _Examples:
    def __init__(self, definitions: dict[str, Schema]) -> None:
        self._definitions = definitions
        self._values = 0

    def value(self, schema: Schema, open_refs: tuple[str, ...]) -> Any:
        self._values += 1
        # A structural tag keeps there what it does not enforce.
        schema = schema | msgspec.json.decode(schema.get("$comment", "{}"))
        if self._values > _MOST_VALUES or schema.get("$ref") in open_refs or schema.get("enum") == []:
            raise NoExample
        if ref := schema.get("$ref"):
            return self.value(self._definitions[ref.removeprefix(DEFS)], (*open_refs, ref))
        if "anyOf" in schema:
            for variant in schema["anyOf"]:
                with contextlib.suppress(NoExample):
                    return self.value(variant, open_refs)
            raise NoExample
        if "enum" in schema:
            return schema["enum"][0]
        match schema.get("type"):
            case "object":
                return {name: self.value(schema["properties"][name], open_refs) for name in schema["required"]}
            case "array":
                return self._array(schema, open_refs)
            case "number" | "integer":
                return _number(schema)
            case "boolean":
                return False
            case "null":
                return None
        return _string(schema)

    def _array(self, schema: Schema, open_refs: tuple[str, ...]) -> list[Any]:
        items = [self.value(item, open_refs) for item in schema.get("prefixItems", ())]
        rest, least = schema.get("items", False), schema.get("minItems", 0)
        with contextlib.suppress(NoExample):
            while rest is not False and len(items) < min(max(least, 1), schema.get("maxItems", math.inf)):
                items.append(self.value(rest, open_refs))
        return items


def _number(schema: Schema) -> float:
    low = max(schema.get(key, -math.inf) for key in ("minimum", "exclusiveMinimum"))
    high = min(schema.get(key, math.inf) for key in ("maximum", "exclusiveMaximum"))
    step = schema.get("multipleOf") or 1
    with contextlib.suppress(OverflowError):
        near = math.floor(min(max(step, low), high) / step)
        for value in (near * step, (near + 1) * step, (near - 1) * step):
            if low <= value <= high and value not in (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")):
                return float(value) if isinstance(value, float) else int(value)
        return float(low + high) / 2
    return 0


def _string(schema: Schema) -> str:
    if pattern := schema.get("pattern") or FORMATS.get(schema.get("format", "")):
        return example_text(pattern)
    text = _BY_FORMAT.get(schema.get("format", ""), "demo").ljust(
        min(int(schema.get("minLength", 0)), MOST_REPEATS), "o"
    )
    return text[: int(schema.get("maxLength", len(text)))]


def _shortest(node: Node) -> str:
    match node:
        case Chars():
            return next((plain for plain in "a1A" if node.holds(plain)), chr(node.ranges[-1][0]))
        case Sequence():
            return "".join(map(_shortest, node.parts))
        case Choice():
            return _shortest(node.options[0])
        case Repeat():
            return _shortest(node.part) * node.least
    return str(node)
