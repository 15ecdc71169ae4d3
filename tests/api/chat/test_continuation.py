"""Turns that the gateway continues: empty ones, and those whose reasoning budget is spent."""

import pytest

from harness.engine import Say, refusal
from harness.gateway import Gateway, wait_for
from harness.harmony import NEXT, THOUGHT, answer, ids, json_format, tool

ONLY_REASONING = "<|channel|>analysis<|message|>Let me think.<|return|>"
LONG_THOUGHT = Say("<|channel|>analysis<|message|>One two three" + " more" * 5000, pace=0.005, per_frame=2)
FINAL = "<|channel|>final<|message|>"


def added(engine, number=-1):
    """What a later leg's prompt has beyond the first."""
    assert engine.prompt(number).startswith(engine.prompt(0))
    return engine.prompt(number).removeprefix(engine.prompt(0))


@pytest.mark.parametrize(
    "empty",
    [ONLY_REASONING, f"{THOUGHT}{FINAL}<|return|>", f"{THOUGHT}<|call|>", f"{THOUGHT[:-9]}user<|message|>"],
    ids=["no answer", "empty answer", "no header", "invented user"],
)
def test_an_empty_turn_goes_on_into_the_answer(gateway, engine, empty, stream):
    engine.say(Say(empty, cached=32), Say("Eighteen.<|return|>", cached=64))
    reply = gateway.chat(stream, max_tokens=100)
    assert (reply["reasoning"], reply["content"], reply["finish_reason"]) == ("Let me think.", "Eighteen.", "stop")
    assert added(engine) == THOUGHT + FINAL
    assert engine.requests[1]["max_tokens"] == 100 - len(ids(empty))
    usage = reply["usage"]
    assert usage["completion_tokens"] == len(ids(empty + "Eighteen.<|return|>"))
    assert (usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (
        len(engine.requests[0]["prompt"]),
        32,
    )


def test_with_tools_the_model_chooses_its_channel(gateway, engine, stream):
    engine.say(ONLY_REASONING, "commentary to=functions.get_weather json<|message|>{}<|call|>")
    assert gateway.chat(stream, tools=[tool()])["calls"] == [{"name": "get_weather", "arguments": "{}"}]
    assert added(engine) == THOUGHT + "<|channel|>"
    assert engine.grammar(1) not in (None, engine.grammar(0))


def test_a_format_holds_in_the_continued_answer(gateway, engine, stream):
    engine.say(ONLY_REASONING, "7<|return|>")
    assert gateway.chat(stream, response_format=json_format({"type": "integer"}))["content"] == "7"
    assert '"format":{"type":"sequence","elements":[{"type":"json_schema"' in engine.grammar(1)


def test_a_turn_is_continued_only_once(gateway, engine, stream):
    engine.say(ONLY_REASONING, "<|return|>")
    reply = gateway.chat(stream)
    assert (reply["content"], reply["finish_reason"], len(engine.requests)) == ("", "stop", 2)


def test_with_no_tokens_left_an_empty_turn_is_length(gateway, engine, stream):
    engine.say(ONLY_REASONING)
    assert gateway.chat(stream, max_tokens=len(ids(ONLY_REASONING)))["finish_reason"] == "length"
    assert len(engine.requests) == 1


def test_a_failure_in_a_later_leg_is_an_error(gateway, engine):
    engine.say(ONLY_REASONING, refusal("out of memory", 500))
    assert "out of memory" in gateway.events()[-1]["error"]["message"]


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking_token_budget": 2},
        {"reasoning": {"max_tokens": 2}},
        {"thinking": {"type": "enabled", "budget_tokens": 2}},
    ],
)
def test_when_the_budget_is_spent_the_model_answers(gateway, engine, fields, stream):
    engine.say(LONG_THOUGHT, "Done.<|return|>")
    reply = gateway.chat(stream, **fields)
    assert (reply["reasoning"], reply["content"], reply["finish_reason"]) == ("One two", "Done.", "stop")
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 2
    assert added(engine) == f"<|channel|>analysis<|message|>One two{NEXT}{FINAL}"
    wait_for(lambda: engine.open_replies == 0, 5)


def test_a_model_that_reasons_again_is_made_to_answer(gateway, engine):
    engine.say(LONG_THOUGHT, "analysis<|message|>More and more", "Done.<|return|>")
    reply = gateway.chat(tools=[tool()], thinking_token_budget=2)
    assert (reply["reasoning"], reply["content"]) == ("One two", "Done.")
    assert added(engine, 1).endswith(f"two{NEXT}<|channel|>") and added(engine, 2).endswith(f"two{NEXT}{FINAL}")


def test_the_budget_setting_is_a_default(engine):
    with Gateway("--backend", engine.url, "--reasoning-budget", 1) as gateway:
        engine.say(LONG_THOUGHT, "Done.<|return|>", answer("Unhurried."))
        assert gateway.chat()["reasoning"] == "One"
        assert gateway.chat(thinking_token_budget=-1)["reasoning"] == "Let me think."
