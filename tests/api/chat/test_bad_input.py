import json
import socket
from unittest import mock

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.api.body import count_values
from gateway.api.chat.request import ChatRequest
from gateway.core import bounds
from gateway.harmony import tokenizer
from harness.gateway import HELLO
from harness.harmony import answer, json_format, tool
from harness.schemas import record


def user(content):
    return [{"role": "user", "content": content}]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff\xfe{}",
        b'{"messages":[{"role":"user","content":"a"}],"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    ],
    ids=["empty", "cut", "array", "not UTF-8", "deep"],
)
def test_bodies_that_are_no_json_object(gateway, body):
    response = gateway.http.post("/v1/chat/completions", content=body)
    assert response.status_code == 400
    assert "not a valid JSON object" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": HELLO * (bounds.MESSAGES + 1)}, "messages"),
        ({"temperature": float("nan")}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": bounds.CHOICES + 1}, "n"),
        ({"stop": ["a"] * (bounds.STOP_STRINGS + 1)}, "stop"),
        ({"logit_bias": {"201088": 1}}, "logit_bias"),
        ({"logit_bias": {"-1": 1}}, "logit_bias"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"reasoning_effort": "huge"}, "reasoning_effort"),
        ({"tools": [tool("a b")]}, "tools"),
        ({"tools": [tool(), tool()]}, "tools"),
        ({"tools": [tool(f"t{number}") for number in range(bounds.TOOLS + 1)]}, "tools"),
        ({"tools": [{"type": "telepathy"}]}, "tools[0].type"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [tool()], "tool_choice": {"type": "function", "function": {"name": "other"}}}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"response_format": {"type": "json_object"}, "structured_outputs": {"regex": "a"}}, "structured_outputs"),
        ({"structured_outputs": {"grammar": "root ::= a"}}, "structured_outputs.grammar"),
        ({"grammar": "root ::= a"}, "grammar"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"max_output_tokens": 5}, "max_output_tokens"),
        ({"continue_final_message": True}, "continue_final_message"),
        ({"chat_template_kwargs": {"builtin_tools": ["x"]}}, "chat_template_kwargs.builtin_tools"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_field(gateway, engine, fields, param, stream):
    error = gateway.error(stream=stream, **fields)
    assert (error["param"], error["type"]) == (param, "invalid_request_error")
    assert not engine.requests


def test_a_result_without_its_call_is_shown(gateway, engine):
    gateway.chat(messages=[{"role": "tool", "tool_call_id": "lost", "content": "sleet"}])
    assert " to=assistant<|channel|>commentary<|message|>sleet<|end|>" in engine.prompt()


def test_an_unknown_model_or_route(gateway):
    with pytest.raises(openai.NotFoundError, match="This gateway serves 'gpt-oss-20b'"):
        gateway.sdk.chat.completions.create(model="gpt-4o", messages=HELLO)
    assert gateway.chat(model="openai/gpt-oss-20b")["content"] == "Hello."
    assert gateway.http.post("/chat/completions").json()["error"]["code"] == "unknown_url"
    assert gateway.http.get("/v1/chat/completions").status_code == 405


def test_an_oversized_body_is_refused_unread(gateway):
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port)) as client:
        client.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 413")


def test_an_oversized_body_without_a_length(gateway):
    chunks = (b" " * 2**20 for _ in range(bounds.BODY_BYTES // 2**20 + 1))
    assert gateway.http.post("/v1/chat/completions", content=chunks).status_code == 413


def test_a_body_of_very_many_values(gateway):
    assert "JSON values" in gateway.error(413, extra=[0] * bounds.BODY_VALUES)["message"]


def test_commas_inside_a_string_are_no_values(gateway):
    assert gateway.chat(extra='1,"a\\",[{\n' * bounds.BODY_VALUES)["content"] == "Hello."


@given(st.lists(st.text('\\",[{a', max_size=9), min_size=1), st.integers(1, 9))
def test_values_are_counted_wherever_a_slice_ends(texts, slice_bytes):
    with mock.patch("gateway.api.body._SCAN_BYTES", slice_bytes):
        assert count_values(json.dumps(texts).encode()) == len(texts)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"stop": ["a"] * (bounds.STOP_STRINGS + 1)}, f"at most {bounds.STOP_STRINGS} items"),
        ({"stop": "a" * (bounds.STOP_CHARS + 1)}, f"at most {bounds.STOP_CHARS} characters"),
        ({"max_tokens": -2}, "greater than or equal to 1"),
        ({"max_output_tokens": 5}, "Use 'max_completion_tokens'"),
    ],
)
def test_a_refusal_names_its_real_cause(gateway, fields, cause):
    assert cause in gateway.error(**fields)["message"]


