"""Stalls, with time that passes only as the tests say."""

import pytest

from gateway.core.counters import SharedCounters
from gateway.core.errors import EngineStalled
from gateway.engines.batching import LoadGauge
from gateway.engines.errors import ReplyPaused
from gateway.engines.timeouts import Timeouts
from gateway.engines.traffic import Reply, Traffic


def new_traffic(counters=None):
    counters = counters or SharedCounters()
    return Traffic(counters.counter("load"), counters.counter("steps"), LoadGauge(), Timeouts(stall=30))


def reply(prompt_tokens=0, may_move=True, **fields):
    return Reply(None, prompt_tokens, may_move=(lambda _: True) if may_move else None, **fields)


def first_stall(*replies, traffic=None, each_second=lambda: None, passes_checks=True):
    """The second in which a reply stalls, and the kind of its error."""
    traffic = traffic or new_traffic()
    for each in replies:
        traffic.open(each)
    for second in range(1, 1000):
        each_second()
        for _, error in traffic.advance(1, passes_checks=passes_checks):
            return second, type(error)
    return None


@pytest.mark.parametrize("tokens", [0, 5])
def test_a_silent_engine_loses_its_replies(tokens):
    assert first_stall(reply(tokens=tokens)) == (31, EngineStalled)


@pytest.mark.parametrize("tokens", [0, 5])
def test_an_only_engine_gets_ten_times_as_long(tokens):
    assert first_stall(reply(may_move=False, tokens=tokens)) == (301, EngineStalled)


@pytest.mark.parametrize("in_this_worker", [True, False])
def test_an_engine_that_speaks_to_others_has_only_paused_a_reply_or_queued_it(in_this_worker):
    def stall_of(waiting):
        counters = SharedCounters()
        own, other = new_traffic(counters), new_traffic(counters)

        def speak():
            (own if in_this_worker else other).has_spoken = True
            other.advance(1, passes_checks=True)

        return first_stall(waiting, traffic=own, each_second=speak)

    assert (stall_of(reply(tokens=5)), stall_of(reply())) == ((31, ReplyPaused), None)


def test_a_long_prompt_earns_time_for_those_behind_it_while_the_engine_passes_checks():
    assert first_stall(reply(), reply(81_920)) == (331, EngineStalled)
    assert first_stall(reply(), reply(81_920), passes_checks=False) == (31, EngineStalled)


def test_a_slow_client_is_no_stall():
    assert first_stall(reply(tokens=5, is_waiting=False)) is None


@pytest.mark.parametrize(("tokens", "expected"), [(0, [False, True]), (5, [False, False])])
def test_a_reply_that_waits_for_its_first_token_shows_a_queue(tokens, expected):
    traffic, seen = new_traffic(), []
    traffic.open(reply(tokens=tokens))
    for _ in expected:
        traffic.advance(1, passes_checks=True)
        seen.append(traffic.is_queueing())
    assert seen == expected
