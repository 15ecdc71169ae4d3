import json

import anthropic
import pytest

from harness.engine import Say
from harness.gateway import HELLO
from harness.harmony import NEXT, THOUGHT, answer, call, ids, ids_of_pieces, records
from tests.api.messages.client import REQUEST, THINKING, assistant, joined, result, tool, user

STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
OUTPUTS = [case for case in records("outputs.jsonl") if case["id"] != "invalid-json-arguments"]
PREAMBLE = f"<|channel|>commentary<|message|>One moment{NEXT}"


def without_random_parts(message):
    blocks = [{**block, "id": None, "signature": None} for block in message["content"]]
    return {**message, "id": None, "content": blocks}


@pytest.mark.parametrize("case", OUTPUTS, ids=lambda case: case["id"])
def test_model_outputs_whole_and_streamed(client, engine, case):
    replies = []
    for stream in (False, True):
        # The second reply is for turns that are continued because they hold no answer.
        engine.say(Say(ids_of_pieces(case["output"]), case["finish"]), "<|return|>")
        replies.append(client.message(stream, thinking=THINKING, tools=[tool(name) for name in case["tools"]]))
    whole, streamed = map(without_random_parts, replies)
    assert whole == streamed
    expect = case["expect"]
    assert (joined(whole, "thinking"), joined(whole, "text")) == (expect["reasoning"], expect["content"])
    assert whole["stop_reason"] == STOP_REASONS[expect["finish_reason"]]
    is_cut = expect["finish_reason"] == "length"
    assert [(block["name"], block["input"]) for block in whole["content"] if block["type"] == "tool_use"] == [
        (made["name"], {} if is_cut else json.loads(made["arguments"])) for made in expect["calls"]
    ]


def test_everything_streams_token_by_token(client, engine):
    engine.say(Say(THOUGHT + PREAMBLE + call("f", '{"a":1}')))
    events = client.events(thinking=THINKING, tools=[tool("f")], stop_sequences=["unseen"])
    deltas = [(event["index"], *event["delta"].values()) for event in events if event["type"] == "content_block_delta"]
    assert deltas.pop(4)[:2] == (0, "signature_delta")
    assert deltas == [
        *[(0, "thinking_delta", piece) for piece in ("Let", " me", " think", ".")],
        *[(1, "text_delta", piece) for piece in ("One", " moment")],
        *[(2, "input_json_delta", piece) for piece in ('{"', "a", '":', "1}")],
    ]


@pytest.mark.parametrize("arguments", ['{"port":"Leith"]}', "[1]", '{"a":NaN}', '{"a":1} and more'])
def test_arguments_that_are_no_object_pass_unchanged(client, engine, arguments):
    engine.say(call("f", arguments))
    events = client.events(tools=[tool("f")])
    assert "".join(event["delta"]["partial_json"] for event in events[2:-3]) == arguments
    (made,) = client.message(tools=[tool("f")])["content"]
    assert made["input"] == {"INVALID_JSON": arguments}
    client.message(tools=[tool("f")], messages=[*HELLO, assistant(made), user(result(made["id"]))])
    assert f"<|message|>{arguments}<|call|>" in engine.prompt()


def test_a_cut_call_keeps_its_complete_arguments(client, engine, stream):
    engine.say(Say(call("f", '{"a":1,"b":"Le', ""), "length"))
    reply = client.message(stream, tools=[tool("f")])
    assert (reply["content"][0]["input"], reply["stop_reason"]) == ({"a": 1}, "max_tokens")


@pytest.mark.parametrize("thinking", [None, {"type": "disabled"}, {"type": "between_tools"}])
def test_thinking_is_returned_only_on_request(client, engine, thinking, stream):
    engine.say(THOUGHT + PREAMBLE + THOUGHT + call("f", "{}"))
    reply = client.message(stream, thinking=thinking, tools=[tool("f")])
    assert [block["type"] for block in reply["content"]] == ["text", "tool_use"]
    assert "Let me" not in str(reply)


