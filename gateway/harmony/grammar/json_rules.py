"""A schema in normal form as grammar nodes, for an engine that is not given the schema itself.

llama-server can convert schemas, but that takes one of its slots, pastes `pattern` into the grammar unescaped, and
turns common patterns such as `\\d` into a grammar that it then ignores.
"""

import contextlib
import itertools
from typing import Any

import msgspec

from gateway.harmony.grammar.nodes import (
    Chars,
    Choice,
    Inexpressible,
    Node,
    Repeat,
    Rule,
    Sequence,
    all_but,
    chars,
    choice,
    optional,
    sequence,
)
from gateway.harmony.grammar.numbers import number
from gateway.harmony.grammar.regex import from_regex, repeat
from gateway.harmony.grammar.unions import ANY_OF_TYPE, variants_of
from gateway.harmony.schema.document import Node as Schema
from gateway.harmony.schema.normal import DEFS

_DATE = (
    r"(0\d\d[1-9]|[1-9]\d{3})-((0[13578]|1[02])-(0[1-9]|[12]\d|3[01])|(0[469]|11)-(0[1-9]|[12]\d|30)|02-(0[1-9]|1\d|2[0-8]))"
    r"|(\d\d(0[48]|[2468][048]|[13579][26])|2000)-02-29"
)
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"({_DATE})T{_TIME}",
    "uuid": r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "email": r"[\w%+'-]+(\.[\w%+'-]+)*@[a-zA-Z0-9]+([.-][a-zA-Z0-9]+)*\.[a-zA-Z]{2,24}",
}

_MUST_ESCAPE = chars("\x00\x1f", '"', "\\")
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_SPACE, _CHARACTER, _STRING, _VALUE = Rule("space"), Rule("character"), Rule("string"), Rule("value")
_ESCAPE, _TEXT, _AFTER_ANGLE, _AFTER_BAR = Rule("escape"), Rule("text"), Rule("text-lt"), Rule("text-bar")
_COMMA = sequence(",", _SPACE)


