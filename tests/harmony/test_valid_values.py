"""No engine's grammar is tighter than the schema. xgrammar's matcher judges both forms, since it reads GBNF too."""

import math
import re

import jsonschema
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.conversation import JsonFormat
from gateway.harmony.grammar import gbnf, structural_tag
from gateway.harmony.grammar.turn import EntryPoint, TurnShape, describe
from harness.schemas import record
from harness.xgrammar_matcher import admits_text

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
FORMS = {"structural tag": lambda turn: structural_tag.emit(turn, markers_by_id=True), "GBNF": gbnf.emit}


def forms_that_admit(schema, value, indent=0):
    turn = describe(TurnShape(format=JsonFormat(msgspec.json.encode(schema)), entry=EntryPoint.ANSWER))
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    return [name for name, emit in FORMS.items() if admits_text(emit(turn), text)]


def string(**keywords):
    return STRING | keywords


def one_key(**keywords):
    return {"type": "object", "properties": {"a": {}}, **keywords}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (string(minLength=1), 'x\ny "z" \\'),
        (string(maxLength=3), "\t\U0001f99c\x01"),
        (string(pattern="^https://"), "https://example.com/?q=\u00e9"),
        (string(pattern=r"\.py$"), "src/main.py"),
        (string(pattern=r"\S"), " two words\n"),
        (string(pattern=r"^[\s\S]*$"), 'any\n"text"\x00\x1b'),
        (string(pattern="^"), "anything"),
        (string(pattern=r"^a\sb$"), "a\u00a0b"),
        (string(pattern=r"^(|a|b\.)-[a-z]{2,30}$"), "-abcdefghijklmnopqrstuvwxyz"),
        (string(format="date"), "2400-02-29"),
        (string(format="date-time"), "2016-12-31t23:59:60.0123456789z"),
        (string(format="email"), '"a b"@example.com'),
        (string(format="hostname"), "Example.COM"),
        (STRING, "It ends in <|end|><|start|>assistant<|channel|>."),
        (record(a={"type": "object", "properties": {}}), {"a": {"any": [1]}}),
        (one_key(**{"if": {"required": ["a"]}, "then": {"required": ["b"]}}), {"a": 1, "b": 2}),
        (one_key(dependentRequired={"a": ["b"]}), {"a": 1, "b": 2}),
        (one_key(minProperties=2), {"a": 1, "b": 2}),
        (one_key(unevaluatedProperties=INTEGER), {"a": 1, "b": 2}),
        (record(x=one_key()) | {"dependentSchemas": {"x": record(x={"required": ["b"]})}}, {"x": {"b": 2}}),
        ({"type": "array", "items": one_key(), "contains": {"required": ["b"]}}, [{"b": 2}]),
        ({"allOf": [{"items": one_key(required=["a"])}, {"items": {"properties": {"b": {}}}}]}, [{"a": 1, "b": 2}]),
        (INTEGER | {"maximum": 9223372036854776000, "minimum": -9223372036854776000}, 2**63),
        (INTEGER | {"minimum": 0.5}, 10**30),
        ({"type": "object", "properties": {"gone": False, "a": NULL}}, {"a": None}),
        ({"type": "array", "items": False}, []),
        ({"anyOf": [INTEGER | {"minimum": 2, "maximum": 1}, string(minLength=2, maxLength=1), False, NULL]}, None),
        ({"anyOf": [INTEGER | {"minimum": 1, "maximum": 2, "multipleOf": 5}, NULL]}, None),
        ({"type": "number", "minimum": 0, "maximum": 1}, 0.1234567),
        ({"type": "number", "minimum": 0, "maximum": 1}, 5e-07),
        ({"enum": [1.0, 1.5, 2**64, "a"]}, 1.0),
        ({"const": {"a": [1, 2.5]}}, {"a": [1, 2.5]}),
        ({"type": "array", "prefixItems": [STRING, INTEGER]}, ["a"]),
        ({"type": "array", "prefixItems": [STRING]}, ["a", 1]),
        ({"type": "array", "prefixItems": [STRING, INTEGER], "maxItems": 1.0}, ["a"]),
        (record(a={"minimum": 5}), {"a": "no number"}),
    ],
)
def test_a_valid_value_is_admitted(schema, value):
    jsonschema.validate(value, schema)
    assert forms_that_admit(schema, value) == [*FORMS]


def test_any_printable_character_may_stand_in_a_pattern_or_a_key():
    text = "".join(f"{chr(code)}a" for code in range(0x20, 0x7F) if chr(code) not in '"\\')
    classes = "".join(f"[\\x{ord(character):02x}b]" for character in text)
    assert forms_that_admit(record(**{text: string(pattern=f"^{classes}$")}), {text: text}) == [*FORMS]
    assert forms_that_admit(string(pattern=f"^{classes}$"), text[:-1] + "c") == []


