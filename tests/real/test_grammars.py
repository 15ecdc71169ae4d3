"""With random weights, only a grammar can make output valid. Replies are streamed, so none is tried twice."""

import json
import re

import jsonschema
import pytest

from gateway.harmony import markers, tokenizer
from harness.harmony import json_format, tool
from harness.real_engines import VLLM_ENV
from harness.schemas import SCHEMAS, record

# Chance alone would take thousands of tokens to close a message or a string.
BIAS = {markers.END: 11, **dict.fromkeys(markers.STOPS, 12), **{tokenizer.encode(text)[0]: 11 for text in '"}],'}}
# Each token costs a pass over the whole vocabulary, so the model is kept from padding and from one aside after another.
SPACES = [token for token in range(markers.FIRST_SPECIAL) if tokenizer.decode([token]).isspace()]
ASIDES = {tokenizer.encode(name[:end])[0] for name in ("analysis", "commentary") for end in range(1, 11)}
BIAS |= dict.fromkeys(SPACES, -5) | dict.fromkeys(ASIDES, -1.5) | {tokenizer.encode('"')[0]: 12.5}
NO_ASIDES = BIAS | dict.fromkeys(ASIDES, -20)
SEEDS = range(3)
# xgrammar is not given the lengths of strings, or the fractions in an enum.
ENFORCED = [name for name in SCHEMAS if not (VLLM_ENV and name in ("lengths", "mixed enum"))]


def turns(gateway, bias=BIAS, **fields):
    replies = [gateway.chat(stream=True, seed=seed, logit_bias=bias, max_tokens=400, **fields) for seed in SEEDS]
    finished = [reply for reply in replies if reply["finish_reason"] != "length"]
    assert finished
    return finished


@pytest.mark.parametrize("name", ENFORCED)
def test_every_answer_fits_its_format(babbling, name):
    for reply in turns(babbling, response_format=json_format(SCHEMAS[name]), reasoning_effort="none"):
        jsonschema.validate(json.loads(reply["content"]), SCHEMAS[name])


@pytest.mark.parametrize("name", ENFORCED)
def test_every_strict_call_fits_its_tool(babbling, name):
    tools = [tool("chosen", SCHEMAS[name], strict=True), tool("other")]
    for reply in turns(
        babbling, NO_ASIDES, tools=tools, tool_choice={"type": "function", "function": {"name": "chosen"}}
    ):
        (made,) = reply["calls"]
        assert made["name"] == "chosen"
        jsonschema.validate(json.loads(made["arguments"]), SCHEMAS[name])


def test_tools_and_a_format_together(babbling):
    schemas = {"flag": record(on={"type": "boolean"}), "caf\u00e9.pick-one": record(size={"enum": [1, 2]})}
    tools = [tool(name, schema, strict=True) for name, schema in schemas.items()]
    answer = record(done={"const": True})
    endings = set()
    for seed in range(12):
        reply = babbling.chat(stream=True, seed=seed, logit_bias=BIAS, tools=tools, response_format=json_format(answer))
        endings.add(reply["finish_reason"])
        for made in reply["calls"]:
            jsonschema.validate(json.loads(made["arguments"]), schemas[made["name"]])
        assert json.loads(reply["content"] or "null") == (None if reply["calls"] else {"done": True})
    assert endings == {"stop", "tool_calls"}


@pytest.mark.parametrize("budget", [-1, 0, 1])
def test_the_default_envelope_gives_declared_names_and_json_objects(babbling, budget):
    tools = [tool("first"), tool("second")]
    for reply in turns(babbling, tools=tools, tool_choice="required", thinking_token_budget=budget):
        for made in reply["calls"]:
            assert made["name"] in ("first", "second") and isinstance(json.loads(made["arguments"]), dict)


@pytest.mark.parametrize("effort", ["none", "low"])
def test_regex_and_choice(babbling, effort):
    pattern, choices = r"(ab|c\d){2,3}[-+]\.", ["yes", 'n"o\\', "\U0001f99c"]
    for reply in turns(babbling, structured_outputs={"regex": pattern}, reasoning_effort=effort):
        assert re.fullmatch(pattern, reply["content"])
    for reply in turns(babbling, structured_outputs={"choice": choices}, reasoning_effort=effort):
        assert reply["content"] in choices


TREE = {"$ref": "#/$defs/tree"}
ALIKE = {
    **TREE,
    "$defs": {"tree": {"anyOf": [record(left=TREE, op={"const": op}) for op in "+-*/"] + [{"type": "null"}]}},
}


@pytest.mark.skipif(bool(VLLM_ENV), reason="these are llama.cpp's weak spots")
@pytest.mark.parametrize(
    "fields",
    [
        {"structured_outputs": {"choice": ["a\0b"]}},
        {"structured_outputs": {"regex": r"[\x00-\x01]{3}"}, "logit_bias": {"188": 100}},
        {"response_format": json_format({"type": "string", "pattern": r"^(\w{1,100} ?){1,90}$"})},
        {"response_format": json_format(ALIKE), "logit_bias": {"10848": 30, "90": 30}},
        {"response_format": json_format({"enum": [f"value {number}" for number in range(10_000)]})},
    ],
    ids=["NUL", "NUL in a class", "nested repeats", "alike variants", "large enum"],
)
def test_no_request_crashes_or_wedges_the_engine(babbling, fields):
    assert babbling.post(reasoning_effort="none", max_tokens=60, seed=1, **fields).status_code in (200, 400, 502)
    assert babbling.chat(max_tokens=1, logit_bias={"64": 100})["finish_reason"] == "length"
