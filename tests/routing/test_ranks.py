"""Data-parallel ranks behind one URL."""

import pytest

from gateway.engines.errors import ReplyPaused, engine_error
from harness.engine import ScriptedEngine
from harness.gateway import Gateway, wait_for

HEADER = "x-data-parallel-rank"


def with_ranks(kind, count):
    engine = ScriptedEngine(kind)
    engine.ranks, engine.pages["/server_info"]["internal_states"] = count, [{}] * count
    return engine


def ranks_asked(engine):
    pairs = zip(engine.requests, engine.headers, strict=True)
    return [body.get("routed_dp_rank", headers.get(HEADER)) for body, headers in pairs]


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_conversation_keeps_its_rank(new_replica, kind, count):
    with with_ranks(kind, count) as engine:
        replica = new_replica(backend=engine.url)
        for key in [*range(40)] * 2:
            replica.request(str(key)).send()
        asked = ranks_asked(engine)
    assert asked[:40] == asked[40:] and set(map(str, asked)) == ({"0", "1", "2"} if count > 1 else {"None"})


def test_sglang_chooses_for_itself_where_ranks_can_be_inactive(new_replica):
    with with_ranks("sglang", 3) as engine:
        engine.pages["/server_info"]["elastic_ep_backend"] = "mooncake"
        assert len(new_replica(backend=engine.url).pool().backends) == 1


@pytest.mark.parametrize(
    ("message", "ranks"),
    [
        ("data_parallel_rank 65535 is out of range [0, 2).", (0, 1)),
        ("routed_dp_rank=5 out of range [0, 3)", (0, 1, 2)),
        ("data parallel rank 65535 is not connected to this frontend; connected ranks: [4, 5]", (4, 5)),
    ],
)
def test_each_front_ends_refusal_names_its_ranks(message, ranks):
    assert engine_error(message, 400).ranks == ranks


def test_a_silent_reply_moves_to_another_server_rather_than_another_rank(new_replica):
    with with_ranks("vllm", 4) as a, with_ranks("vllm", 4) as b:
        replica = new_replica(backend=[a.url, b.url])
        for key in range(10):
            request = replica.request(str(key)).answer()
            first = request.attempt.backend
            request.lose_engine(ReplyPaused(30))
            assert request.go_on().server is not first.server


def test_no_request_fails_when_the_engine_comes_back_with_fewer_ranks():
    with with_ranks("vllm", 8) as engine, Gateway("--backend", engine.url) as gateway:
        wait_for(lambda: gateway.metric("engine_up") == 8)
        engine.ranks = 2
        assert {gateway.chat(prompt_cache_key=str(key))["content"] for key in range(10)} == {"Hello."}
        assert gateway.metric("engine_up") == 2
