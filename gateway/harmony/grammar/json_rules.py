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
from gateway.harmony.grammar.numbers import NUMBER, integer, integer_range
from gateway.harmony.grammar.regex import FORMATS, from_regex, repeat
from gateway.harmony.grammar.unions import ANY_OF_TYPE, variants_of
from gateway.harmony.schema.keywords import Node as Schema
from gateway.harmony.schema.normal import DEFS, NEVER

_MUST_ESCAPE = chars("\x00\x1f", '"', "\\")
_SHORT_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t", "\b": "\\b", "\f": "\\f"}
_NO_UNICODE_ESCAPE_NEEDED = chars(" ~", *_SHORT_ESCAPES)
# A surrogate may be escaped only as half of a pair.
_UNICODE_ESCAPES = r"\\u([0-9a-ce-fA-CE-F]H{3}|[dD][0-7]H{2}|[dD][89abAB]H{2}\\u[dD][c-fC-F]H{2})"
_SPACE, _CHARACTER, _STRING, _VALUE = Rule("space"), Rule("character"), Rule("string"), Rule("value")
_NUMBER, _UNICODE_ESCAPE = Rule("number"), Rule("unicode-escape")
_COMMA = sequence(",", _SPACE)


class JsonRules:
    """Collects the rules of all the schemas in one grammar."""

    def __init__(self) -> None:
        self._counter = itertools.count()
        self._definitions: dict[str, Rule] = {}
        self._schemas: dict[str, Schema] = {}
        # A range of integers takes hundreds of nodes.
        self._integers: dict[tuple[int | None, int | None], Rule] = {}
        self.rules: dict[Rule, Node] = {
            _SPACE: optional(choice(" ", sequence("\n", Repeat(chars(" ", "\t"), 0, 24)))),
            _UNICODE_ESCAPE: from_regex(_UNICODE_ESCAPES.replace("H", "[0-9a-fA-F]"), whole=True),
            _CHARACTER: choice(all_but(_MUST_ESCAPE), sequence("\\", chars(*'"\\/bfnrt')), _UNICODE_ESCAPE),
            _STRING: sequence('"', Repeat(_CHARACTER), '"'),
            _NUMBER: NUMBER,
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
            case "number":
                return _NUMBER
            case "integer":
                if (bounds := integer_range(schema)) not in self._integers:
                    self._integers[bounds] = self._named(integer(*bounds))
                return self._integers[bounds]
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
            if child == NEVER and name not in required:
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
        rest = schema["items"]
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
            options: list[Node] = [plain] if plain.ranges else []
            options += [text for raw, text in _SHORT_ESCAPES.items() if node.holds(raw)]
            # Which character such an escape stands for is left to the check.
            return choice(*options) if node.is_within(_NO_UNICODE_ESCAPE_NEEDED) else choice(*options, _UNICODE_ESCAPE)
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
