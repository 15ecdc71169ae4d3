"""`return_token_ids`, and calls that come back to the model exactly as it sampled them."""

import json

import pytest

from harness.engine import Say, logprob_of
from harness.gateway import HELLO, Gateway
from harness.harmony import THOUGHT, answer, ids, tool

# The recipient comes first, and "Oslo" is split as no tokenizer would.
ODD_CALL = [
    *ids(f'{THOUGHT} to=functions.get_weather<|channel|>commentary <|constrain|>json<|message|>{{"city": "O'),
    *(token for letter in "slo" for token in ids(letter)),
    *ids('"}<|call|>'),
]
RESULT = ids(
    "<|start|>functions.get_weather to=assistant<|channel|>commentary<|message|>Sleet<|end|><|start|>assistant"
)


def sampled(gateway, stream, **fields):
    fields |= {"return_token_ids": True, "logprobs": True, "return_tokens_as_token_ids": True, "top_logprobs": 1}
    chunks = gateway.events(**fields)[:-1] if stream else [gateway.post(**fields).json()]
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    assert not any("prompt_token_ids" in chunk for chunk in chunks[1:])
    entries = [entry for choice in choices if choice["logprobs"] for entry in choice["logprobs"]["content"]]
    return (
        chunks[0]["prompt_token_ids"],
        [token for choice in choices for token in choice.get("token_ids", ())],
        entries,
    )


def test_every_id_comes_back_with_its_score(gateway, engine, stream):
    engine.say(ODD_CALL)
    prompt, output, entries = sampled(gateway, stream, tools=[tool()])
    assert (prompt, output) == (engine.requests[0]["prompt"], ODD_CALL)
    assert [(entry["token"], entry["logprob"]) for entry in entries] == [
        (f"token_id:{token}", logprob_of(token)) for token in ODD_CALL
    ]
    assert entries[0]["top_logprobs"][0]["token"] == f"token_id:{ODD_CALL[0]}"


def test_what_the_gateway_writes_of_a_header_belongs_to_the_prompt(gateway, engine):
    engine.say("Yes.<|return|>")
    prompt, output, _ = sampled(gateway, False, reasoning_effort="none")
    assert (prompt, output) == (engine.requests[0]["prompt"], ids("Yes.<|return|>"))


def test_such_a_turn_is_neither_rescued_nor_tried_again(gateway, engine):
    engine.say(empty := "<|channel|>analysis<|message|>Hm.<|return|>")
    assert sampled(gateway, False)[1] == ids(empty)
    assert gateway.error(502, return_token_ids=True, guided_choice=["a"])["code"] == "invalid_model_output"
    assert len(engine.requests) == 2


def test_it_does_not_move_to_another_engine_under_a_grammar(fleet, front):
    fleet.say(Say(ODD_CALL[:6], fault="error"))
    assert "unbroken" in front.error(502, return_token_ids=True, tools=[tool()])["message"]
    assert sum(fleet.asked()) == 1


def next_prompt(gateway, engine, change=lambda message: None, then=(), **fields):
    """Returns the prompt after the call's result, and what exact replay would make it."""
    engine.say(ODD_CALL, answer("Sleet."))
    message = gateway.post(tools=[tool()], **fields).json()["choices"][0]["message"]
    change(message)
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Sleet"}
    gateway.chat(messages=[*HELLO, message, result, *then], tools=[tool()])
    return engine.requests[1]["prompt"], [*engine.requests[0]["prompt"], *ODD_CALL, *RESULT]


def set_arguments(text):
    return lambda message: message["tool_calls"][0]["function"].update(arguments=text)


@pytest.mark.parametrize(
    ("change", "is_replayed"),
    [
        (lambda message: None, True),
        (lambda message: message.pop("reasoning"), True),
        (set_arguments('{"city":"Oslo"}'), True),
        (set_arguments('{"city": "Rome"}'), False),
        (lambda message: message.update(reasoning="Edited."), False),
        (lambda message: message.update(content="Added."), False),
    ],
)
def test_a_call_that_comes_back_unchanged_is_replayed(gateway, engine, change, is_replayed):
    prompt, exact = next_prompt(gateway, engine, change, return_token_ids=True)
    assert (prompt == exact) == is_replayed


def test_the_reasoning_of_a_finished_loop_is_not_replayed(gateway, engine):
    next_prompt(gateway, engine, then=[{"role": "assistant", "content": "Sleet."}, *HELLO], return_token_ids=True)
    assert "Let me think." not in engine.prompt()


def test_as_written_gives_it_to_every_client(engine):
    with Gateway("--backend", engine.url, "--call-header", "as-written") as gateway:
        prompt, exact = next_prompt(gateway, engine)
        assert prompt == exact
        engine.say(ODD_CALL, answer("Sleet."))
        request = {"messages": HELLO, "tools": [{"name": "get_weather", "input_schema": {"type": "object"}}]}
        (use,) = gateway.http.post("/v1/messages", json=request).json()["content"]
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": "Sleet"}
        history = [*HELLO, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
        gateway.http.post("/v1/messages", content=json.dumps(request | {"messages": history}))
        assert engine.requests[1]["prompt"] == [*engine.requests[0]["prompt"], *ODD_CALL, *RESULT]
