"""The adapters on replies recorded from the real engines."""

import json

import pytest

from gateway.core.errors import ContextOverflow, EngineFailure, EngineRefusal
from gateway.engines.base import Description
from gateway.engines.detection import ADAPTERS
from gateway.harmony import tokenizer
from harness.engine import Replay
from harness.harmony import NEXT, call, ids, records
from tests.engines.adapters import generate

RECORDED = {(kind, record["id"]): record for kind in ADAPTERS for record in records(f"wire/{kind}.jsonl")}
THOUGHT = f"<|channel|>analysis<|message|>Let me ponder{NEXT}"
FINAL = f"{THOUGHT}<|channel|>final<|message|>"
each_engine = pytest.mark.parametrize("kind", ADAPTERS)


def replay(engine, kind, name, piece=2**20):
    record = RECORDED[kind, f"{name}-stream"]
    return generate(engine, kind, Replay(record["body"], record["status"], piece))


@each_engine
@pytest.mark.parametrize("piece", [97, 2**20])
@pytest.mark.parametrize(
    ("name", "text", "finish"),
    [
        ("stop-return", f"{FINAL}Hello from a tiny model!<|return|>", "stop"),
        ("stop-call", THOUGHT + call("get_weather", '{"city":"Paris"}'), "stop"),
        ("split-character", f"{FINAL}It is sunny \U0001f324 today.<|return|>", "stop"),
        ("length", "<|channel|>analysis<|message|>Let me", "length"),
    ],
)
def test_replies(engine, kind, name, text, finish, piece):
    batch = replay(engine, kind, name, piece)
    assert (batch.ids, batch.finish) == (ids(text), finish)
    assert batch.count == len(batch.ids)


@each_engine
def test_a_limit_inside_a_character(engine, kind):
    batch = replay(engine, kind, "length-inside-character")
    assert tokenizer.decode(batch.ids).startswith(f"{FINAL}It is sunny")
    assert (batch.count, batch.finish) == (16, "length")


@pytest.mark.parametrize(("kind", "cached"), [("sglang", 110), ("llamacpp", 110)])
def test_cached_tokens(engine, kind, cached):
    assert replay(engine, kind, "stop-call").cached == cached


@each_engine
def test_a_prompt_that_is_too_long(engine, kind):
    with pytest.raises(ContextOverflow):
        replay(engine, kind, "overflow-prompt")


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_a_refused_grammar(engine, kind):
    with pytest.raises(EngineRefusal, match="structural_tag"):
        replay(engine, kind, "bad-grammar")


@each_engine
def test_a_stream_without_its_finish_frame(engine, kind):
    frames = RECORDED[kind, "stop-return-stream"]["body"].split("\n\n")
    with pytest.raises(EngineFailure, match="ended before"):
        generate(engine, kind, Replay("\n\n".join([*frames[:10], ""])))


def test_llama_cpp_takes_structure_from_ids_when_it_drops_some(engine):
    frames = [
        {"content": "<|end|>\ufffd<|end|>", "tokens": [200007], "stop": False, "tokens_predicted": 3},
        {"stop": True, "stop_type": "limit", "tokens_predicted": 3},
    ]
    batch = generate(engine, "llamacpp", Replay("".join(f"data: {json.dumps(frame)}\n\n" for frame in frames)))
    assert batch.ids == [*tokenizer.encode("<|end|>\ufffd"), 200007]


def test_what_sglang_is_sent(engine):
    generate(engine, "sglang", Replay(RECORDED["sglang", "length-stream"]["body"]), seed=3, top_p=0)
    sent = engine.requests[0]
    parameters = sent["sampling_params"]
    assert (sent["input_ids"], parameters["max_new_tokens"], parameters["sampling_seed"]) == ([1, 2], 60, 3)
    assert 200012 in parameters["stop_token_ids"] and 0 < parameters["top_p"] < 1e-6 and "seed" not in parameters


def test_what_llama_cpp_is_sent(engine):
    replay(engine, "llamacpp", "length")
    assert [engine.requests[0][name] for name in ("temperature", "top_p", "top_k", "min_p")] == [1, 1, 0, 0]
    assert engine.headers[0]["connection"] == "close"


@pytest.mark.parametrize(
    ("kind", "version", "expected"),
    [
        ("vllm", "0.26.0", None),
        ("vllm", "0.27.1", None),
        ("vllm", "0.28.0", "tag-by-text"),
        ("vllm", "0.34.1+cpu", "tag-by-text"),
        ("vllm", "0.35.0", "tag-by-id"),
        ("vllm", "0.1.dev1+gabc", "tag-by-text"),
        ("vllm", None, "tag-by-text"),
        ("sglang", "1.0.0", "tag-by-text"),
        ("sglang", "1.0.1.post2", "tag-by-id"),
        ("sglang", None, "tag-by-text"),
        ("llamacpp", None, "gbnf"),
    ],
)
def test_the_grammar_format_follows_the_version(kind, version, expected):
    assert ADAPTERS[kind](None, Description("tiny", 256, version), None, None).grammar_format() == expected
