import itertools
import json
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.api.responses.shapes.request import ResponsesRequest
from harness.engine import Say, ScriptedEngine
from harness.gateway import HELLO, Gateway, wait_for
from harness.harmony import NEXT, THOUGHT, answer, call, ids, ids_of_pieces, records
from harness.responses import Paused, added_up, function, texts
from tests.api.chat.test_promises import DEMANDS

OSLO = call("get_weather", '{"city":"Oslo"}')


@pytest.mark.parametrize("case", records("outputs.jsonl"), ids=lambda case: case["id"])
def test_model_outputs(gateway, engine, case, stream):
    engine.say(Say(ids_of_pieces(case["output"]), case["finish"]), "<|return|>")
    response, expected = gateway.respond(stream, tools=[function(name) for name in case["tools"]]), case["expect"]
    assert ("\n".join(texts(response, "reasoning")), "\n".join(texts(response))) == (
        expected["reasoning"],
        expected["content"],
    )
    calls = [item for item in response["output"] if item["type"] == "function_call"]
    assert [{"name": each["name"], "arguments": each["arguments"]} for each in calls] == expected["calls"]
    assert response["status"] == ("incomplete" if expected["finish_reason"] == "length" else "completed")


@pytest.mark.parametrize("case", records("responses_requests.jsonl"), ids=lambda case: case["id"])
def test_real_clients_requests_reach_the_prompt_whole(gateway, engine, case):
    engine.say(Say(THOUGHT, "length"))
    assert gateway.respond(**case["body"])["status"] == "incomplete"
    for text in case["must_reach_prompt"]:
        assert text in engine.prompt()


