"""The plain grammar nodes that llama.cpp gets for schemas and patterns, judged by other libraries."""

import itertools
import json
import random
import re

import jsonschema
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.conversation import JsonFormat, RegexFormat, Tool
from gateway.core.errors import InvalidSchema
from gateway.engines.demo.examples import example_value
from gateway.harmony.developer import Developer
from gateway.harmony.grammar import gbnf, structural_tag
from gateway.harmony.grammar.json_rules import JsonRules
from gateway.harmony.grammar.nodes import Chars, Choice, Inexpressible, Prose, Repeat, Rule, Sequence
from gateway.harmony.grammar.numbers import integer, integer_range
from gateway.harmony.grammar.regex import FORMATS, from_regex
from gateway.harmony.grammar.turn import TurnShape, describe
from gateway.harmony.markers import END
from gateway.harmony.schema.document import SchemaReader
from gateway.harmony.schema.keywords import TYPES
from gateway.harmony.schema.normal import for_grammar
from gateway.harmony.schema.typescript import parameters_type
from gateway.turn import validation
from harness.schemas import SCHEMAS, record
from harness.xgrammar_matcher import admits_text


def document(schema):
    return SchemaReader().answer(JsonFormat(msgspec.json.encode(schema)))


def grammar_of(schema):
    rules = JsonRules()
    return rules.add(for_grammar(document(schema))), rules.rules


def sample(node, rules, rng):
    match node:
        case Chars():
            return chr(rng.randint(*rng.choice(node.ranges)))
        case Sequence():
            return "".join(sample(part, rules, rng) for part in node.parts)
        case Choice():
            return sample(rng.choice(node.options), rules, rng)
        case Repeat():
            count = rng.randint(node.least, node.least + 1 if node.most is None else node.most)
            return "".join(sample(node.part, rules, rng) for _ in range(count))
        case Rule():
            return sample(rules[node], rules, rng)
    return node


def ends(node, rules, text, starts):
    """Where a match of `node` that begins at one of `starts` can end."""
    if not starts:
        return starts
    match node:
        case Chars():
            return {at + 1 for at in starts if at < len(text) and node.holds(text[at])}
        case Sequence():
            for part in node.parts:
                starts = ends(part, rules, text, starts)
            return starts
        case Choice():
            return set().union(*(ends(option, rules, text, starts) for option in node.options))
        case Repeat():
            found = set()
            for count in range((len(text) if node.most is None else node.most) + 1):
                found |= starts if count >= node.least else set()
                starts = ends(node.part, rules, text, starts)
            return found
        case Rule():
            return ends(rules[node], rules, text, starts)
    return {at + len(node) for at in starts if text.startswith(node, at)}


def admits(node, rules, text):
    return len(text) in ends(node, rules, text, {0})


@pytest.mark.parametrize("name", SCHEMAS)
def test_whatever_the_grammar_admits_is_valid(name):
    node, rules = grammar_of(SCHEMAS[name])
    rng = random.Random(1)
    for _ in range(60):
        jsonschema.validate(json.loads(sample(node, rules, rng)), SCHEMAS[name])


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_demos_example_is_valid_and_admitted_compact_and_indented(name):
    value = example_value(for_grammar(document(SCHEMAS[name])))
    jsonschema.validate(value, SCHEMAS[name])
    for style in ({}, {"indent": 2}, {"separators": ",:"}):
        assert admits(*grammar_of(SCHEMAS[name]), json.dumps(value, ensure_ascii=False, **style))


@given(st.lists(st.booleans(), min_size=4, max_size=4), st.lists(st.booleans(), min_size=4, max_size=4))
def test_any_set_of_optional_keys_is_admitted(required, present):
    schema = {"properties": {key: {} for key in "abcd"}, "required": list(itertools.compress("abcd", required))}
    value = dict.fromkeys(itertools.compress("abcd", present), 1)
    assert admits(*grammar_of(schema), json.dumps(value)) == (set(schema["required"]) <= set(value))