@pytest.mark.parametrize("pattern", [r"^\p{L}+$", r"^[^\x00]+$", r"^[[:alpha:]\u00e9]+$", r"^(?<word>.)+$"])
def test_a_pattern_that_an_engine_would_refuse_is_left_to_the_check(pattern):
    assert forms_that_admit(string(pattern=pattern), "caf\u00e9") == [*FORMS]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (string(pattern=r"^[A-Z]{2}-\d{3}$"), "AB-12"),
        (string(format="uuid"), "1234"),
        (INTEGER | {"exclusiveMinimum": 0.5, "maximum": 2**63}, 0),
        (INTEGER, 1.5),
        ({"enum": ["a", 1]}, "b"),
        (one_key(), {"b": 1}),
        (one_key(required=["a"]), {}),
        ({"type": "object", "properties": {"gone": False, "a": NULL}}, {"gone": 1}),
        ({"type": "object", "properties": {}, "additionalProperties": False}, {"a": 1}),
        ({"type": "array", "prefixItems": [STRING, INTEGER]}, ["a", "b"]),
        ({"type": "array", "maxItems": 1}, [1, 2]),
    ],
)
def test_what_engines_can_hold_exactly_is_still_held(schema, value):
    assert forms_that_admit(schema, value) == []


# xgrammar writes DEL in a key or an enum as an escape, which is the same value.
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\x7f"), max_size=6) | st.sampled_from(
    ["a-1", "<|end|>", "title", "description", "a/b"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


def schema_for(value, rng, definitions):
    """A random schema that `value` fits, and that declares an object's keys in their order or not at all."""
    schema = {key: each for key, each in keywords_for(value, rng, definitions).items() if rng.random() < 0.7}
    match rng.randrange(12):
        case 0:
            return {"enum": ["other", value]}
        case 1:
            return {"anyOf": [rng.choice([False, NULL, record(other=STRING), {"type": "array"}]), schema]}
        case 2:
            return {"allOf": [schema, schema_for(value, rng, definitions)]}
        case 3:
            definitions[name := f"d{len(definitions)}"] = schema
            return {"$ref": f"#/$defs/{name}"}
        case 4:
            return {"if": True, "then": schema_for(value, rng, definitions), **schema}
    return schema


def keywords_for(value, rng, definitions):
    def around(size):
        return max(0, size - rng.randrange(2)), size + rng.choice([0, 1, 10**6])

    match value:
        case None | bool():
            return {"type": ["null", "boolean"]}
        case int() | float():
            gap = rng.choice([0, 1, 10**19])
            kind = rng.choice(["number", "integer"]) if isinstance(value, int) else "number"
            steps = {"multipleOf": math.gcd(value, 12)} if isinstance(value, int) and abs(value) < 2**53 else {}
            return {"type": kind, "minimum": min(value, value - gap), "maximum": max(value, value + gap), **steps}
        case str():
            literal = [re.sub(r"[][\\^$.*+?(){}|]", r"\\\g<0>", part) for part in (value, value[:2], value[-2:])]
            patterns = [
                f"^{literal[0]}$",
                f"^{literal[1]}",
                f"{literal[2]}$",
                literal[1],
                r"^[\s\S]*$",
                r"^(\w|\W){0,12}$",
            ]
            least, most = around(len(value))
            return string(minLength=least, maxLength=most, pattern=rng.choice(patterns))
        case list():
            prefix = [schema_for(item, rng, definitions) for item in value] + [STRING] * rng.randrange(not value, 2)
            least, most = around(len(value))
            return {"type": "array", "prefixItems": prefix, "minItems": least, "maxItems": most}
    properties = {name: schema_for(member, rng, definitions) for name, member in value.items()}
    least, most = around(len(value))
    keywords = {"type": "object", "minProperties": least, "maxProperties": most}
    # Keys that are required but not declared come first, so only the first ones are.
    return keywords | {"properties": properties, "required": list(value)[: rng.randrange(4)]}


@settings(max_examples=400)
@given(VALUES, st.randoms(use_true_random=True), st.sampled_from([-1, 0, 2]))
def test_any_valid_value_is_admitted(value, rng, indent):
    schema = schema_for(value, rng, definitions := {}) | {"$defs": definitions}
    jsonschema.Draft202012Validator(schema).validate(value)
    assert forms_that_admit(schema, value, indent) == [*FORMS], schema
