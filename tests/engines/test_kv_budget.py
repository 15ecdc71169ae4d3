import asyncio
import copy

import pytest

from gateway.core.counters import SharedCounters
from gateway.engines.kv_budget import KvBudget


@pytest.fixture
def two_workers():
    first = SharedCounters(2)
    second = copy.copy(first)
    second.worker = 1
    with first._lock_file:
        yield first, [KvBudget(counters, "engine", 100) for counters in (first, second)]


async def waiting(budget, tokens):
    task = asyncio.create_task(budget.reserve(tokens))
    await asyncio.sleep(0.001)
    assert not task.done()
    return task


def test_requests_queue_oldest_first_across_workers_once_the_cache_is_known_to_be_shared(two_workers):
    async def scenario():
        one, other = two_workers[1]
        await one.reserve(60)
        await other.reserve(60)
        other.add(-60)
        one.enforce()
        large = await waiting(other, 95)
        small = await waiting(one, 10)
        one.add(-60)
        await large
        assert not small.done()
        other.add(-95)
        await small

    asyncio.run(asyncio.wait_for(scenario(), 30))


def test_neither_a_hang_up_nor_a_dead_worker_blocks_the_queue(two_workers):
    async def scenario():
        counters, (one, other) = two_workers
        one.enforce()
        await other.reserve(60)
        (await waiting(one, 95)).cancel()
        await other.reserve(10)
        larger_than_the_cache = await waiting(one, 150)
        counters.release_worker(1)
        await larger_than_the_cache

    asyncio.run(asyncio.wait_for(scenario(), 30))