class JsonRules:
    """Collects the rules of all the schemas in one grammar."""

    def __init__(self) -> None:
        self._counter = itertools.count()
        self._definitions: dict[str, Rule] = {}
        self._schemas: dict[str, Schema] = {}
        # A range of numbers takes hundreds of nodes.
        self._numbers: dict[tuple[Any, ...], Rule] = {}
        # A surrogate may be escaped only as half of a pair.
        escape = r'\\(["\\/bfnrt]|u([0-9a-ce-fA-CE-F]H{3}|[dD][0-7]H{2}|[dD][89abAB]H{2}\\u[dD][c-fC-F]H{2}))'
        self.rules: dict[Rule, Node] = {
            _SPACE: optional(choice(" ", sequence("\n", Repeat(chars(" ", "\t"), 0, 24)))),
            _ESCAPE: from_regex(escape.replace("H", "[0-9a-fA-F]"), whole=True),
            _CHARACTER: choice(all_but(_MUST_ESCAPE), _ESCAPE),
            # Special tokens match by their text, so the rest of a string must not hold `<|` and a small letter.
            _TEXT: _text_without(chars()),
            _AFTER_ANGLE: choice(_text_without(chars("|")), sequence("|", _AFTER_BAR)),
            _AFTER_BAR: _text_without(chars("az")),
            _STRING: sequence('"', _TEXT),
        }
        kinds = ("object", "array", "string", "number", "boolean", "null")
        self.rules[_VALUE] = choice(*(self._value({**ANY_OF_TYPE, "type": kind}) for kind in kinds))

    def add(self, schema: Schema) -> Node:
        definitions = self._schemas = schema.get("$defs", {})
        self._definitions = {DEFS + name: self._new_rule() for name in definitions}
        for name, definition in definitions.items():
            self.rules[self._definitions[DEFS + name]] = self._value(definition)
        return self._value(schema)

    def _new_rule(self) -> Rule:
        return Rule(f"json{next(self._counter)}")

    def _named(self, node: Node) -> Rule:
        """For a node that is used twice, or would nest deeply."""
        rule = self._new_rule()
        self.rules[rule] = node
        return rule

    def _value(self, schema: Schema) -> Node:
        if "$ref" in schema:
            return self._definitions[schema["$ref"]]
        if "anyOf" in schema:
            return self._named(choice(*map(self._value, variants_of(schema, self._schemas))))
        if schema.get("enum"):
            return choice(*map(_literal, schema["enum"]))
        match schema.get("type"):
            case "object":
                return self._named(sequence("{", _SPACE, self._members(schema), "}"))
            case "array":
                return self._named(sequence("[", _SPACE, self._items(schema), "]"))
            case "string":
                return _string(schema)
            case "number" | "integer":
                bounds = tuple(map(schema.get, ("type", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")))
                if bounds not in self._numbers:
                    self._numbers[bounds] = self._named(number(schema))
                return self._numbers[bounds]
            case "boolean":
                return choice("true", "false")
            case "null":
                return "null"
        return _VALUE

    def _members(self, schema: Schema) -> Node:
        """Properties come in the schema's order, as the prompt shows them."""
        required = set(schema["required"])
        # Built from the end: `first` is the rest if nothing was written yet, `later` if a comma is due.
        first: Node | None = None
        later: Node = ""
        if (others := schema["additionalProperties"]) is not False:
            member = self._named(sequence(_STRING, ":", _SPACE, self._value(others)))
            later = Repeat(sequence(_COMMA, member))
            first = sequence(member, later)
        for name, child in reversed(schema["properties"].items()):
            if child.get("enum") == [] and name not in required:
                continue
            member = self._named(sequence(_literal(name), ":", _SPACE, self._value(child)))
            leading = sequence(member, later)
            first = self._named(leading if name in required or first is None else choice(leading, first))
            later = self._named(
                sequence(sequence(_COMMA, member) if name in required else optional(_COMMA, member), later)
            )
        if first is None:
            return ""
        return sequence(first, _SPACE) if required or schema.get("minProperties") else optional(first, _SPACE)

    def _items(self, schema: Schema) -> Node:
        least, most = _bounds(schema, "minItems", "maxItems")
        prefix = [self._value(item) for item in schema.get("prefixItems", ())][:most]
        rest = schema.get("items", False)
        item = self._named(self._value(rest)) if rest is not False and most != 0 else None
        prefix = prefix or ([item] if item else [])
        if not prefix:
            return ""
        tail: Node = ""
        if item:
            tail = repeat(sequence(_COMMA, item), max(0, least - len(prefix)), most and most - len(prefix))
        for at in reversed(range(len(prefix))):
            present = sequence(_COMMA if at else "", prefix[at], tail, "" if at else _SPACE)
            tail = self._named(present if at < least else optional(present))
        return tail


def _text_without(first: Chars) -> Node:
    plain = all_but(Chars((*_MUST_ESCAPE.ranges, *chars("<").ranges, *first.ranges)))
    return choice('"', sequence(choice(plain, _ESCAPE), _TEXT), sequence("<", _AFTER_ANGLE))


def _string(schema: Schema) -> Node:
    least, most = _bounds(schema, "minLength", "maxLength")
    with contextlib.suppress(Inexpressible):
        if "pattern" in schema:
            node = from_regex(schema["pattern"], whole=False)
            # With any other pattern, lengths are left to the check.
            if isinstance(node, Repeat) and isinstance(node.part, Chars):
                limits = [limit for limit in (most, node.most) if limit is not None]
                node = repeat(node.part, max(least, node.least), min(limits, default=None))
            return sequence('"', _escaped(node), '"')
    if schema.get("format") in FORMATS:
        return sequence('"', from_regex(FORMATS[schema["format"]], whole=True), '"')
    return sequence('"', repeat(_CHARACTER, least, most), '"') if least or most is not None else _STRING


def _escaped(node: Node) -> Node:
    """The same texts, as they are written inside a JSON string."""
    match node:
        case Chars():
            plain = all_but(Chars(all_but(node).ranges + _MUST_ESCAPE.ranges))
            escapes = [text for raw, text in _ESCAPES.items() if node.holds(raw)]
            options: list[Node] = [plain, *escapes] if plain.ranges else [*escapes]
            return choice(*options) if options else f"\\u{node.ranges[0][0]:04x}"
        case Sequence():
            return Sequence(tuple(map(_escaped, node.parts)))
        case Choice():
            return Choice(tuple(map(_escaped, node.options)))
        case Repeat():
            return Repeat(_escaped(node.part), node.least, node.most)
    return node


def _bounds(schema: Schema, lower: str, upper: str) -> tuple[int, int | None]:
    return max(0, int(schema.get(lower, 0))), max(0, int(schema[upper])) if upper in schema else None


def _literal(value: Any) -> str:
    return msgspec.json.encode(value).decode()
