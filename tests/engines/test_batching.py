import asyncio
from unittest.mock import AsyncMock, MagicMock

import pytest

from gateway.core.options import Sampling
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Description, Generation
from gateway.engines.batching import LoadGauge, TokenRate
from gateway.engines.vllm import Vllm, _without_echo
from harness.engine import Say
from harness.gateway import Gateway
from harness.harmony import answer


@pytest.mark.parametrize(
    ("replies", "seconds_a_token", "tokens"),
    [(23, 0.01, 1), (24, 0.01, 6), (24, 0.025, 3), (24, 0.09, 1), (24, 0.0001, 16), (24, None, 1)],
)
def test_a_frame_holds_its_first_token_for_about_50_ms_and_only_under_load(replies, seconds_a_token, tokens):
    gauge = LoadGauge()
    gauge.add(replies)
    rate = TokenRate(gauge)
    if seconds_a_token:
        rate.note(seconds_a_token)
    assert rate.tokens_a_frame() == tokens


def test_an_engine_that_slows_down_is_believed_at_once():
    gauge = LoadGauge()
    gauge.add(100)
    rate = TokenRate(gauge)
    for seconds_a_token in (0.001, 0.001, 0.2):
        rate.note(seconds_a_token)
    assert rate.tokens_a_frame() == 1


@pytest.mark.parametrize(("seconds_a_token", "tokens"), [(None, 16), (0.001, 256), (0.005, 101), (0.05, 11), (5, 1)])
def test_frames_that_nobody_watches_are_large_but_never_pass_for_a_stall(seconds_a_token, tokens):
    rate = TokenRate(LoadGauge())
    if seconds_a_token:
        rate.note(seconds_a_token)
    assert rate.tokens_a_frame(is_watched=False) == tokens


@pytest.mark.parametrize("flags", [(), ("--stream-interval", "1")], ids=["by default", "turned off"])
def test_many_replies_get_the_same_text_in_larger_frames(engine, flags):
    engine.say(Say(answer(" more" * 200), pace=0.001))
    with Gateway("--backend", engine.url, *flags) as gateway:
        alone = gateway.chat(stream=True)
        many, _ = gateway.choices(stream=True, n=30)
    assert {choice["content"] for choice in many} == {alone["content"]}
    first, *others = [request.get("stream_interval", 1) for request in engine.requests]
    assert first == 1 and (others[0] > 1) == (not flags)


def test_only_the_echo_is_cut_from_a_frame():
    frame = b'{"text":"\\"prompt_token_ids\\":[1]","prompt_token_ids": [1, 2],"token_ids":[3]}'
    assert _without_echo(frame) == frame.replace(b"[1, 2]", b"[]")


def test_frames_with_many_candidates_hold_fewer_tokens():
    rate = TokenRate(LoadGauge())
    rate.note(0.001)
    assert [rate.tokens_a_frame(is_watched=False, candidates=count) for count in (0, 1, 20)] == [256, 128, 12]


@pytest.mark.parametrize(("frames_a_read", "waits"), [(10, 3), (2000, 0)], ids=["keeping up", "backlog"])
def test_a_backlog_comes_in_small_batches_with_no_wait_for_more(monkeypatch, frames_a_read, waits):
    reads = [b'data: {"choices":[{"token_ids":[7]}]}\n\n' * frames_a_read] * 3
    exchange = MagicMock(status=200)
    exchange.__aiter__.return_value = [*reads, b'data: {"choices":[{"finish_reason":"stop"}]}\n\n']
    (gauge := LoadGauge()).add(100)
    transport, traffic = MagicMock(post=lambda *_: exchange), MagicMock(token_rate=TokenRate(gauge))
    monkeypatch.setattr(asyncio, "sleep", sleep := AsyncMock())

    async def batch_sizes():
        batches = Vllm(transport, Description("tiny"), traffic, None).generate(
            Generation(PackedIds.of([1]), 9999, Sampling())
        )
        return [len(batch.ids) async for batch in batches]

    sizes = asyncio.run(batch_sizes())
    assert (sum(sizes), sleep.await_count) == (3 * frames_a_read, waits) and max(sizes) < 500
