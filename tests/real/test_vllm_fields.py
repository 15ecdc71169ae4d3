"""vLLM's own fields of Chat on a real engine."""

import pytest

from gateway.harmony import tokenizer
from harness.gateway import HELLO, events_in
from harness.harmony import NEXT, ids, tool

THOUGHT = f"<|channel|>analysis<|message|>Let me ponder{NEXT}"


@pytest.mark.parametrize("fields", [{"ignore_eos": True}, {"min_tokens": 40}])
def test_a_fixed_length(scripted, stream, fields):
    reply = scripted.chat(stream, max_tokens=40, **fields)
    assert (reply["usage"]["completion_tokens"], reply["finish_reason"]) == (40, "length")
    assert reply["content"].startswith("Hello from a tiny model!")


def test_a_prefill_is_continued(scripted, stream):
    messages = [*HELLO, {"role": "assistant", "content": "Hello from"}]
    reply = scripted.chat(stream, messages=messages, continue_final_message=True)
    assert (reply["reasoning"], reply["content"], reply["finish_reason"]) == ("", " a tiny model!", "stop")


def test_every_sampled_id_has_its_score(scripted):
    reply = scripted.post(return_token_ids=True, logprobs=True, return_tokens_as_token_ids=True).json()
    (choice,) = reply["choices"]
    assert choice["token_ids"] == ids(f"{THOUGHT}<|channel|>final<|message|>Hello from a tiny model!<|return|>")
    assert [each["token"] for each in choice["logprobs"]["content"]] == [f"token_id:{at}" for at in choice["token_ids"]]
    chunks = events_in(scripted.post(stream=True, return_token_ids=True).text)[:-1]
    assert [token for chunk in chunks for token in chunk["choices"][0].get("token_ids", ())] == choice["token_ids"]
    assert chunks[0]["prompt_token_ids"] == reply["prompt_token_ids"]


def test_a_tool_loop_is_replayed_token_for_token(scripted):
    fields = {"tools": [tool()], "return_token_ids": True}
    first = scripted.post(**fields).json()
    message, sampled = first["choices"][0]["message"], first["choices"][0]["token_ids"]
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "sunny"}
    second = scripted.post(messages=[*HELLO, message, result], **fields).json()
    so_far = first["prompt_token_ids"] + sampled
    assert "<|constrain|>" in tokenizer.decode(sampled)
    assert second["prompt_token_ids"][: len(so_far)] == so_far
    assert tokenizer.decode(second["prompt_token_ids"][len(so_far) :]).startswith("<|start|>functions.get_weather")
    assert second["choices"][0]["message"]["content"] == "It is sunny 🌤 today."
