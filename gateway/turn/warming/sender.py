"""Sends one prompt to an engine while that has capacity to spare, and gives way to real requests."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing

from msgspec import Struct

from gateway.core.counters import SharedCounters
from gateway.core.options import Sampling
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Engine, Generation
from gateway.routing.backend import Backend
from gateway.turn.warming import prefixes
from gateway.turn.warming.records import Record

# Another worker can't wake this one.
POLL_SECONDS = 0.005
# How long a prompt may wait for spare capacity, how often it looks, and how often it may be cancelled.
_WAIT_SECONDS, _WAIT_POLL_SECONDS, _MOST_CANCELLATIONS = 10, 0.05, 3
# Engines keep the sliding window where a prompt ends, so a cancellation loses only the step that it falls in.
_STEP_TOKENS = 2048
# llama-server ends its batch before it notices a cancellation. It also picks a slot by the share of a prompt that the
# slot holds, which must be over a tenth: even the system message alone is that much of this step.
_SLOT_STEP_TOKENS = 512
_SAMPLING = Sampling(temperature=0).in_background()


class NextPrompt(Struct, frozen=True):
    """Holds a conversation's next prompt, up to where the client's new message will begin."""

    ids: PackedIds
    # How many of them the engine holds from the last turn.
    cached: int


class PromptSender:
    """Has an engine read a prompt in steps. Of all workers' senders, one at a time uses an engine."""

    def __init__(self, backend: Backend, engine: Engine, counters: SharedCounters, salt: str, record: Record) -> None:
        self._backend = backend
        self._engine = engine
        self._counters = counters
        self._senders = counters.counter(f"warming at {backend.url}")
        self._salt = salt
        self._record = record

    async def send(self, prompt: NextPrompt, on_start: Callable[[], None], on_read: Callable[[int], None]) -> None:
        """Returns when the prompt is read, its request has arrived, or the engine is needed for others."""
        by_slot, done, cancellations = self._engine.caches_by_slot, prompt.cached, 0
        # After another request, the slot may hold another conversation, which this one would push out.
        seconds, most_cancellations = (0, 1) if by_slot else (_WAIT_SECONDS, _MOST_CANCELLATIONS)
        while done < prompt.ids.count and cancellations < most_cancellations and await self._take_engine(seconds):
            try:
                if done == prompt.cached and not cancellations:
                    on_start()
                ids = prefixes.first_tokens(prompt.ids, done + (_SLOT_STEP_TOKENS if by_slot else _STEP_TOKENS))
                if (tokens := await self._read_unless_needed(ids, done)) is None:
                    cancellations += 1
                else:
                    done = ids.count
                    self._record.add_tokens(tokens)
                    on_read(tokens)
            finally:
                self._record.mark_reading(False)
                self._senders.add(-1)

    async def _take_engine(self, seconds: float) -> bool:
        """Waits this long for spare capacity. If it returns True, the engine and the record are marked."""
        deadline = time.monotonic() + seconds
        while self._record.is_awaited and self._backend.current is self._engine:
            with self._counters.lock():
                if not self._senders.total() and self._has_spare_capacity():
                    self._senders.add(1)
                    self._record.mark_reading(True)
                    return True
            if time.monotonic() >= deadline:
                break
            await asyncio.sleep(_WAIT_POLL_SECONDS)
        return False

    def _has_spare_capacity(self) -> bool:
        """No real prompt may be waiting to be read. On llama-server, reading one also holds up every reply."""
        backend = self._backend
        load = backend.traffic.load.total()
        if backend.rank.uncached_tokens.total() or (load and self._engine.caches_by_slot):
            return False
        return 2 * load < backend.ready_slots()

    async def _read_unless_needed(self, ids: PackedIds, cached: int) -> int | None:
        """Gives None as soon as any worker sends the engine a request, since few engines run with priorities on."""
        load = self._backend.traffic.load
        others = load.total()
        reading = asyncio.create_task(self._read(ids, cached))
        try:
            while True:
                await asyncio.wait([reading], timeout=POLL_SECONDS)
                if reading.done():
                    return reading.result()
                before, others = others, max(0, load.total() - 1)
                if others > before or not self._backend.is_up:
                    return None
                self._record.mark_reading(True)
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    async def _read(self, ids: PackedIds, cached: int) -> int:
        """Returns how many tokens the engine had to read. `cached` counts for one that does not say."""
        # It stalls as early as a reply that can move, since a request may be waiting for it.
        generation = Generation(ids, 1, _SAMPLING, cache_salt=self._salt, may_move=lambda _: True, request_id="warming")
        async with aclosing(self._engine.generate(generation)) as batches:
            async for batch in batches:
                cached = cached if batch.cached is None else batch.cached
        return ids.count - cached
