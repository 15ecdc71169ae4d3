import copy

import anthropic
import pytest

from harness.engine import refusal
from harness.gateway import HELLO, Gateway
from harness.harmony import THOUGHT, call
from tests.api.messages.client import CITY, REQUEST, THINKING, Client, assistant, result, text, tool, use, user

FORMAT = {"type": "json_schema", "schema": CITY}
DOCUMENT = {"type": "document", "source": {"type": "text", "data": "Tides"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"messages": []}, "'messages'"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "'messages[0].role'"),
        ({"messages": [{"role": "user"}]}, "'messages[0].content'"),
        ({"messages": [user(DOCUMENT | {"citations": {"enabled": True}})]}, "'messages[0].content[0].citations'"),
        ({"max_tokens": -1}, "'max_tokens'"),
        ({"stop_sequences": ["a"] * 65}, "'stop_sequences'"),
        ({"thinking": {"type": "deep"}}, "'thinking.type'"),
        ({"tools": [{"name": "f"}]}, "'tools[0].input_schema'"),
        ({"tools": [tool(), tool()]}, "Two tools"),
        ({"tools": [{"type": "computer_20250124", "name": "computer"}]}, "'tools[0].type'"),
        ({"tools": [tool()], "tool_choice": {"type": "tool"}}, "'tool_choice.name'"),
        ({"tools": [SEARCH], "tool_choice": {"type": "tool", "name": "web_search"}}, "'web_search'"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "'output_config.format.schema'"),
        ({"output_config": {"format": FORMAT}, "output_format": FORMAT}, "not both"),
        ({"output_config": {"task_budget": {"type": "tokens", "total": 9}}}, "'output_config.task_budget'"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "'compact_20260112'"),
        ({"mcp_servers": [{"name": "a"}]}, "'mcp_servers'"),
        ({"container": "c"}, "'container'"),
        ({"compaction": {"type": "summarize"}}, "'compaction'"),
        ({"resumption": {"type": "enabled"}}, "'resumption'"),
        ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "'thread'"),
    ],
)
def test_refusals_name_their_cause(client, engine, fields, named):
    error = client.error(**fields)
    assert error.type == "invalid_request_error" and named in error.message
    assert not engine.requests


def with_one_value_replaced(value, wrong):
    yield wrong
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for replaced in with_one_value_replaced(value[key], wrong):
                changed = copy.copy(value)
                changed[key] = replaced
                yield changed


@pytest.mark.parametrize("wrong", [None, "", {}, [{}]], ids=repr)
def test_no_wrong_value_is_a_server_error(client, wrong):
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("g")}}
    thought = {"type": "thinking", "thinking": "", "signature": "hg1.AAAA"}
    found = {"type": "tool_reference", "tool_name": "f"}
    messages = [
        assistant(thought, use()),
        user(result(content=[DOCUMENT, found])),
        {"role": "system", "content": [added]},
    ]
    body = {"system": [text("Hi")], "messages": messages, "tool_choice": {"type": "tool", "name": "g"}}
    bodies = with_one_value_replaced(body, wrong)
    assert {client.http.post("/v1/messages/count_tokens", json=each).status_code for each in bodies} == {200, 400}


def test_errors_from_outside_the_dialect_have_its_shape(client, engine, stream):
    assert client.error(404, model="claude-opus-5", stream=stream).type == "not_found_error"
    assert client.error(404, path="/v1/messages/batches").type == "not_found_error"
    assert client.error(403, headers={"origin": "https://example.com"}).type == "permission_error"
    engine.say(refusal("queue full", 503))
    assert client.error(503, stream=stream).type == "api_error"


def test_an_overflow_has_the_words_that_clients_look_for(client, engine, stream):
    messages = [user(text(" word" * 70_000))] * 3
    size = client.post("/v1/messages/count_tokens", messages=messages).json()["input_tokens"]
    assert size > 210_000
    assert (
        client.error(messages=messages, stream=stream).message == f"prompt is too long: {size} tokens > 131071 maximum"
    )
    engine.say(refusal("This model's maximum context length is 9 tokens."))
    assert client.error(stream=stream).message.startswith("prompt is too long")


def test_both_key_headers_and_signatures_that_open_for_their_own_key(engine):
    with Gateway("--backend", engine.url, "--api-key", "one", "--api-key", "two") as gateway:
        client = Client(gateway)
        with client.sdk as sdk, pytest.raises(anthropic.AuthenticationError):
            sdk.messages.create(**REQUEST)
        assert client.error(401).type == "authentication_error"
        engine.say(THOUGHT + call("f", "{}"))
        hidden = THINKING | {"display": "omitted"}
        thought, made = client.message(headers={"x-api-key": "one"}, thinking=hidden, tools=[tool("f")])["content"]
        messages = [*HELLO, assistant(thought, made | {"id": "a"}), user(result("a"))]
        for key in ("one", "two"):
            client.message(headers={"authorization": f"Bearer {key}"}, messages=messages, max_tokens=1)
            assert ("Let me think." in engine.prompt()) == (key == "one")


def test_a_prompt_too_long_to_be_counted_is_told_the_real_context(client):
    message = client.error(messages=[user(text("a " * 2_100_000))]).message
    assert message == "prompt is too long: at least 2000000 tokens > 131071 maximum"
