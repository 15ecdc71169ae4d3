"""An engine that ignores every grammar, against requests that demand something of the output."""

import concurrent.futures
import random

import pytest

from harness.engine import Say
from harness.gateway import wait_for
from harness.harmony import NEXT, THOUGHT, answer, call, json_format, tool
from harness.schemas import record

STRICT = [tool(strict=True), tool("other")]
OSLO = call("get_weather", '{"city":"Oslo"}')
NUMBER = json_format(record(n={"type": "integer", "multipleOf": 3}))
NAMED = {"type": "function", "function": {"name": "get_weather"}}


def allowed(mode):
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [NAMED]}}


# The request, an output that breaks its promise, and one that keeps it.
DEMANDS = {
    "strict arguments": ({"tools": STRICT}, call("get_weather", '{"city":5}'), OSLO),
    "second call": ({"tools": STRICT}, call("other", "{}", NEXT) + call("get_weather", "{"), OSLO),
    "required": ({"tools": STRICT, "tool_choice": "required"}, answer("No."), OSLO),
    "required, undeclared": ({"tools": STRICT, "tool_choice": "required"}, call("unknown", "{}"), OSLO),
    "required, empty": ({"tools": STRICT, "tool_choice": "required"}, "<|return|>", OSLO),
    "named": ({"tools": STRICT, "tool_choice": NAMED}, call("other", "{}"), OSLO),
    "allowed": ({"tools": STRICT, "tool_choice": allowed("auto")}, call("other", "{}"), answer("Fine.")),
    "allowed, required": ({"tools": STRICT, "tool_choice": allowed("required")}, answer("No."), OSLO),
    "json_object": ({"response_format": {"type": "json_object"}}, answer("[1]"), answer('{"a":1}')),
    "json_schema": ({"response_format": NUMBER}, answer('{"n":4}'), answer('{"n":6}')),
    "text after the JSON": ({"response_format": NUMBER}, answer('{"n":3} ok'), answer('{"n":3}')),
    "format, empty": ({"response_format": NUMBER}, "<|return|>", answer('{"n":3}')),
    "format and tools": ({"response_format": NUMBER, "tools": STRICT}, answer("Three"), OSLO),
    "date": ({"response_format": json_format({"format": "date"})}, answer('"2026-02-30"'), answer('"2026-02-28"')),
    "lookahead": ({"response_format": json_format({"pattern": "^(?!a)"})}, answer('"ab"'), answer('"ba"')),
    "any JSON": ({"response_format": json_format({})}, answer("[1"), answer("[1]")),
    "old tuple": ({"response_format": json_format({"items": [{"const": 1}]})}, answer("[2]"), answer("[1]")),
    "vLLM json": ({"structured_outputs": {"json": '{"type":"array"}'}}, answer("{}"), answer("[]")),
    "regex": ({"structured_outputs": {"regex": r"\d+|x"}}, answer("12x"), answer("12")),
    "choice": ({"structured_outputs": {"choice": ["yes", "no"]}}, answer("yes!"), answer("no")),
}
each_demand = pytest.mark.parametrize(("fields", "bad", "good"), DEMANDS.values(), ids=DEMANDS)


@each_demand
def test_a_whole_reply_is_tried_again(gateway, engine, fields, bad, good):
    engine.say(good)
    expected = gateway.chat(**fields)
    assert engine.grammar()
    engine.say(bad, bad, good)
    assert gateway.chat(**fields) == expected


@each_demand
def test_a_broken_promise_is_never_a_success(gateway, engine, fields, bad, good):
    engine.say(Say(bad, pace=0.001))
    assert gateway.error(502, seed=5, **fields)["code"] == "invalid_model_output"
    assert {request["seed"] for request in engine.requests} == {5, 6, 7}
    *chunks, last = gateway.events(**fields)
    assert last["error"]["code"] == "invalid_model_output"
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)


def test_output_cut_by_the_limit_is_length(gateway, engine, stream):
    engine.say(Say(THOUGHT + call("get_weather", '{"ci', ""), "length"))
    assert gateway.chat(stream, tools=STRICT, tool_choice="required")["finish_reason"] == "length"
    assert len(engine.requests) == 1