def test_omitted_thinking_comes_back_through_its_signature(client, engine, stream):
    engine.say(THOUGHT + THOUGHT + call("f", "{}"))
    reply = client.message(stream, thinking=THINKING | {"display": "omitted"}, tools=[tool("f")])
    thought, made = reply["content"]
    assert thought["thinking"] == "" and "Let me" not in str(reply)
    # Under another id, so that the reasoning can't be restored by the call.
    client.message(messages=[*HELLO, assistant(thought, made | {"id": "a"}), user(result("a"))])
    assert "<|channel|>analysis<|message|>Let me think.\nLet me think.<|end|>" in engine.prompt()


def test_the_thinking_budget_ends_the_reasoning(client, engine, stream):
    engine.say(answer("Never reached."), "Quick.<|return|>")
    reply = client.message(stream, thinking={"type": "enabled", "budget_tokens": 2})
    assert (joined(reply, "thinking"), joined(reply, "text")) == ("Let me", "Quick.")


@pytest.mark.parametrize(
    ("stops", "words", "reason", "matched"),
    [(["four", "o thr"], "One tw", "stop_sequence", "o thr"), (["think", ""], "One two three", "end_turn", None)],
)
def test_stop_sequences(client, engine, stops, words, reason, matched, stream):
    engine.say(answer("One two three"))
    reply = client.message(stream, stop_sequences=stops)
    assert (joined(reply, "text"), reply["stop_reason"], reply["stop_sequence"]) == (words, reason, matched)


def test_input_tokens_leave_out_the_cache(client, engine, stream):
    engine.say(Say(answer("Hello."), cached=48))
    assert client.message(stream)["usage"] == {
        "input_tokens": len(engine.requests[0]["prompt"]) - 48,
        "cache_read_input_tokens": 48,
        "cache_creation_input_tokens": 0,
        "output_tokens": len(ids(answer("Hello."))),
        "output_tokens_details": {"thinking_tokens": 4},
    }


def test_token_limits(client, engine, stream):
    reply = client.message(stream, max_tokens=5, thinking=THINKING)
    assert (joined(reply, "thinking"), reply["stop_reason"]) == ("Let me", "max_tokens")
    engine.say(Say(THOUGHT, "length"))
    assert client.message(stream, max_tokens=10**30)["stop_reason"] == "model_context_window_exceeded"
    assert engine.requests[0]["max_tokens"] == 131072 - len(engine.requests[0]["prompt"])


def test_no_tokens_only_warms_the_cache(client, engine, stream):
    engine.say("Hello there")
    reply = client.message(stream, max_tokens=0, thinking={"type": "disabled"})
    assert (reply["content"], reply["stop_reason"], engine.requests[0]["max_tokens"]) == ([], "max_tokens", 1)


def test_sampling_fields_reach_the_engine(client, engine):
    fields = {"temperature": 0, "top_p": 0.5, "top_k": 7}
    client.message(**fields)
    assert {name: engine.requests[0][name] for name in fields} == fields


@pytest.mark.parametrize("fault", ["error", "close"])
def test_a_broken_stream_ends_in_an_error_event(client, engine, fault):
    engine.say(Say(THOUGHT + call("f", '{"a":', ""), fault=fault, pace=0.002))
    *events, last = client.events(tools=[tool("f")])
    assert (last["type"], last["error"]["type"]) == ("error", "api_error")
    # A client may run a call as soon as its block stops.
    assert {event["type"] for event in events} == {"message_start", "content_block_start", "content_block_delta"}
    with pytest.raises(anthropic.APIStatusError), client.sdk.messages.stream(**REQUEST) as reply:
        reply.until_done()


def test_a_strict_call_that_breaks_its_schema_is_never_completed(client, engine):
    engine.say(call("f", '{"city":1}'))
    *events, last = client.events(tools=[tool("f", strict=True)])
    assert "does not fit" in last["error"]["message"]
    assert "content_block_stop" not in [event["type"] for event in events]
    assert client.error(502, tools=[tool("f", strict=True)]).type == "api_error"


@pytest.mark.parametrize(
    ("written", "read"),
    [('{"a":"b","c":12', {"a": "b"}), ('{"a":[1,2.5', {"a": [1]}), ('{"a":12,', {"a": 12}), ('{"a":true', {"a": True})],
)
def test_a_number_that_the_limit_may_have_cut_is_left_out(client, engine, written, read, stream):
    engine.say(Say(call("get_weather", written, closer=""), "length"))
    assert client.message(stream, tools=[tool()])["content"][-1]["input"] == read