@given(st.integers(0, 3), st.none() | st.integers(3, 4), st.integers(0, 2), st.integers(0, 6))
def test_array_lengths_are_exact(least, most, prefix, length):
    schema = {"type": "array", "prefixItems": [{}] * prefix, "items": {}, "minItems": least, "maxItems": most}
    assert admits(*grammar_of(schema), json.dumps([1] * length)) == (least <= length <= (most or length))


@given(st.integers(-(10**6), 10**6), st.integers(2, 10**6), st.booleans(), st.integers(-(10**6), 10**6))
def test_integer_bounds_are_exact(low, width, exclusive, other):
    keys = ("exclusiveMinimum", "exclusiveMaximum") if exclusive else ("minimum", "maximum")
    for given_bounds in ({keys[0]: low}, {keys[1]: low + width}, {keys[0]: low, keys[1]: low + width}):
        node = integer(*integer_range(given_bounds))
        for value in {edge + step for edge in (low, low + width, other, 0, 10**25) for step in (-1, 0, 1)}:
            assert admits(node, {}, str(value)) == jsonschema.Draft202012Validator(given_bounds).is_valid(value)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": "^[a-z]+$", "maxLength": 3}, '"abc"', '"abcd"'),
        ({"type": "integer", "allOf": [{"minimum": 5}, {"minimum": 0}]}, "5", "4"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}], "format": "date"}, '"2026-02-28"', '"soon"'),
        ({"$ref": "#here", "$defs": {"a": {"$anchor": "here", "type": "null"}}}, "null", "1"),
    ],
)
def test_keywords_that_meet(schema, good, bad):
    assert admits(*grammar_of(schema), good) and not admits(*grammar_of(schema), bad)


def test_only_unions_that_multiply_are_loosened():
    def tree(member):
        variants = [member({"const": sign}, {"$ref": "#"}) for sign in "+-"]
        return grammar_of({"anyOf": [*variants, {"type": "null"}]})

    assert not admits(*tree(lambda sign, inner: record(sign=sign, inner=inner)), '{"other":1}')
    assert admits(*tree(lambda sign, inner: record(inner=inner, sign=sign)), '{"other":1}')


@pytest.mark.parametrize("pattern", [r"^\d{3}-[a-c]+$", r'^[^a]"\\.$', r"ab|c\t", r"^(?:x|yz){2,3}\w?$", r"^\n[\b]\W$"])
def test_patterns_hold_inside_json_strings(pattern):
    node, rules = grammar_of({"type": "string", "pattern": pattern})
    # Which character a `\\u` escape stands for is left to the check.
    rules[Rule("unicode-escape")] = "\0"
    rng = random.Random(2)
    for _ in range(100):
        if "\0" not in (text := sample(node, rules, rng)):
            assert re.search(pattern, json.loads(text), re.ASCII)


@pytest.mark.parametrize("name", FORMATS)
def test_formats_mostly_give_values_that_pass_the_check(name):
    schema = {"type": "string", "format": name}
    node, rules = grammar_of(schema)
    rng = random.Random(3)
    texts = [sample(node, rules, rng) for _ in range(200)]
    failed = [text for text in texts if validation.violation("", msgspec.json.encode(schema), text, True)]
    # The length of a month and the moment of a leap second are left to the check.
    assert [text for text in failed if not re.search(r"-02-29|-3[01]|:60", text)] == []


@pytest.mark.parametrize(
    "pattern",
    [
        r"(a*)*",
        r"(a)\1",
        r"(a{999}){999}",
        r"(?i)a",
        r"\p{L}",
        r"[^\d\D]",
        "*",
        r"\x00",
        r"^(\w+\s?){1,50}$",
        "(a|aa){1,99}",
    ],
)
def test_patterns_that_would_harm_llama_cpp_stay_out_of_grammars(pattern):
    with pytest.raises(Inexpressible):
        from_regex(pattern, whole=True)
    assert admits(*grammar_of({"type": "string", "pattern": pattern}), '"left to the check"')


