"""How requests are spread by the tokens that engines have yet to read."""

import multiprocessing
import random

import pytest

from gateway.core.counters import SharedCounters
from gateway.core.token_ids import PackedIds
from gateway.routing.balancing import EngineLoad, choose
from gateway.routing.prefixes import PrefixIndex


def prompt(tokens, seed=0):
    """A longer one of the same seed goes on from a shorter one."""
    return random.Random(seed).choices(range(200_000), k=tokens)


@pytest.fixture
def counters():
    counters = SharedCounters(workers=2)
    with counters._lock_file:
        yield counters


def uncached_tokens(replica):
    return sum(backend.rank.uncached_tokens.total() for backend in replica.fleet.backends)


def test_only_new_tokens_count_and_only_until_the_first_token(replica):
    first = replica.request("k", prompt(20_000))
    assert uncached_tokens(replica) == 20_000
    first.answer()
    assert uncached_tokens(replica) == 0
    second = replica.request("k", prompt(21_000))
    assert 1000 <= uncached_tokens(replica) < 1400
    second.lose_engine()
    assert uncached_tokens(replica) == 0
    second.go_on()
    assert uncached_tokens(replica) == 21_000


def test_a_short_prompt_avoids_another_workers_long_one_and_its_conversation_stays_where_it_went(
    new_replica, urls, counters
):
    one, other = (new_replica(backend=urls, counters=counters) for _ in range(2))
    home = one.home("k")
    long = one.request("k", prompt(30_000))
    counters.worker = 1
    moved = other.home("k", prompt(2000, seed=1))
    assert long.attempt.backend.url == home != moved
    counters.release_worker(0)
    assert other.home("k", prompt(3000, seed=1)) == moved


@pytest.mark.parametrize(
    ("uncached", "replies", "prompt_tokens", "chosen"),
    [
        (30_000, 1, 40_000, "own"),
        (30_000, 1, 2000, "idle"),
        (0, 10, 2000, "own"),
        (0, 10, 100, "idle"),
        # Many requests with one long prompt.
        (0, 50, 40_000, "idle"),
    ],
)
def test_a_request_moves_when_that_gains_more_than_it_loses(uncached, replies, prompt_tokens, chosen):
    assert choose([EngineLoad("idle", 0, 0), EngineLoad("own", uncached, replies)], "own", prompt_tokens) == chosen


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_share_the_index_and_keys_do_not():
    index, ids = PrefixIndex(), PackedIds.of(prompt(5000))
    worker = multiprocessing.get_context("fork").Process(
        target=index.add, args=(b"k", ids, "b", index.find(b"k", ids, ["a", "b"]))
    )
    worker.start()
    worker.join()
    found = index.find(b"k", PackedIds.of(prompt(3000) + prompt(3000, seed=1)), ["a", "b"])
    assert found.url == "b" and 2600 < found.tokens <= 3010
    assert index.find(b"other", ids, ["a", "b"]).url is None is index.find(b"k", ids, ["a"]).url
