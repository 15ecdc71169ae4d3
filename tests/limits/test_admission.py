"""Admission by itself, on a clock that the tests move. Two of them on the same counters stand for two workers."""

import asyncio
import copy
from types import SimpleNamespace

import pytest

from gateway.config import Settings
from gateway.core import bounds
from gateway.core.caller import Caller, KeyLimits
from gateway.core.context import RequestContext
from gateway.core.counters import SharedCounters
from gateway.limits import admission as admission_module
from gateway.limits import fair_queue
from gateway.limits.admission import Admission
from tests.routing.clock import Clock


class Site:
    """Holds two workers, and the requests that they have been sent."""

    def __init__(self, slots, queue=1000, **settings):
        self.clock, self.requests, first = Clock(), [], SharedCounters(2)
        self.counters = [first, copy.copy(first)]
        self.counters[1].worker = 1
        settings = Settings(demo=True, max_concurrency=slots, max_queue=queue, **settings)
        self.workers = [Admission(settings, counters, clock=self.clock) for counters in self.counters]

    async def send(self, key, count=1, worker=0, engines=None, slots=1, limits=None, is_background=False):
        for _ in range(count):
            context = RequestContext(Caller(owner=key, limits=limits), is_background=is_background)
            task = asyncio.create_task(self._admit(self.workers[worker], context, slots, engines))
            self.requests.append(SimpleNamespace(key=key, worker=worker, context=context, task=task))
        await self.settle()

    async def _admit(self, worker, context, slots, engines):
        self.clock.now += 1e-5
        try:
            await worker.admit(context, slots, engines)
        except BaseException:
            context.close()
            raise

    async def settle(self):
        for _ in range(30):
            self.clock.now += 1e-5
            await asyncio.sleep(0)

    async def close(self):
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.gather(*(each.task for each in self.requests), return_exceptions=True)
        for request in self.requests:
            request.context.close()

    def running(self):
        return [each for each in self.requests if each.task.done() and not each.task.exception()]

    def refused(self):
        return [each for each in self.requests if each.task.done() and each.task.exception()]

    async def finish(self, request):
        self.requests.remove(request)
        request.context.close()
        await self.settle()


def keys(requests):
    return "".join(each.key for each in requests)


def engines(slots, open_replies=0):
    return SimpleNamespace(name="model", ready_slots=lambda: slots, open_replies=lambda: open_replies)


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(fair_queue, "POLL_SECONDS", 0)
    monkeypatch.setattr(admission_module, "POLL_SECONDS", 0)

    def run(scenario, *limits, **settings):
        async def main():
            site = Site(*limits, **settings)
            with site.counters[0]._lock_file:
                try:
                    await scenario(site)
                finally:
                    await site.close()

        asyncio.run(main())

    return run


either_worker = pytest.mark.parametrize("worker", [0, 1], ids=["same worker", "another worker"])


@either_worker
def test_one_request_gets_past_4000_of_another_key(run, worker):
    async def scenario(site):
        await site.send("a", 4000)
        await site.send("b", worker=worker)
        assert keys(site.running()) == "a" * (2048 - 64) + "b"
        assert set(keys(site.refused())) == {"a"}

    run(scenario, 2048, 1024, api_key=["first", "second"])


@either_worker
def test_a_full_queue_drops_the_newest_request_of_the_key_that_asks_most(run, worker):
    async def scenario(site):
        await site.send("a", 6)
        await site.send("b", worker=worker)
        assert site.refused() == [site.requests[5]]
        assert site.workers[0].queued.total() == 4
        await site.finish(site.running()[0])
        assert keys(site.running()) == "ab"

    run(scenario, 2, 4)


@either_worker
def test_keys_take_turns_at_a_single_slot(run, worker):
    async def scenario(site):
        await site.send("a", 5)
        await site.send("b", 3, worker=worker)
        order = ""
        while running := site.running():
            order += keys(running)
            await site.finish(running[0])
        assert order == "abababaa"

    run(scenario, 1)


def test_a_keys_requests_keep_their_order_across_workers(run):
    async def scenario(site):
        for worker in (0, 1, 0, 0, 1):
            await site.send("a", worker=worker)
        for request in list(site.requests):
            assert site.running() == [request]
            await site.finish(request)

    run(scenario, 1)


def test_a_dead_workers_requests_hold_nobody_up(run):
    async def scenario(site):
        await site.send("a", 2)
        await site.send("b", worker=1)
        for task in asyncio.all_tasks():
            if task.get_coro().__name__ == "_poll":
                task.cancel()
        site.counters[0].release_worker(1)
        await site.finish(site.running()[0])
        assert keys(site.running()) == "a"

    run(scenario, 1)


def test_a_request_waits_only_so_long(run):
    async def scenario(site):
        await site.send("a", 2)
        site.clock.now += bounds.QUEUE_SECONDS - 0.1
        await site.settle()
        assert not site.refused()
        site.clock.now += 0.1
        await site.settle()
        assert "within 5 s" in site.refused()[0].task.exception().message
        assert (site.workers[0].queued.total(), site.workers[0].open_here) == (0, 1)

    run(scenario, 1)


@pytest.mark.parametrize(
    ("gateway_slots", "pool", "limits", "expected"),
    [
        (100, engines(4), None, 3),
        (100, engines(1), None, 1),
        (100, engines(0), None, 0),
        (100, engines(64, open_replies=48), None, 0),
        (8, engines(64), None, 6),
        (100, engines(64), KeyLimits(None, None, 4), 3),
        (100, engines(64), KeyLimits(8, None, None), 6),
    ],
)
def test_background_work_leaves_a_quarter_of_everything(run, gateway_slots, pool, limits, expected):
    async def scenario(site):
        for worker in (0, 1) * 5:
            await site.send("a", worker=worker, engines=pool, limits=limits, is_background=True)
        assert (len(site.running()), site.refused()) == (expected, [])
        assert (site.workers[0].queued.total(), site.workers[0].open_here) == (0, 0)

    run(scenario, gateway_slots)


def test_background_work_is_sent_back_after_a_while_to_find_its_engines_anew(run):
    async def scenario(site):
        await site.send("a", engines=engines(0), is_background=True)
        site.clock.now += bounds.QUEUE_SECONDS
        await site.settle()
        assert site.refused()[0].task.exception().retry_after == 0

    run(scenario, 100)


def test_background_work_waits_for_interactive_requests(run):
    async def scenario(site):
        await site.send("a", 4, engines=engines(4))
        await site.send("b", 2, engines=engines(4), is_background=True)
        await site.finish(site.running()[0])
        assert keys(site.running()) == "aaa"
        await site.finish(site.running()[0])
        assert keys(site.running()) == "aab"

    run(scenario, 100)
