"""Whether a request may run now: its key's limits, then a bounded number at once behind a bounded queue."""

import asyncio
from collections import deque

from gateway.config import Settings
from gateway.core import bounds
from gateway.core.counters import SharedCounters
from gateway.core.errors import InvalidRequest, QueueFull, ShuttingDown
from gateway.core.visit import Visit
from gateway.engines.batching import LoadGauge

# Another worker can't wake this one when a place comes free.
_POLL_SECONDS = 0.02


class Admission:
    def __init__(self, settings: Settings, counters: SharedCounters, crowd: LoadGauge | None = None) -> None:
        self._crowd = crowd or LoadGauge()
        self._places = settings.max_concurrency
        self._queue_length = settings.max_queue
        self._counters = counters
        self.running = counters.counter("running")
        self.queued = counters.counter("queued")
        # Admitted or queued in this process.
        self.open_here = 0
        self.is_draining = False
        self._line: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._poller: asyncio.Task[None] | None = None

    async def enter(self, visit: Visit, places: int) -> None:
        """What it takes is held until the visit ends."""
        if places > self._places:
            raise InvalidRequest(f"This gateway runs at most {self._places} replies at once.", param="n")
        if visit.places is None:
            if self.is_draining:
                raise ShuttingDown()
            if quota := visit.caller.quota:
                quota.enter()
            visit.places = 0
            self.open_here += 1
            visit.at_end.append(self._leave)
        if places and not visit.places and (self._line or not self._take(places)):
            await self._wait_for(places, visit)
        visit.places = visit.places or places

    def reserve(self, visit: Visit, tokens: int) -> None:
        """A prompt is paid for before it runs, so that a burst of requests can't overdraw the limit."""
        if quota := visit.caller.quota:
            quota.reserve(tokens)
            visit.reserved_tokens += tokens

    def _leave(self, visit: Visit) -> None:
        self.open_here -= 1
        self._hold(-(visit.places or 0))
        if quota := visit.caller.quota:
            usage = visit.usage()
            quota.leave(usage.prompt + usage.completion - visit.reserved_tokens)
        self._advance()

    def _take(self, places: int) -> bool:
        with self._counters.lock():
            is_free = self.running.total() + places <= self._places
            self._hold(places if is_free else 0)
        return is_free

    def _hold(self, places: int) -> None:
        self.running.add(places)
        self._crowd.add(places)

    async def _wait_for(self, places: int, visit: Visit) -> None:
        with self._counters.lock():
            if self.queued.total() >= self._queue_length:
                raise QueueFull(f"The gateway is full: {self._places} replies may run, and {self._queue_length} wait.")
            self.queued.add(1)
        granted = asyncio.get_running_loop().create_future()
        self._line.append((places, granted))
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            await asyncio.wait([granted], timeout=bounds.QUEUE_SECONDS)
        finally:
            self.queued.add(-1)
            if granted.done():
                visit.places = places
            else:
                self._line.remove((places, granted))
        if not granted.done():
            raise QueueFull(f"The gateway is full: no place came free within {bounds.QUEUE_SECONDS} s.")

    def _advance(self) -> None:
        while self._line and self._take(self._line[0][0]):
            self._line.popleft()[1].set_result(None)

    async def _poll(self) -> None:
        while self._line:
            await asyncio.sleep(_POLL_SECONDS)
            self._advance()
