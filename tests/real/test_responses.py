"""The SDK's Responses API, the gateway and a real engine."""

import re

from harness.gateway import Gateway
from harness.harmony import tool
from harness.real_engines import VLLM_ENV
from harness.responses import function, texts
from harness.schemas import Report
from tests.real.test_grammars import BIAS


def create(gateway, stream, **request):
    if not stream:
        return gateway.sdk.responses.parse(model="tiny", **request)
    with gateway.sdk.responses.stream(model="tiny", **request) as events:
        return events.get_final_response()


def test_a_stored_tool_loop(scripted, stream):
    first = create(scripted, stream, input="Weather in Paris?", tools=[function(strict=True)])
    assert (first.output[0].content[0].text, first.output[1].parsed_arguments) == ("Let me ponder", {"city": "Paris"})
    result = {"type": "function_call_output", "call_id": first.output[1].call_id, "output": "sunny"}
    second = scripted.sdk.responses.create(model="tiny", input=[result], previous_response_id=first.id)
    assert second.output_text == "It is sunny \U0001f324 today."


def test_a_format_with_nested_models(scripted, stream):
    assert isinstance(create(scripted, stream, input="Report.", text_format=Report).output_parsed, Report)


def test_restored_reasoning_keeps_the_prefix_cache(scripted):
    # The scripted model writes its header in the guide's form.
    with Gateway("--backend", scripted.backend, "--call-header", "constrain") as gateway:
        messages = [{"role": "user", "content": "Weather in Paris?" + " Please." * 80}]
        first = gateway.post(messages=messages, tools=[tool()]).json()
        (made,) = first["choices"][0]["message"]["tool_calls"]
        messages += [
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": made["id"], "content": "sun"},
        ]
        cached = gateway.chat(messages=messages, tools=[tool()])["usage"]["prompt_tokens_details"]["cached_tokens"]
    if VLLM_ENV:
        # It caches whole blocks, of 128 tokens on a CPU, and keeps the sliding window only where a prompt ended.
        assert cached == (first["usage"]["prompt_tokens"] - 1) // 128 * 128 > 0
    else:
        # The stop token was never fed to the model.
        assert cached == first["usage"]["total_tokens"] - 1


def test_a_custom_tools_grammar_is_enforced(babbling):
    definition = 'start: "BEGIN" LF row~1..2 "END"\nrow: ("+" | "-") /[a-c]{1,3}/ LF\n%import common.LF'
    for syntax, grammar in (("lark", definition), ("regex", r"BEGIN\n([-+][a-c]{1,3}\n){1,2}END")):
        custom = {
            "type": "custom",
            "name": "edit",
            "format": {"type": "grammar", "syntax": syntax, "definition": grammar},
        }
        choice = {"type": "custom", "name": "edit"}
        response = babbling.respond(stream=True, tools=[custom], tool_choice=choice, logit_bias=BIAS, seed=1)
        assert re.fullmatch(r"BEGIN\n([-+][a-c]{1,3}\n){1,2}END", *texts(response, "custom_tool_call"))


def test_tools_that_are_declared_by_type_give_valid_items(babbling):
    for kind in ("shell", "apply_patch"):
        request = {"tools": [{"type": kind}], "tool_choice": {"type": kind}, "logit_bias": BIAS, "seed": 1}
        assert babbling.respond(stream=True, **request)["output"][-1]["type"] == f"{kind}_call"
