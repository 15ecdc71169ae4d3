"""Limits and metrics, which must hold over several workers as they do in one."""

import concurrent.futures

import pytest

from harness.gateway import HELLO, Gateway, wait_for
from harness.harmony import answer
from harness.streams import ENDLESS, open_streams

KEYS = """
    [keys.operator]
    key = "operator"
    metrics = true
    [keys.few]
    key = "few"
    requests_per_minute = 5
    [keys.narrow]
    key = "narrow"
    concurrency = 3
"""


def post(gateway, key="operator", **fields):
    """On a new connection, which any worker may get."""
    headers = {"authorization": f"Bearer {key}", "connection": "close"}
    return gateway.http.post("/v1/chat/completions", json={"messages": HELLO, **fields}, headers=headers)


@pytest.fixture(scope="module", params=[1, 3], ids=["one worker", "three workers"])
def limited(request, shared_engine):
    flags = ("--workers", request.param, "--max-concurrency", 4, "--max-queue", 2)
    # So that a slow machine does not time a waiting request out.
    patient = {"gateway.core.bounds.QUEUE_SECONDS": 100}
    with Gateway("--backend", shared_engine.url, *flags, config=KEYS, constants=patient) as gateway:
        gateway.http.headers.update({"authorization": "Bearer operator", "connection": "close"})
        yield gateway


@pytest.fixture
def gateway(limited, engine):
    wait_for(lambda: limited.metric("running_replies") == 0)
    return limited


def test_requests_a_minute(gateway):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda _: post(gateway, "few"), range(12)))
    assert sorted(reply.status_code for reply in replies) == [200] * 5 + [429] * 7
    assert {reply.headers["x-ratelimit-limit-requests"] for reply in replies} == {"5"}
    assert replies[-1].headers["x-ratelimit-remaining-requests"] == "0"
    assert 1 < int(replies[-1].headers["retry-after"]) <= 12
    wait_for(lambda: gateway.metric("requests_total", key="few", status="429", error="rate_limit_exceeded") == 7)
    assert gateway.metric("requests_total", key="few", status="200") == 5


def test_a_keys_concurrency_counts_background_responses_too(gateway, engine):
    engine.say(ENDLESS)
    narrow = {"authorization": "Bearer narrow"}
    started = gateway.http.post("/v1/responses", json={"input": "Hi", "background": True}, headers=narrow).json()
    with open_streams(gateway, 2, "narrow"):
        wait_for(lambda: engine.open_replies == 3)
        engine.say(answer("Hello."))
        assert [post(gateway, "narrow").status_code for _ in range(6)] == [429] * 6
        assert post(gateway).status_code == 200
        gateway.http.post(f"/v1/responses/{started['id']}/cancel", headers=narrow)
        wait_for(lambda: post(gateway, "narrow").status_code == 200)


def test_the_queue_is_bounded_and_moves_on(gateway, engine):
    engine.say(ENDLESS)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        with open_streams(gateway, 4):
            wait_for(lambda: engine.open_replies == 4)
            engine.say(answer("Hello."))
            with open_streams(gateway, 2):
                wait_for(lambda: gateway.metric("queued_requests") == 2)
                refused = post(gateway, stream=True)
                assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
                assert "2 wait" in refused.json()["error"]["message"]
            wait_for(lambda: gateway.metric("queued_requests") == 0)
            waiting = pool.submit(post, gateway, n=4)
            wait_for(lambda: gateway.metric("queued_requests") == 1)
            assert not engine.requests
        assert len(waiting.result().json()["choices"]) == 4
    assert post(gateway, n=5).json()["error"]["param"] == "n"
