"""The OpenAI SDK, the gateway and a real engine that runs the scripted model."""

import openai
import pytest

from gateway.harmony import markers
from harness.gateway import HELLO, run_command
from harness.harmony import tool
from harness.schemas import Report

AFTER_A_CALL = [
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "1", "content": "sunny"},
]
SUNNY = "It is sunny \U0001f324 today."


def complete(gateway, stream, **request):
    completions = gateway.sdk.chat.completions
    if not stream:
        return completions.parse(model="tiny", **request)
    with completions.stream(model="tiny", stream_options={"include_usage": True}, **request) as events:
        return events.get_final_completion()


def test_a_tool_loop(scripted, stream):
    messages, tools = [{"role": "user", "content": "Weather in Paris?"}], [tool(strict=True)]
    first = complete(scripted, stream, messages=messages, tools=tools)
    message = first.choices[0].message
    (made,) = message.tool_calls
    assert (made.function.name, made.function.arguments) == ("get_weather", '{"city":"Paris"}')
    assert (message.reasoning, message.content or "", first.choices[0].finish_reason) == (
        "Let me ponder",
        "",
        "tool_calls",
    )
    messages += [message, {"role": "tool", "tool_call_id": made.id, "content": "sunny"}]
    second = complete(scripted, stream, messages=messages, tools=tools)
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == (SUNNY, "stop")
    assert (second.usage.completion_tokens, second.usage.completion_tokens_details.reasoning_tokens) == (20, 3)


def test_the_model_and_its_context_are_detected(scripted):
    (model,) = scripted.sdk.models.list()
    assert (model.id, model.max_model_len) == ("tiny", 4096)
    with pytest.raises(openai.BadRequestError, match="context_length_exceeded"):
        complete(scripted, False, messages=[{"role": "user", "content": "word " * 4096}])


def test_a_prompt_that_nearly_fills_the_context(scripted, stream):
    reply = scripted.chat(stream, messages=[{"role": "user", "content": " a" * 4020}], max_tokens=32000)
    assert (reply["finish_reason"], reply["usage"]["total_tokens"]) == ("length", 4096)


def test_a_repeated_prompt_is_cached(scripted, stream):
    usages = [scripted.chat(stream, messages=[{"role": "user", "content": " b" * 600}])["usage"] for _ in range(2)]
    assert usages[1]["prompt_tokens_details"]["cached_tokens"] > 500


def test_a_limit_inside_a_character(scripted, stream):
    reply = scripted.chat(stream, messages=AFTER_A_CALL, max_tokens=16)
    assert (reply["content"].strip(), reply["finish_reason"], reply["usage"]["completion_tokens"]) == (
        "It is sunny",
        "length",
        16,
    )


def test_logprobs(scripted, stream):
    entries = scripted.chat(stream, messages=AFTER_A_CALL, logprobs=True, top_logprobs=2)["logprobs"]
    assert b"".join(bytes(entry["bytes"]) for entry in entries).decode() == SUNNY
    assert all(-0.1 < entry["logprob"] <= 0 and len(entry["top_logprobs"]) == 2 for entry in entries)


def test_choices_stop_strings_and_sampling_fields(scripted, stream):
    fields = {"top_p": 0, "top_k": 5, "min_p": 0.1, "seed": -7, "presence_penalty": 0.1, "repetition_penalty": 1.01}
    choices, _ = scripted.choices(stream, n=3, stop="a ti", **fields)
    assert [choice["content"] for choice in choices] == ["Hello from "] * 3


def test_back_to_back_streams(scripted):
    assert {scripted.chat(stream=True)["content"] for _ in range(40)} == {"Hello from a tiny model!"}


def test_tool_choice_none_overrules_the_model(scripted, stream):
    reply = scripted.chat(stream, tools=[tool()], tool_choice="none", max_tokens=300)
    # Kept from its call, the scripted model may begin again, as often as the grammar lets it.
    assert not reply["calls"] and reply["reasoning"].startswith("Let me ponder") and reply["finish_reason"] == "stop"


def test_a_format_with_nested_models(scripted, stream):
    completion = complete(scripted, stream, messages=HELLO, response_format=Report)
    assert isinstance(completion.choices[0].message.parsed, Report)


def test_a_format_leaves_the_model_free_to_call(scripted, stream):
    completion = complete(scripted, stream, messages=HELLO, response_format=Report, tools=[tool(strict=True)])
    assert completion.choices[0].message.tool_calls[0].function.parsed_arguments == {"city": "Paris"}


def test_a_reasoning_budget(scripted, stream):
    reply = scripted.chat(stream, thinking_token_budget=2)
    assert (reply["reasoning"], reply["content"]) == ("Let me", "Hello from a tiny model!")


def test_a_hang_up_frees_the_engine(babbling, stream):
    # Long enough to keep the engine busy for longer than the next request waits.
    endless = {"n": 100, "logit_bias": {str(stop): -100 for stop in markers.STOPS} | {"64": 100}}
    with pytest.raises(openai.APITimeoutError):
        request = {"model": "tiny", "messages": HELLO, "timeout": 1, "stream": stream}
        # Text without a header is held back, so a stream falls silent too.
        list(babbling.sdk.chat.completions.create(**request, **endless))
    assert babbling.chat(max_tokens=1, logit_bias={"64": 100})["finish_reason"] == "length"


def test_invalid_utf8_does_not_end_the_turn(babbling, stream):
    reply = babbling.chat(stream, reasoning_effort="none", logit_bias={"187": 100}, max_tokens=4)
    assert (reply["content"], reply["finish_reason"], reply["usage"]["completion_tokens"]) == (
        "\ufffd" * 4,
        "length",
        4,
    )


def test_the_doctor_finds_the_engine_fit(scripted):
    result = run_command("doctor", "--backend", scripted.backend, "--trials", 1)
    assert result.returncode == 0, result.stdout + result.stderr
    for line in (
        "token ids       ok",
        "stop ids        ok",
        "warn  only 4096 tokens",
        "enforced",
        "prefix cache    ok",
    ):
        assert line in result.stdout
    # The scripted model knows the first question only.
    assert result.stdout.count("0% of loops, 2 of 6 steps") == 6
