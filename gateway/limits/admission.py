"""Whether a request may run now: its key's limits, then a bounded number at once behind a bounded queue."""

import asyncio
import contextlib
import functools
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Protocol

from gateway.config import Settings
from gateway.core import bounds
from gateway.core.caller import Caller, KeyLimits
from gateway.core.context import RequestContext
from gateway.core.counters import SharedCounters
from gateway.core.errors import InvalidRequest, QueueFull, ShuttingDown
from gateway.engines.batching import LoadGauge
from gateway.engines.timeouts import Clock
from gateway.limits.budget import MonthlyBudgets
from gateway.limits.fair_queue import POLL_SECONDS, FairQueue, Ticket
from gateway.limits.quota import Quota, TokenAccount

# Background work leaves the rest of the gateway's slots, of an engine's and of a key's limits to interactive requests.
BACKGROUND_SHARE = 0.75


class Engines(Protocol):
    """Describes the engines of one model, as far as they decide whether there is spare capacity."""

    @property
    def name(self) -> str: ...

    def open_replies(self) -> int: ...

    def ready_slots(self) -> int:
        """How many replies they can run at once without a wait."""


class Admission:
    """Gives each reply that is generated one of the gateway's slots. Requests that find none free wait in line."""

    def __init__(
        self,
        settings: Settings,
        counters: SharedCounters,
        load: LoadGauge | None = None,
        budgets: MonthlyBudgets | None = None,
        clock: Clock = time.monotonic,
    ) -> None:
        self._load = load or LoadGauge()
        self._counters = counters
        self._budgets = budgets
        self._clock = clock
        self._quotas: dict[tuple[str, KeyLimits], Quota] = {}
        self._queue = FairQueue(counters, clock)
        self.running, self.queued = self._queue.running, self._queue.queued
        self.set_limits(settings)
        # It counts a reply from before the reply reaches an engine.
        self._admitted_to = functools.cache(lambda model: counters.counter(f"admitted to {model}"))
        self._background_turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._has_released = asyncio.Event()
        # Admitted or queued in this process. Background work is left out, since a drain does not wait for it.
        self.open_here = 0
        self.is_draining = False
        # Once a new gateway has the port, only the last requests of open connections still come here.
        self.has_successor: Callable[[], bool] = lambda: False

    @property
    def refuses_requests(self) -> bool:
        return self.is_draining and not self.has_successor()

    @property
    def slots(self) -> int:
        return self._queue.slots

    def set_limits(self, settings: Settings) -> None:
        """Requests that run beyond a lower limit go on."""
        has_several_keys = len(settings.keys) + len(settings.api_key) > 1
        self._queue.set_limits(settings.max_concurrency, settings.max_queue, has_several_keys=has_several_keys)

    def quota_of(self, caller: Caller) -> Quota | None:
        if caller.limits is None:
            return None
        if (key := (caller.name, caller.limits)) not in self._quotas:
            self._quotas[key] = Quota(self._counters, *key)
        return self._quotas[key]

    def has_spare_capacity(self, engines: Engines, slots: int = 1) -> bool:
        """Whether background work could start now, and still leave room in the gateway and on these engines."""
        on_engines = max(self._admitted_to(engines.name).total(), engines.open_replies())
        return (
            not (self.is_draining or self.queued.total())
            and _fits_share(self.running.total(), slots, self.slots)
            and _fits_share(on_engines, slots, engines.ready_slots())
        )

    async def admit(self, context: RequestContext, slots: int, engines: Engines | None = None) -> TokenAccount:
        """What the request takes is among its resources, and so is given back when it ends.

        A background request waits until there is spare capacity and its key's limits have room.
        """
        if slots > self.slots:
            raise InvalidRequest(f"This gateway runs at most {self.slots} replies at once.", param="n")
        caller = context.caller
        if slots and self._budgets and caller.tokens_per_month:
            await self._budgets.check(context, caller.tokens_per_month)
        if self.refuses_requests:
            raise ShuttingDown()
        quota = self.quota_of(caller)
        if context.is_background and engines:
            await self._wait_for_spare_capacity(engines, slots, quota)
        account = context.resources.enter_context(quota.open_request(context.meter)) if quota else TokenAccount()
        # A plain `api_key` has no name, but an owner of its own.
        ticket = self._queue.ticket(caller.name or caller.owner, slots)
        self.open_here += not context.is_background
        context.resources.callback(self._release, ticket, not context.is_background)
        if slots and not self._queue.take_if_free(ticket):
            try:
                await self._queue.wait(ticket)
            finally:
                context.stats.seconds_in_queue = self._clock() - ticket.arrival
        self._count_replies(model := engines.name if engines else "", slots)
        context.resources.callback(self._count_replies, model, -slots)
        return account

    async def _wait_for_spare_capacity(self, engines: Engines, slots: int, quota: Quota | None) -> None:
        """Those who wait for one model take turns. One whose key is at its limits does not hold the others up."""
        deadline = self._clock() + bounds.QUEUE_SECONDS
        while quota and not quota.uses_less_than(BACKGROUND_SHARE):
            await self._next_release(deadline)
        async with self._background_turns[engines.name]:
            while not self.has_spare_capacity(engines, slots):
                await self._next_release(deadline)

    async def _next_release(self, deadline: float) -> None:
        """The wait is bounded, since a reload may have replaced the engines. The caller asks again at once."""
        if self._clock() >= deadline:
            error = QueueFull("The gateway has no capacity to spare.")
            error.retry_after = 0
            raise error
        self._has_released.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS):
                await self._has_released.wait()

    def _release(self, ticket: Ticket, was_counted: bool) -> None:
        self.open_here -= was_counted
        self._queue.release(ticket)
        self._has_released.set()

    def _count_replies(self, model: str, change: int) -> None:
        self._admitted_to(model).add(change)
        self._load.add(change)


def _fits_share(used: int, wanted: int, capacity: int) -> bool:
    """What is idle takes any one request, or an engine with one slot would never get background work."""
    return used + wanted <= capacity * BACKGROUND_SHARE or (capacity > 0 and not used)
