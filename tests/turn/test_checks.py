import asyncio
import json

import msgspec
import pytest

from gateway.core import bounds
from gateway.core.conversation import RawInput, Tool
from gateway.core.errors import InvalidSchema
from gateway.turn import lark_validation
from gateway.turn.checks import Checker
from harness.schemas import PATCH_GRAMMAR, record

STRING, NULL = {"type": "string"}, {"type": "null"}
DRAFTS = [f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 6, 7)]
DRAFTS += [f"https://json-schema.org/draft/{date}/schema" for date in ("2019-09", "2020-12")]


def passes(tool, *texts):
    async def run():
        checker = Checker()
        check = await checker.check_for_calls(tool, "")
        return [await checker.violation(check, text) is None for text in texts]

    return asyncio.run(run())


def strict(schema):
    return Tool("t", parameters=msgspec.json.encode(schema), strict=True)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"prefixItems": [STRING], "default": {"items": []}}, ["a"], [1]),
        (record(new={"prefixItems": [NULL]}, old={"items": [NULL]}), {"new": [], "old": []}, {"new": [1], "old": []}),
        ({"items": [STRING], "additionalItems": {"$ref": "#/items/0"}}, ["a", "b"], ["a", 1]),
        ({"$ref": "#here", "definitions": {"a": {"$id": "#here", **NULL}}}, None, 1),
        ({"$schema": DRAFTS[0], "$ref": "#here", "definitions": {"a": {"id": "#here", **NULL}}}, None, 1),
        ({"type": "array", "items": {"id": "Inner", "$ref": "#"}}, [[]], [1]),
        ({"$id": "T0", "type": "array", "items": {"$ref": "T0"}}, [[]], [1]),
        ({"$ref": "#/parts/a%20b", "parts": {"a b": {"items": [NULL]}}}, [None], [1]),
        (
            {
                "$id": "https://example.com/root",
                "$ref": "inner",
                "$defs": {"x": STRING, "a": {"$id": "inner", "$ref": "#/$defs/x", "$defs": {"x": NULL}}},
            },
            None,
            "a",
        ),
        ({"minimum": 0, "exclusiveMinimum": True, "maximum": 1, "exclusiveMaximum": False}, 1, 0),
        ({"$schema": DRAFTS[2], "items": {"$ref": "#/$defs/a", "maxLength": 0}, "$defs": {"a": STRING}}, ["a"], [1]),
        ({"$schema": DRAFTS[2], "dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        *(({"$schema": draft, "format": "date"}, "2026-02-28", "2026-02-30") for draft in DRAFTS),
        *(({"$schema": draft, "format": "uuid"}, "0" * 8 + "-0000" * 4 + "0" * 8, "soon") for draft in DRAFTS),
    ],
)
def test_schemas_of_every_draft_are_checked(schema, good, bad):
    assert passes(strict(schema), json.dumps(good), json.dumps(bad)) == [True, False]


def test_a_lark_tool_is_checked_and_an_invalid_grammar_is_refused():
    assert passes(Tool("t", raw=RawInput("lark", 'start: "yes" | "no"')), "yes", "garbage") == [True, False]
    with pytest.raises(InvalidSchema, match=r"Lark grammar for tool 't'.*missing"):
        passes(Tool("t", raw=RawInput("lark", "start: missing")))


def test_only_a_checks_own_work_counts_toward_its_limit(monkeypatch):
    """Starting its process takes longer than this, and so does waiting for a core on a busy machine."""
    monkeypatch.setattr(bounds, "CHECK_SECONDS", 0.05)
    assert passes(Tool("t", raw=RawInput("regex", "a+")), "aa", "b") == [True, False]
    with pytest.raises(InvalidSchema, match="to compile"):
        passes(Tool("t", raw=RawInput("lark", "start: " + '"a"? ' * 20)))


PATCH = "*** Begin Patch\n*** Add File: a\n+\n+x\r\n*** Update File: b\n@@ f\n-x\n \n*** End Patch"
SUMS = 'start: sum\n?sum: sum "+" NUMBER | "(" sum ")" | NUMBER\n%import common.NUMBER\n%ignore " "'


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        (PATCH_GRAMMAR, PATCH, PATCH.replace("-x", "x")),
        (SUMS, "(1 + 2) + 3.5", "(1 + 2"),
        ('start: /.+/ "!" /.+/', "a!b!", "a!"),
        ('start: TEXT "." TEXT\nTEXT: "a"*', ".aa", "b."),
        (r"start: /\p{L}+/", "caf\u00e9", "1"),
        ('start: "yes"i~2..3', "YESyes", "yes"),
    ],
)
def test_lark_grammars(grammar, good, bad):
    assert lark_validation.grammar_fault("", grammar) is None
    assert lark_validation.violation("", grammar, good) is None
    assert lark_validation.violation("", grammar, bad)


@pytest.mark.parametrize("grammar", ['other: "a"', 'start: ("a"', "start: /(/", "start: X\n%import .local.X"])
def test_invalid_lark_grammars(grammar):
    assert lark_validation.grammar_fault("", grammar)
