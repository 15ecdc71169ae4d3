"""The raw routes on a real engine."""

import httpx
import pytest

from gateway.harmony import tokenizer
from harness import real_engines
from harness.harmony import NEXT, ids

PROMPT = "<|start|>user<|message|>Hi<|end|><|start|>assistant"
TURN = f"<|channel|>analysis<|message|>Let me ponder{NEXT}<|channel|>final<|message|>Hello from a tiny model!"


def test_a_rendered_prompt_gives_the_whole_turn(scripted, stream):
    fields = {"max_tokens": 50, "skip_special_tokens": False, "return_token_ids": True, "logprobs": 2}
    choices, usage = scripted.complete(stream, prompt=[PROMPT, PROMPT], **fields)
    for choice in choices:
        assert (choice["text"], choice["finish_reason"]) == (TURN, "stop")
        assert choice["token_ids"] == ids(TURN + "<|return|>")
        assert "".join(choice["logprobs"]["tokens"]) == TURN + "<|return|>"
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (2 * len(ids(PROMPT)), 2 * len(ids(TURN)) + 2)


@pytest.mark.parametrize("fields", [{"stop": " a ti"}, {"stop_token_ids": ids(" a")}])
def test_a_stop(scripted, stream, fields):
    (choice,), _ = scripted.complete(stream, prompt=ids(PROMPT), max_tokens=50, **fields)
    assert (choice["text"], choice["finish_reason"]) == ("analysisLet me ponderassistantfinalHello from", "stop")


@pytest.mark.parametrize("fields", [{"ignore_eos": True}, {"min_tokens": 40}])
def test_a_fixed_length(scripted, stream, fields):
    (choice,), usage = scripted.complete(stream, prompt=PROMPT, max_tokens=40, return_token_ids=True, **fields)
    assert (len(choice["token_ids"]), usage["completion_tokens"], choice["finish_reason"]) == (40, 40, "length")
    assert tokenizer.decode(choice["token_ids"]).startswith(TURN)


def test_the_tokenizer_agrees_with_the_engines(scripted):
    text = f"{PROMPT} Héllo 🌤"
    body = {"prompt": text} if real_engines.VLLM_ENV else {"content": text}
    own = httpx.post(f"{scripted.backend}/tokenize", json=body, trust_env=False).json()
    assert scripted.http.post("/tokenize", json={"prompt": text}).json()["tokens"] == own["tokens"]


@pytest.mark.skipif(not real_engines.VLLM_ENV, reason="llama.cpp can't score a prompt; `make test-vllm` runs this")
@pytest.mark.parametrize("max_tokens", [0, 1])
def test_a_prompts_scores_are_the_engines_own(babbling, max_tokens):
    body = {"prompt": "The cat sat on 🌤<|end|>", "echo": True, "logprobs": 2, "prompt_logprobs": 2, "temperature": 0}
    body |= {"max_tokens": max_tokens, "return_tokens_as_token_ids": True}
    own = httpx.post(f"{babbling.backend}/v1/completions", json=body, trust_env=False, timeout=60).json()["choices"][0]
    (ours,), _ = babbling.complete(**body)
    for column in ("tokens", "token_logprobs", "top_logprobs"):
        assert ours["logprobs"][column] == own["logprobs"][column]

    def ranked(choice):
        rows = choice["prompt_logprobs"][1:]
        return [{token: (each["logprob"], each["rank"]) for token, each in row.items()} for row in rows]

    assert ranked(ours) == ranked(own)