@pytest.mark.parametrize("text", ["a" * 300_000, " " * 1_000_000], ids=["letters", "spaces"])
def test_long_runs_are_served_wherever_they_stand(gateway, engine, text):
    for fields in (
        {"messages": user(text)},
        {"messages": [{"role": "system", "content": text}]},
        {"tools": [tool(description=text)]},
        {"tools": [tool(parameters=record(**{text: {}}))]},
    ):
        assert gateway.chat(**fields)["content"] == "Hello."
        assert text in engine.prompt()


def test_a_prompt_beyond_the_context(gateway, engine, stream):
    error = gateway.error(stream=stream, messages=user("word " * 4_000_000))
    assert error["code"] == "context_length_exceeded"
    assert "exceeds the context window" in error["message"] and error["code"] in error["message"]
    assert not engine.requests


def test_the_longest_prompt_leaves_room_for_one_token(gateway, engine):
    gateway.chat(messages=user(""))
    room = 131072 - len(engine.requests[0]["prompt"])
    assert len(tokenizer.encode(" a" * room)) == room
    assert gateway.chat(messages=user(" a" * (room - 1)))["usage"]["total_tokens"] == 131072
    assert gateway.error(messages=user(" a" * room))["code"] == "context_length_exceeded"


def chain(levels, link):
    definitions = {f"d{level}": link({"$ref": f"#/$defs/d{level + 1}"}) for level in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": {**definitions, f"d{levels}": {"type": "string"}}}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (chain(40, lambda ref: record(a=ref, b=ref)), "expand to more than"),
        (chain(40, lambda ref: {"allOf": [ref, ref]}), "expand to more than"),
        (chain(5000, lambda ref: record(a=ref)), "levels deep"),
        (record(a={"$ref": "http://127.0.0.1:9/schema.json"}), "none is fetched"),
    ],
    ids=["bomb", "allOf bomb", "chain", "remote"],
)
def test_hostile_references(gateway, schema, cause):
    for fields in ({"tools": [tool(parameters=schema, strict=True)]}, {"response_format": json_format(schema)}):
        assert cause in gateway.error(**fields)["message"]


def test_a_flawed_tool_that_is_not_strict_is_served(gateway, engine):
    flawed = record(size={"type": "int"}, owner={"$ref": "#/$defs/missing"})
    assert gateway.chat(tools=[tool(parameters=flawed)])["content"] == "Hello."
    assert "size: number,\nowner: any," in engine.prompt()
    bomb = chain(40, lambda ref: record(a=ref, b=ref))
    assert "expand to more than" in gateway.error(tools=[tool(parameters=bomb)])["message"]


def test_text_that_multiplies(gateway):
    uses = {f"p{number}": {"$ref": "#/$defs/long", "minLength": 1} for number in range(1000)}
    schema = {"properties": uses, "$defs": {"long": {"description": "x" * 100_000}}}
    for hostile in (tool(parameters=schema), tool(description="\n" * (bounds.SCHEMA_BYTES + 1))):
        assert "more than 4 MiB" in gateway.error(tools=[hostile])["message"]


def test_combinations_that_multiply(gateway):
    unions = [{"anyOf": [record(**{f"a{number}": {}}), record(**{f"b{number}": {}})]} for number in range(40)]
    assert "expand to more than" in gateway.error(tools=[tool(parameters={"allOf": unions})])["message"]


WORDS = "role content type text function name parameters user tool assistant auto json_schema schema regex json choice"
WORD = st.sampled_from(WORDS.split())
VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | WORD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORD, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from([*ChatRequest.model_fields, "audio", "best_of"]), VALUE, max_size=2))
def test_no_request_is_a_server_error(shared_gateway, shared_engine, fields):
    shared_engine.say(answer("{}"))
    response = shared_gateway.post(**fields)
    assert (
        response.status_code in (200, 400, 404) or json.loads(response.text)["error"]["code"] == "invalid_model_output"
    )
