"""The adapter on exchanges recorded from vLLM's Rust front end, over the engine core of `benchmarks/peers`."""

import pytest
from aiohttp import web
from msgspec import Raw
from msgspec.json import encode

from gateway.core.errors import EngineRefusal
from gateway.core.options import Sampling
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Batch, Generation
from harness.engine import ScriptedEngine
from harness.gateway import Gateway
from harness.harmony import NEXT, ids, records
from tests.engines.test_detection import with_fleet

TOKEN_ROUTE = "/inference/v1/generate"
SAID = ids(f"<|channel|>analysis<|message|>Hm{NEXT}<|channel|>final<|message|>Sunny \U0001f324<|return|>")
PROMPT = PackedIds.of([1000, 1001, 1002])
EVERY_SETTING = Sampling(0.5, 0.75, top_k=9, seed=3, top_logprobs=2, ignore_eos=True, min_tokens=2, priority=-5)
GENERATIONS = {
    "plain": Generation(PROMPT, 60, Sampling()),
    "every setting": Generation(PROMPT, 6, EVERY_SETTING, stream_interval=4, grammar=Raw(b'"{}"'), cache_salt="salt"),
    "logit bias": Generation(PROMPT, 1, Sampling(logit_bias={13: -100})),
    "scored prompt": Generation(PROMPT, 1, Sampling(), prompt_logprobs=1),
    "bad grammar": Generation(PROMPT, 1, Sampling(), grammar=Raw(encode('{"value": "uncompilable"}'))),
}


class RecordedRust(ScriptedEngine):
    """Answers only the very requests that the real program was sent."""

    has_scale_out = True

    async def handle(self, request):
        self.paths_asked.append(request.path)
        sent = await request.json() if request.can_read_body else None
        for record in records("wire/vllm-rust.jsonl"):
            is_for_route = (record["scale_out"], record["path"]) == (self.has_scale_out, request.path)
            if is_for_route and (record["request"] == sent or record["status"] == 403):
                return web.Response(status=record["status"], text=record["body"])
        return web.Response(status=500, text=f"This was not recorded: {sent}")


@pytest.fixture(params=[False, True], ids=["completions", "token-route"])
def rust(request):
    with RecordedRust() as engine:
        engine.has_scale_out = request.param
        yield engine


async def whole_reply(backend, name):
    whole = Batch()
    async for batch in (await backend.engine()).generate(GENERATIONS[name]):
        whole.ids += batch.ids
        whole.logprobs += batch.logprobs
        whole.prompt_logprobs = [*whole.prompt_logprobs, *batch.prompt_logprobs]
        whole.cached, whole.finish = batch.cached or whole.cached, batch.finish or whole.finish
    return whole


def generate(engine, name):
    return with_fleet(lambda fleet: whole_reply(fleet.backends[0], name), backend=engine.url, model_name="gpt-oss-20b")


def test_a_reply_comes_by_the_cheapest_open_route(rust):
    batch = generate(rust, "plain")
    assert (batch.ids, batch.finish, batch.cached) == (SAID, "stop", 2)
    assert rust.paths_asked[-1] == (TOKEN_ROUTE if rust.has_scale_out else "/v1/completions")


def test_logprobs_in_frames_of_several_tokens(rust):
    batch = generate(rust, "every setting")
    assert (batch.ids, batch.finish) == (SAID[:6], "length")
    scores = [(*each.ids, each.value, list(each.top_ids), list(each.top_values)) for each in batch.logprobs]
    assert scores == [(token, -2.5, [64, 65], [-0.25, -0.5]) for token in SAID[:6]]


def test_a_logit_bias_avoids_the_route_that_cannot_parse_it(rust):
    assert generate(rust, "logit bias").ids == SAID[:1] and rust.paths_asked[-1] == "/v1/completions"


def test_a_scored_prompt(rust):
    first, *rest = generate(rust, "scored prompt").prompt_logprobs
    assert first is None
    assert [(*each.ids, each.value, each.rank, *each.top_ids) for each in rest] == [
        (1001, -2.5, 7, 64),
        (1002, -2.5, 7, 64),
    ]


def test_a_grammar_that_the_core_cannot_compile(rust):
    with pytest.raises(EngineRefusal, match="Invalid structured outputs"):
        generate(rust, "bad grammar")


class RestartedRust(RecordedRust):
    """Generates whatever it is asked on `/v1/completions`."""

    async def handle(self, request):
        handler = ScriptedEngine if request.path == "/v1/completions" else RecordedRust
        return await handler.handle(self, request)


def test_a_restart_without_the_route_is_no_bad_key():
    with RestartedRust() as engine, Gateway("--backend", engine.url, "--model-name", "gpt-oss-20b") as gateway:
        gateway.wait_until_ready()
        engine.has_scale_out = False
        assert "restarted without --enable-scale-out" in gateway.error(503)["message"]
        assert gateway.chat()["content"] == "Hello." and "--backend-key" not in gateway.log()