@pytest.mark.parametrize(
    ("text", "expected"),
    [("f <|x <<|en <|endoftext|>", True), ("<|<|end|", True), ("a<<|end|>b", False), ("<|e<|channel|>", False)],
)
def test_on_llama_cpp_reasoning_may_hold_anything_but_its_own_end(text, expected):
    grammar = gbnf.emit(Prose(closed=True)).replace(f"<[{END}]>", "")
    assert admits_text(grammar, text) == expected


def test_users_text_stays_inside_gbnf_literals():
    hostile = '"\nroot ::= !<[200002]>* \\'
    tool = Tool("t", parameters=msgspec.json.encode(record(**{hostile: {"const": hostile}})), strict=True)
    text = gbnf.emit(describe(TurnShape((tool,), format=RegexFormat(re.escape(hostile)))))
    syntax = re.sub(r'<\[\d+\]>|"(?:[^"\\]|\\.)*"|\[[^]]*\]', "", text)
    assert re.fullmatch(r"(?:[a-z0-9-]+ ::=[a-z0-9 |{},-]*\n)+", syntax)
    assert "<[200002]>" not in re.sub(r'"(?:[^"\\]|\\.)*"', "", text)


APPLICATORS = "anyOf oneOf allOf properties patternProperties additionalProperties items prefixItems additionalItems"
OTHERS = "type $ref required enum const minimum maximum minItems maxItems maxLength pattern default title nullable a"
SCALARS = st.sampled_from(
    [None, True, False, 0, 2, -1, 1.5, 1e300, "", "a", "^a$", *TYPES, "#", "#/$defs/a", "#/$defs/b"]
)
KEYS = st.sampled_from(f"{APPLICATORS} {OTHERS}".split())
ODD = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4), max_leaves=12
)
SOUND = st.recursive(
    st.booleans()
    | st.fixed_dictionaries(
        {},
        optional={
            "type": st.sampled_from(TYPES),
            "$ref": st.sampled_from(["#", "#/$defs/a", "#/$defs/b"]),
            "maxItems": SCALARS,
            "enum": st.lists(SCALARS),
        },
    ),
    lambda inner: (
        st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf", "prefixItems", "items"]),
            st.lists(inner, max_size=2),
            max_size=2,
        )
        | st.fixed_dictionaries(
            {"properties": st.dictionaries(st.sampled_from("ab"), inner)},
            optional={"allOf": st.lists(inner, max_size=2), "required": ODD},
        )
    ),
    max_leaves=8,
)


@settings(max_examples=300)
@given(st.dictionaries(KEYS, ODD, max_size=3), *[SOUND] * 3)
def test_any_schema_is_shown_and_compiled_or_refused(odd, root, first, second):
    schema = {**odd, "$defs": {"a": first, "b": second}, "allOf": [root]}
    try:
        assert parameters_type(document(schema), "") != ""
        turn = describe(TurnShape(format=JsonFormat(msgspec.json.encode(schema))))
        example_value(for_grammar(document(schema)))
    except InvalidSchema as refusal:
        assert " at #" in refusal.message
    else:
        assert gbnf.emit(turn).startswith("root ::= ")
        # xgrammar raises for a grammar that it refuses.
        assert not admits_text(structural_tag.emit(turn, markers_by_id=False), "")


@settings(max_examples=300)
@given(st.dictionaries(KEYS, ODD, max_size=4), ODD, SOUND)
def test_any_schema_of_a_tool_that_is_not_strict_is_shown(odd, first, second):
    tool = Tool("t", parameters=msgspec.json.encode({**odd, "$defs": {"a": first, "b": second}}))
    assert "type t = (" in Developer("", (tool,)).text()
