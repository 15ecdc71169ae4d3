import pytest

from harness import real_engines
from harness.gateway import Gateway, wait_for
from harness.harmony import tool

# vLLM caches whole blocks, of this size on a CPU.
BLOCK = 128 if real_engines.VLLM_ENV else 1


@pytest.fixture
def backend(request, scripted_gguf):
    if real_engines.VLLM_ENV:
        yield request.getfixturevalue("scripted").backend
    else:
        with real_engines.llama_with_default_cache(scripted_gguf) as url:
            yield url


def test_after_a_tool_loop_the_user_waits_only_for_the_new_message(backend):
    flags = ["--engine-version", "0.35.0"] if real_engines.VLLM_ENV else []
    with Gateway("--backend", backend, "--warm-prompts", *flags) as gateway:

        def turn(*new):
            messages.extend(new)
            reply = gateway.post(messages=messages, tools=[tool()]).json()
            messages.append(reply["choices"][0]["message"])
            return reply["usage"]

        messages = []
        turn({"role": "user", "content": "Weather in Lyon?"})
        turn({"role": "tool", "tool_call_id": messages[-1]["tool_calls"][0]["id"], "content": " sun" * 1300})
        wait_for(lambda: gateway.metric("warming_tokens_total", kind="warmed") > 1300, 120)
        usage = turn({"role": "user", "content": "Thanks."})
        assert gateway.metric("warming_tokens_total", kind="used") > 1300
    assert usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"] < 8 + BLOCK
