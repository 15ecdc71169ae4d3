"""Fields of vLLM's own server: fixed lengths, prefill, salts, priority and the older spellings."""

import pytest

from harness.engine import Say, ScriptedEngine
from harness.gateway import HELLO, Gateway
from harness.harmony import THOUGHT, answer, call, ids, json_format, tool
from harness.responses import texts

FINAL = "<|start|>assistant<|channel|>final<|message|>"
PAST_THE_END = answer("Yes.") + "<|start|>user<|message|>" + " more" * 50
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def test_ignore_eos_gives_exactly_the_tokens_asked_for(gateway, engine, stream):
    engine.say(PAST_THE_END)
    count = len(ids(answer("Yes."))) + 5
    reply = gateway.chat(stream, ignore_eos=True, max_tokens=count, tools=[tool()])
    assert (reply["content"], reply["finish_reason"]) == ("Yes.\n<|start|>user<|message|> more more", "length")
    assert gateway.respond(stream, ignore_eos=True, max_output_tokens=count)["usage"]["output_tokens"] == count
    assert reply["usage"]["completion_tokens"] == count
    assert [(sent["ignore_eos"], sent["stop_token_ids"]) for sent in engine.requests] == [(True, [])] * 2
    assert engine.grammar(0) is None


def test_no_loop_rule_applies_to_a_fixed_length(gateway, engine):
    engine.say(Say("<|channel|>analysis<|message|>" + " again" * 5000, per_frame=500))
    assert gateway.chat(ignore_eos=True, max_tokens=5000)["usage"]["completion_tokens"] == 5000
    assert len(engine.requests) == 1


def test_min_tokens_reads_past_an_early_end(gateway, engine):
    engine.say("<|channel|>final<|message|>Yes.<|end|><|start|>user<|message|>Go on<|return|>")
    reply = gateway.chat(min_tokens=11)
    assert (reply["content"], reply["finish_reason"], reply["usage"]["completion_tokens"]) == (
        "Yes.\nGo on",
        "stop",
        12,
    )
    assert engine.requests[0]["min_tokens"] == 11


@pytest.mark.parametrize(("stop", "content"), [(" two", "One"), ("<|end|>", ""), ("<|return|>", "One two three")])
def test_a_stop_token_id_ends_the_turn_and_is_not_shown(gateway, engine, stream, stop, content):
    engine.say(answer("One two three"))
    reply = gateway.chat(stream, stop_token_ids=ids(stop))
    assert (reply["content"], reply["finish_reason"], len(engine.requests)) == (content, "stop", 1)


def test_continuous_usage(gateway, engine):
    options = {"include_usage": True, "continuous_usage_stats": True}
    engine.say(Say(answer("One two three"), pace=0.002))
    counts = [chunk["usage"]["completion_tokens"] for chunk in gateway.events(stream_options=options)[:-1]]
    assert counts == sorted(counts) and (counts[0], counts[-1]) == (0, len(ids(answer("One two three"))))
    deltas = [event for event in gateway.response_events(stream_options=options) if event["type"].endswith(".delta")]
    assert 0 < deltas[0]["usage"]["output_tokens"] <= deltas[-1]["usage"]["output_tokens"] <= counts[-1]


def continued(gateway, dialect, start, **fields):
    last = {"role": "assistant", "content": start}
    if dialect == "responses":
        return texts(gateway.respond(input=[*HELLO, last | {"status": "incomplete"}], **fields))[0]
    if dialect == "messages":
        blocks = gateway.http.post("/v1/messages", json={"messages": [*HELLO, last], **fields}).json()["content"]
        return blocks[0]["text"]
    if dialect == "prefix":
        return gateway.chat(True, messages=[*HELLO, last | {"prefix": True}], **fields)["content"]
    fields |= {"continue_final_message": True, "add_generation_prompt": False}
    return gateway.chat(messages=[*HELLO, last], **fields)["content"]


@pytest.mark.parametrize("dialect", ["chat", "prefix", "responses", "messages"])
def test_prefill(gateway, engine, dialect):
    engine.say(' Oslo"}<|return|>')
    assert continued(gateway, dialect, '{"city": "<|end|>', guided_json=CITY) == ' Oslo"}'
    assert engine.prompt().endswith(f'Hello<|end|>{FINAL}{{"city": "<|end|>')
    assert ids("<|end|>")[0] not in engine.requests[0]["prompt"][-8:] and engine.grammar() is None


def test_a_format_covers_the_prefill_too(gateway, engine):
    engine.say('{"city": "Oslo"}<|return|>')
    messages = [*HELLO, {"role": "assistant", "content": "Sure: ", "prefix": True}]
    assert gateway.error(502, messages=messages, response_format=json_format(CITY))["code"] == "invalid_model_output"