def test_where_nothing_was_promised_calls_pass_as_parsed(gateway, engine, stream):
    engine.say(call("other", "{oops", NEXT) + call("unknown", "[]"))
    expected = [{"name": "other", "arguments": "{oops"}, {"name": "unknown", "arguments": "[]"}]
    assert gateway.chat(stream, tools=STRICT)["calls"] == expected


def test_one_call_at_most(gateway, engine, stream):
    engine.say(call("other", "{}", NEXT) + OSLO)
    reply = gateway.chat(stream, tools=STRICT, parallel_tool_calls=False)
    assert (reply["calls"], reply["finish_reason"]) == ([{"name": "other", "arguments": "{}"}], "tool_calls")


def test_tool_choice_none_keeps_the_prompt_but_allows_no_call(gateway, engine, stream):
    gateway.chat(stream, tools=STRICT)
    with_calls = engine.prompt()
    engine.say(OSLO, "I can't look.<|return|>")
    reply = gateway.chat(stream, tools=STRICT, tool_choice="none")
    assert (reply["calls"], reply["content"]) == ([], "I can't look.")
    assert engine.prompt(0) == with_calls and "get_weather" not in engine.grammar(0)


def test_under_a_format_a_preamble_is_not_content(gateway, engine, stream):
    engine.say(f"<|channel|>commentary<|message|>One moment.{NEXT}{OSLO}")
    reply = gateway.chat(stream, tools=STRICT, response_format=NUMBER)
    assert (reply["content"], reply["reasoning"], len(reply["calls"])) == ("", "One moment.", 1)


@pytest.mark.parametrize(
    ("schema", "place"),
    [
        (record(a={"minimum": "low"}), "#/properties/a/minimum"),
        (record(a={"pattern": "("}), "#/properties/a/pattern"),
        ({"required": "a"}, "#/required"),
    ],
)
def test_an_invalid_schema_is_refused_with_its_place(gateway, schema, place):
    for fields in ({"tools": [tool(parameters=schema, strict=True)]}, {"response_format": json_format(schema)}):
        error = gateway.error(**fields)
        assert error["code"] == "invalid_json_schema" and f" at {place}:" in error["message"]


def test_no_part_of_a_schema_is_fetched(gateway, engine):
    remote = f"{engine.url}/v1/completions"
    for schema in ({"$ref": remote}, {"$defs": {"unused": {"$ref": remote}}}):
        assert gateway.error(response_format=json_format(schema))["code"] == "invalid_json_schema"
    assert engine.paths_asked.count("/v1/completions") == 0
    engine.say(answer("1"))
    assert gateway.chat(response_format=json_format({"$schema": remote}))["content"] == "1"
    assert engine.paths_asked.count("/v1/completions") == 1


def test_a_hostile_pattern_holds_up_only_its_own_request(gateway, engine):
    text = "".join(random.Random(0).choices("ab", k=100_000))
    engine.say(Say(answer(f'"{text}"'), per_frame=10**6), answer("Hello."))
    slow = json_format({"allOf": [{"not": {"pattern": f"[ab]*a[ab]{{{5000 + extra}}}[^ab]"}} for extra in range(50)]})
    with concurrent.futures.ThreadPoolExecutor() as pool:
        hostile = pool.submit(gateway.events, response_format=slow)
        wait_for(lambda: engine.requests and not engine.open_replies)
        assert gateway.chat()["content"] == "Hello."
        assert not hostile.done()
        assert "could not be checked" in hostile.result()[-1]["error"]["message"]


def test_a_schema_that_takes_exponential_time_holds_up_only_its_own_request(gateway, engine):
    schema = record(a={"type": "integer"})
    for _ in range(30):
        schema = {"allOf": [schema], "unevaluatedProperties": False}
    engine.say(answer('{"a":1}'))
    assert "3 s" in gateway.post(stream=True, response_format=json_format(schema)).text


def test_a_regex_cant_close_the_group_around_it(gateway):
    assert "Invalid regex" in gateway.error(structured_outputs={"regex": "a)|(?:b"})["message"]


def test_a_stop_string_inside_a_formatted_answer_is_named(gateway, engine):
    engine.say(answer('{"a":"END"}'))
    assert gateway.error(stop="END", response_format={"type": "json_object"})["param"] == "stop"
    assert len(engine.requests) == 1
