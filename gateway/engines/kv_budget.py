"""A queue in front of an engine whose replies share one KV cache, and all fail if they outgrow it together."""

import asyncio
import time

from gateway.core.counters import SharedCounters

# Another worker can't wake this one.
_POLL_SECONDS = 0.02


class KvBudget:
    """Counts the tokens that all workers keep in the cache, and lets requests in as they fit, oldest first."""

    def __init__(self, counters: SharedCounters, name: str, capacity: int) -> None:
        self._counters = counters
        self._capacity = capacity
        self._held = counters.counter(f"KV tokens of {name}")
        self._is_enforced = counters.value(f"KV limit of {name}")
        # For each worker, when the request at the head of its queue arrived, or 0.
        self._heads = [counters.counter(f"KV queue {worker} of {name}") for worker in range(counters.workers)]
        self._queue = asyncio.Lock()

    def enforce(self) -> None:
        """Until this is called, tokens are only counted."""
        self._is_enforced[0] = 1

    async def reserve(self, tokens: int) -> None:
        """Waits for room. The caller gives the tokens back with `add`."""
        arrival, own_head = time.monotonic_ns() // 1000, self._heads[self._counters.worker]
        async with self._queue:
            own_head.add(arrival)
            try:
                while not self._try_to_reserve(tokens, arrival):
                    await asyncio.sleep(_POLL_SECONDS)
            finally:
                own_head.add(-arrival)

    def add(self, tokens: int) -> None:
        self._held.add(tokens)

    def _try_to_reserve(self, tokens: int, arrival: int) -> bool:
        with self._counters.lock():
            held = self._held.total()
            is_full = held > 0 and held + tokens > self._capacity
            if self._is_enforced[0] and (is_full or any(0 < head.total() < arrival for head in self._heads)):
                return False
            self._held.add(tokens)
            return True