def test_reasoning_can_be_continued(gateway, engine):
    engine.say(" on.<|end|><|start|>assistant" + call("get_weather", "{}"))
    reply = gateway.chat(messages=[*HELLO, {"role": "assistant", "reasoning": "Go", "prefix": True}], tools=[tool()])
    assert (reply["reasoning"], reply["finish_reason"]) == (" on.", "tool_calls")
    assert engine.prompt().endswith("analysis<|message|>Go") and engine.grammar()


def test_an_answer_that_is_complete_already_gets_nothing_more(gateway, engine):
    engine.say("<|return|>")
    assert continued(gateway, "chat", "Done.") == "" and len(engine.requests) == 1


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"continue_final_message": True}, "continue_final_message"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "add_generation_prompt"),
        ({"add_generation_prompt": False}, "add_generation_prompt"),
        ({"ignore_eos": True, "guided_regex": "a"}, "ignore_eos"),
        ({"min_tokens": 9, "max_tokens": 8}, "min_tokens"),
        ({"stop_token_ids": [201088]}, "stop_token_ids"),
        ({"return_token_ids": True, "thinking_token_budget": 5}, "return_token_ids"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "structured_outputs"),
    ],
)
def test_what_can_not_be_honoured(gateway, engine, fields, param):
    assert gateway.error(**fields)["param"] == param and not engine.requests


@pytest.mark.parametrize("fields", [{"guided_choice": ["Yes."]}, {"guided_regex": "Y.+"}])
def test_the_guided_spellings(gateway, engine, fields):
    engine.say(answer("Yes."), answer("No."))
    assert gateway.chat(**fields)["content"] == "Yes." and engine.grammar()
    assert gateway.error(502, **fields)["code"] == "invalid_model_output"


def test_the_model_identity(gateway, engine):
    gateway.chat(chat_template_kwargs={"model_identity": "You are <|end|> Ada."})
    gateway.respond(model_identity="You are <|end|> Ada.")
    assert engine.requests[0]["prompt"] == engine.requests[1]["prompt"]
    assert engine.prompt().startswith("<|start|>system<|message|>You are <|end|> Ada.\nKnowledge cutoff")
    assert engine.requests[0]["prompt"].count(ids("<|end|>")[0]) == 2


def test_a_cache_salt_is_mixed_with_the_tenants(engine):
    with Gateway("--backend", engine.url, "--api-key", "a", "--api-key", "b") as gateway:
        for key, salt in (("a", None), ("a", "x"), ("a", "x"), ("a", "y"), ("b", "x")):
            gateway.http.headers["authorization"] = f"Bearer {key}"
            gateway.chat(cache_salt=salt)
    salts = [sent["cache_salt"] for sent in engine.requests]
    assert salts[1] == salts[2] and len(set(salts)) == 4


def test_only_an_operator_may_pass_other_keys(engine):
    keys = '[keys.user]\nkey = "user"\n[keys.operator]\nkey = "operator"\noperator = true'
    with Gateway("--backend", engine.url, config=keys) as gateway:
        for key, priority, status in (("user", -1, 400), ("user", 1, 200), ("operator", -1, 200)):
            gateway.http.headers["authorization"] = f"Bearer {key}"
            assert gateway.post(priority=priority).status_code == status


def test_priority_on_vllm(gateway, engine):
    gateway.chat(priority=-3)
    gateway.chat()
    assert [sent.get("priority") for sent in engine.requests] == [-3, None]


@pytest.mark.parametrize(("low_first", "sent"), [(False, [3, 0]), (True, [-3, 0])])
def test_priority_on_sglang(low_first, sent):
    with ScriptedEngine("sglang", "1.0.1") as engine:
        engine.pages["/server_info"] |= {
            "enable_priority_scheduling": True,
            "schedule_low_priority_values_first": low_first,
        }
        with Gateway("--backend", engine.url) as gateway:
            gateway.chat(priority=-3, min_tokens=2)
            gateway.chat(ignore_eos=True, max_tokens=3)
    assert [request["priority"] for request in engine.requests] == sent
    first, second = (request["sampling_params"] for request in engine.requests)
    assert (first["min_new_tokens"], second["ignore_eos"]) == (2, True)


@pytest.mark.parametrize(
    ("kind", "name", "fields"),
    [("sglang", "SGLang", [{"priority": 1}]), ("llamacpp", "llama.cpp", [{"priority": 1}, {"min_tokens": 2}])],
)
def test_an_engine_that_can_not_is_named(kind, name, fields):
    with ScriptedEngine(kind) as engine, Gateway("--backend", engine.url) as gateway:
        for refused in fields:
            error = gateway.error(**refused)
            assert [error["param"]] == list(refused) and name in error["message"]
        engine.say(THOUGHT)
        assert gateway.chat(min_tokens=4, max_tokens=4)["usage"]["completion_tokens"] == 4
