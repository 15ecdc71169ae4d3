"""Whether a request may run now: its key's limits, then a bounded number at once behind a bounded queue."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator

from gateway.config import Settings
from gateway.core import bounds
from gateway.core.caller import Caller, KeyLimits
from gateway.core.context import RequestContext
from gateway.core.counters import SharedCounters
from gateway.core.errors import InvalidRequest, QueueFull, ShuttingDown
from gateway.engines.batching import LoadGauge
from gateway.limits.budget import MonthlyBudgets
from gateway.limits.quota import Quota, TokenAccount

# Another worker can't wake this one when a slot comes free.
_POLL_SECONDS = 0.02


class Admission:
    """Gives each reply that is generated one of the gateway's slots. Requests that find none free wait in line."""

    def __init__(
        self,
        settings: Settings,
        counters: SharedCounters,
        load: LoadGauge | None = None,
        budgets: MonthlyBudgets | None = None,
    ) -> None:
        self._load = load or LoadGauge()
        self.set_limits(settings)
        self._counters = counters
        self._budgets = budgets
        self._quotas: dict[tuple[str, KeyLimits], Quota] = {}
        self.running = counters.counter("running")
        self.queued = counters.counter("queued")
        # Admitted or queued in this process.
        self.open_here = 0
        self.is_draining = False
        # Once a new gateway has the port, only the last requests of open connections still come here.
        self.has_successor: Callable[[], bool] = lambda: False
        self._line: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._poller: asyncio.Task[None] | None = None

    @property
    def refuses_requests(self) -> bool:
        return self.is_draining and not self.has_successor()

    def set_limits(self, settings: Settings) -> None:
        """Requests that run beyond a lower limit go on."""
        self.slots = settings.max_concurrency
        self._queue_length = settings.max_queue

    def quota_of(self, caller: Caller) -> Quota | None:
        if caller.limits is None:
            return None
        if (key := (caller.name, caller.limits)) not in self._quotas:
            self._quotas[key] = Quota(self._counters, *key)
        return self._quotas[key]

    async def admit(self, context: RequestContext, slots: int) -> TokenAccount:
        """What the request takes is among its resources, and so is given back when it ends."""
        if slots > self.slots:
            raise InvalidRequest(f"This gateway runs at most {self.slots} replies at once.", param="n")
        if slots and self._budgets and context.caller.tokens_per_month:
            await self._budgets.check(context, context.caller.tokens_per_month)
        if self.refuses_requests:
            raise ShuttingDown()
        quota = self.quota_of(context.caller)
        account = context.resources.enter_context(quota.open_request(context.meter)) if quota else TokenAccount()
        granted = asyncio.get_running_loop().create_future()
        context.resources.enter_context(self._holding(slots, granted))
        if slots and (self._line or not self._take(slots)):
            joined_at = time.monotonic()
            try:
                await self._wait_in_line(slots, granted)
            finally:
                context.stats.seconds_in_queue = time.monotonic() - joined_at
        else:
            granted.set_result(None)
        return account

    @contextlib.contextmanager
    def _holding(self, slots: int, granted: asyncio.Future[None]) -> Iterator[None]:
        self.open_here += 1
        try:
            yield
        finally:
            self.open_here -= 1
            self._count(-slots if granted.done() else 0)
            self._advance()

    def _take(self, slots: int) -> bool:
        with self._counters.lock():
            is_free = self.running.total() + slots <= self.slots
            self._count(slots if is_free else 0)
        return is_free

    def _count(self, slots: int) -> None:
        self.running.add(slots)
        self._load.add(slots)

    async def _wait_in_line(self, slots: int, granted: asyncio.Future[None]) -> None:
        with self._counters.lock():
            if self.queued.total() >= self._queue_length:
                raise QueueFull(f"The gateway is full: {self.slots} replies may run, and {self._queue_length} wait.")
            self.queued.add(1)
        self._line.append((slots, granted))
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            await asyncio.wait([granted], timeout=bounds.QUEUE_SECONDS)
        finally:
            self.queued.add(-1)
            if not granted.done():
                self._line.remove((slots, granted))
        if not granted.done():
            raise QueueFull(f"The gateway is full: no place came free within {bounds.QUEUE_SECONDS} s.")

    def _advance(self) -> None:
        while self._line and self._take(self._line[0][0]):
            self._line.popleft()[1].set_result(None)

    async def _poll(self) -> None:
        while self._line:
            await asyncio.sleep(_POLL_SECONDS)
            self._advance()