def test_both_dialects_give_one_prompt(gateway, engine):
    made = {"name": "get_weather", "arguments": "{}"}
    gateway.chat(
        messages=[
            {"role": "system", "content": "Be brief.\n\nUse metric."},
            {"role": "user", "content": "Weather?"},
            {
                "role": "assistant",
                "reasoning": "Look.",
                "content": "Looking.",
                "tool_calls": [{"id": "1", "function": made}],
            },
            {"role": "tool", "tool_call_id": "1", "content": "sleet"},
        ],
        tools=[{"type": "function", "function": function()}],
    )
    items = [
        {"role": "developer", "content": [{"type": "input_text", "text": "Use metric."}]},
        {"role": "user", "content": "Weather?"},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Look."}]},
        {"role": "assistant", "content": "Looking."},
        {"type": "function_call", "call_id": "1", **made},
        {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_text", "text": "sleet"}]},
    ]
    request = {"instructions": "Be brief.", "input": items, "tools": [function()]}
    gateway.respond(**request)
    assert engine.prompt(0) == engine.prompt(1)
    assert gateway.sdk.responses.input_tokens.count(**request).input_tokens == len(engine.requests[0]["prompt"])


def test_the_order_of_events(gateway, engine):
    engine.say(
        Say(f"<|channel|>analysis<|message|>Hm{NEXT}<|channel|>commentary<|message|>Wait{NEXT}" + call("f", "{}"))
    )
    events = gateway.response_events(tools=[function("f")])
    assert [event["type"].removeprefix("response.") for event in events] == [
        *("created", "in_progress"),
        *("output_item.added", "content_part.added", "reasoning_text.delta", "reasoning_text.done"),
        *("content_part.done", "output_item.done"),
        *("output_item.added", "content_part.added", "output_text.delta", "output_text.done"),
        *("content_part.done", "output_item.done"),
        *("output_item.added", "function_call_arguments.delta", "function_call_arguments.done", "output_item.done"),
        "completed",
    ]
    reasoning, preamble, _ = added_up(events)["output"]
    assert (reasoning["summary"], preamble["phase"]) == ([], "commentary")


def test_the_open_responses_names(engine):
    with Gateway("--backend", engine.url, "--reasoning-events", "open-responses") as gateway:
        kinds = {event["type"] for event in gateway.response_events()}
    assert {kind for kind in kinds if "reasoning" in kind} == {"response.reasoning.delta", "response.reasoning.done"}


def test_echo_fields_and_usage(gateway, engine, stream):
    engine.say(Say(answer("{}"), cached=16))
    echoed = {"instructions": "Be brief.", "metadata": {"a": "b"}, "temperature": 0.5, "top_p": 0.9, "user": "u"}
    echoed |= {"max_output_tokens": 99, "max_tool_calls": 2, "prompt_cache_key": "k", "safety_identifier": "s"}
    echoed |= {"truncation": "auto", "parallel_tool_calls": False, "store": False, "presence_penalty": 0.1}
    echoed |= {
        "reasoning": {"effort": "high", "summary": "auto"},
        "text": {"format": {"type": "json_object"}, "verbosity": "low"},
    }
    response = gateway.respond(stream, tools=[function(), {"type": "web_search"}], **echoed)
    echoed["reasoning"]["context"] = "current_turn"
    assert {name: response[name] for name in echoed} == echoed
    assert response["tools"] == [function(description=None, strict=False)] and "web_search" not in engine.prompt()
    assert response["completed_at"] >= response["created_at"]
    usage, prompt = response["usage"], len(engine.requests[0]["prompt"])
    assert (usage["input_tokens"], usage["total_tokens"]) == (prompt, prompt + len(ids(answer("{}"))))
    assert (usage["input_tokens_details"]["cached_tokens"], usage["output_tokens_details"]["reasoning_tokens"]) == (
        16,
        4,
    )


def test_the_token_limit(gateway, stream):
    response = gateway.respond(stream, max_output_tokens=5)
    assert (response["incomplete_details"], response["output"][0]["status"]) == (
        {"reason": "max_output_tokens"},
        "incomplete",
    )


def test_logprobs(gateway, stream):
    (part,) = gateway.respond(stream, include=["message.output_text.logprobs"], top_logprobs=1)["output"][1]["content"]
    assert [(entry["token"], len(entry["top_logprobs"])) for entry in part["logprobs"]] == [("Hello", 1), (".", 1)]


def test_earlier_reasoning_stays_only_on_request(gateway, engine):
    items = [*gateway.respond()["output"], {"role": "user", "content": "More"}]
    for context, stays in (("auto", False), ("all_turns", True)):
        gateway.respond(input=items, reasoning={"context": context})
        assert ("Let me think." in engine.prompt()) == stays


def flattened(value):
    """A Chat tool, choice or format in this dialect's form."""
    if isinstance(value, list):
        return [flattened(each) for each in value]
    if isinstance(value, dict) and value["type"] in value:
        inner = value[value["type"]]
        return {"type": value["type"], **inner, **({"tools": flattened(inner["tools"])} if "tools" in inner else {})}
    return value


@pytest.mark.parametrize(("fields", "bad", "good"), DEMANDS.values(), ids=DEMANDS)
def test_promises_hold_here_too(gateway, engine, fields, bad, good):
    request = {name: value if name == "structured_outputs" else flattened(value) for name, value in fields.items()}
    request["text"] = {"format": request.pop("response_format", None)}
    engine.say(bad, good)
    assert gateway.respond(**request)["status"] == "completed"
    engine.say(Say(bad, pace=0.001))
    assert gateway.refusal(502, **request)["code"] == "invalid_model_output"
    events = gateway.response_events(**request)
    assert added_up(events)["status"] == "failed" and events[-2]["error"]["code"] == "invalid_model_output"


@pytest.mark.parametrize("after", ["<|call|>", NEXT + OSLO])
def test_a_call_that_breaks_its_schema_is_never_announced_as_done(gateway, engine, after):
    engine.say(Say(THOUGHT + call("get_weather", '{"city":5}', after), pace=0.002))
    events = gateway.response_events(tools=[function(strict=True)])
    done = [event["item"]["type"] for event in events if event["type"] == "response.output_item.done"]
    assert events[-1]["type"] == "response.failed" and "function_call" not in done


def test_a_broken_stream_fails_and_is_stored_so(gateway, engine):
    engine.say(Say(f"{THOUGHT}<|channel|>final<|message|>Half", fault="error", pace=0.002))
    events = gateway.response_events()
    response = added_up(events)
    assert "out of memory" in events[-2]["error"]["message"] and events[-2]["code"] == "engine_error"
    assert (response["error"]["code"], texts(response)) == ("server_error", ["Half"])
    assert gateway.responses("GET", f"/{response['id']}") == response


def test_a_hang_up_frees_the_engine_and_cancels_the_response(gateway, engine):
    engine.say(Say(answer(" more" * 20_000), pace=0.01))
    with gateway.sdk.responses.create(input="Hi", stream=True) as events:
        response_id = next(events).response.id
    wait_for(lambda: engine.open_replies == 0, 5)
    wait_for(lambda: gateway.sdk.responses.retrieve(response_id).status == "cancelled", 5)


@pytest.fixture(scope="module")
def restless(shared_engine):
    """It sends its keep-alives hundreds of times as often."""
    waits = {"gateway.core.bounds.KEEP_ALIVE_SECONDS": 0.02}
    with Gateway("--backend", shared_engine.url, environment={"TEST_CONSTANTS": json.dumps(waits)}) as gateway:
        yield gateway


def test_a_reader_that_pauses_gets_events_in_order(restless, engine):
    engine.say(Say(answer(" more" * 30_000), per_frame=100))
    request = {"input": "Go", "stream": True, "store": False, "top_logprobs": 3}
    with restless.http.stream("POST", "/v1/responses", json=request) as reply:
        # For the buffers to fill, so that keep-alives fall due while a chunk waits to be sent.
        time.sleep(0.5)
        numbers = [int(number) for number in re.findall(rb'"sequence_number":(\d+)', reply.read())]
    assert numbers == list(range(len(numbers))) and len(numbers) > 30_000


@pytest.mark.parametrize("background", [False, True], ids=["foreground", "background"])
def test_a_silent_engine_brings_keep_alive_events(restless, engine, background):
    engine.say(silent := Paused(answer("Hello."), frames=0))
    with restless.sdk.responses.create(input="Hi", stream=True, background=background) as stream:
        events = [event.to_dict() for event in itertools.islice(stream, 4)]
        silent.resume()
        events += [event.to_dict() for event in stream]
    assert [event["type"] for event in events[1:4]] == ["response.in_progress"] * 3
    assert texts(added_up(events)) == ["Hello."]


def test_a_silent_engine_brings_keep_alive_comments_in_chat(restless, engine):
    engine.say(silent := Paused(answer("Hello."), frames=0))
    with restless.http.stream("POST", "/v1/chat/completions", json={"messages": HELLO, "stream": True}) as reply:
        lines = reply.iter_lines()
        assert next(lines) == ": keep-alive"
        silent.resume()
        assert "data: [DONE]" in list(lines)


def test_a_client_that_keeps_the_reasoning_leaves_none_in_the_store(gateway, engine):
    for include, is_restored in (([], True), (["reasoning.encrypted_content"], False)):
        engine.say(THOUGHT + OSLO)
        made = gateway.respond(tools=[function()], store=False, include=include)["output"][-1]
        result = {"type": "function_call_output", "call_id": made["call_id"], "output": "sleet"}
        gateway.respond(tools=[function()], store=False, input=[*HELLO, made, result])
        assert ("Let me think." in engine.prompt()) == is_restored


@pytest.mark.parametrize("kind", ["file_search", "mcp"])
def test_chat_refuses_a_tool_for_the_callers_own_data_too(gateway, kind):
    assert gateway.error(tools=[{"type": "web_search"}, {"type": kind}])["param"] == "tools[1].type"


def test_the_echo_has_the_effort_that_the_instructions_state(gateway):
    assert gateway.respond(instructions="Reasoning: high")["reasoning"]["effort"] == "high"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": [3]}, "input[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_text"}]}]}, "input[0].content[0].text"),
        ({"input": [{"type": "function_call", "arguments": ""}]}, "input[0].name"),
        ({"tools": [{"type": "file_search", "vector_store_ids": ["a"]}]}, "tools[0].type"),
        ({"tools": [function(), {"type": "mcp", "server_label": "a"}]}, "tools[1].server_label"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [{"type": "computer"}]}, "tools[0]"),
        ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "text.format.schema"),
        ({"metadata": {"a": "b" * 513}}, "metadata.a"),
        ({"background": True, "store": False}, "background"),
        ({"conversation": "c", "previous_response_id": "r"}, "conversation"),
        ({"prompt": {"id": "p"}}, "prompt"),
        ({"max_tokens": 5}, "max_tokens"),
        ({"reasoning": {"mode": "pro"}}, "reasoning.mode"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_field(gateway, fields, param, stream):
    assert gateway.refusal(stream=stream, **fields)["param"] == param


TYPES = """message reasoning function_call function_call_output custom_tool_call custom_tool_call_output shell_call
shell shell_call_output local_shell_call local_shell_call_output apply_patch apply_patch_call apply_patch_call_output
tool_search tool_search_call tool_search_output additional_tools item_reference function custom namespace compaction
allowed_tools agent_message configuration_update context_compaction mcp_call mcp_approval_request mcp_approval_response
code_interpreter_call web_search_call unheard_of"""
ODD = st.sampled_from([None, "", "a", "\0", "user", "assistant", "client", [], {}, {"type": None}, 1])
FIELDS = "id call_id name role content arguments input output action operation execution encrypted_content status"
FIELDS += " description environment format parameters namespace reasoning text phase"
THING = st.recursive(
    st.fixed_dictionaries({"type": st.sampled_from(TYPES.split())}, optional=dict.fromkeys(FIELDS.split(), ODD)).map(
        lambda odd: (
            {"call_id": "a", "name": "a", "arguments": "", "input": "", "action": {}, "operation": {}, "tools": []}
            | {"server_label": "a", "approval_request_id": "a", "approve": True, "id": "a"}
            | dict(list(odd.items())[:3])
        )
    ),
    lambda inner: st.builds(lambda thing, tools: thing | {"tools": tools}, inner, st.lists(inner, max_size=2)),
    max_leaves=3,
)


@settings(max_examples=200)
@given(
    st.sampled_from(["input", "input", "tools", "tool_choice", *ResponsesRequest.model_fields]),
    st.lists(THING, max_size=3) | THING | ODD,
    st.lists(THING, max_size=2),
)
def test_no_request_is_a_server_error(shared_gateway, shared_engine, field, value, items):
    shared_engine.say(answer("{}"))
    for body in ({"input": "Hi", field: value}, {"input": items}):
        reply = shared_gateway.http.post("/v1/responses", json=body)
        assert reply.status_code in (200, 400, 404) or reply.json()["error"]["code"] == "invalid_model_output"


@pytest.fixture(scope="module")
def small():
    with ScriptedEngine(context=2000) as engine, Gateway("--backend", engine.url) as gateway:
        yield engine, gateway


def tool_round(number):
    return [
        {"type": "function_call", "call_id": str(number), "name": "f", "arguments": f'{{"round":{number}}}'},
        {"type": "function_call_output", "call_id": str(number), "output": f"result {number};" + " x" * 40},
    ]


@pytest.mark.parametrize("one_turn", [False, True], ids=["many turns", "one long turn"])
def test_truncation(small, one_turn):
    engine, gateway = small
    engine.say(answer("Fine."))
    items = [{"role": "user", "content": "question 0;"}]
    for number in range(60):
        items += tool_round(number)
        items += [{"role": "developer", "content": "A later rule."}] * (number == 2)
        items += (
            []
            if one_turn
            else [{"role": "assistant", "content": "So."}, {"role": "user", "content": f"question {number + 1};"}]
        )
        gateway.respond(input=items, instructions="First rule.", truncation="auto", store=False)
    prompts = [engine.prompt(number) for number in range(60)]
    for prompt in prompts[2:]:
        assert "First rule." in prompt and "A later rule." in prompt
        rounds = re.findall(r'"round":(\d+)', prompt)
        assert rounds == re.findall(r"result (\d+);", prompt)
        assert re.findall(r"question (\d+);", prompt) == (["0"] if one_turn else [*rounds, str(int(rounds[-1]) + 1)])
    assert "result 59;" in prompts[-1] and "result 0;" not in prompts[-1]
    assert max(len(request["prompt"]) for request in engine.requests) <= 1750
    assert sum(not later.startswith(earlier[:-18]) for earlier, later in itertools.pairwise(prompts)) <= 9
    assert gateway.refusal(input=items)["code"] == "context_length_exceeded"
    assert gateway.sdk.responses.input_tokens.count(input=items).input_tokens > 2000


def test_truncation_never_drops_the_request_itself(small):
    assert small[1].refusal(input=" x" * 2000, truncation="auto")["code"] == "context_length_exceeded"
