"""Sends expected prompts to the engines, and gives way to real requests."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Literal

from msgspec import Struct

from gateway.core.caller import Caller
from gateway.core.counters import SharedCounters
from gateway.core.errors import GatewayError
from gateway.core.options import Sampling
from gateway.core.tasks import BackgroundTasks
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Engine, Generation
from gateway.routing.backend import Backend
from gateway.turn.warming import prefixes
from gateway.turn.warming.records import ExpectedPrompts, Record, UnusedPrompts

log = logging.getLogger(__name__)

# Fewer tokens are not worth a request.
LEAST_TOKENS = 200
# Another worker can't wake this one.
_POLL_SECONDS = 0.005
# How many prompts one worker holds ready, how long each may wait for spare capacity, and how often it looks.
_MOST_PENDING, _PENDING_SECONDS, _PENDING_POLL_SECONDS = 32, 10, 0.05
# llama-server ends a batch of up to 2,048 tokens before it notices a cancellation. It also picks a slot by the share
# of a prompt that the slot holds, which must be over a tenth: even the system message alone is that much of one step.
_SLOT_STEP_TOKENS = 512
_SAMPLING = Sampling(temperature=0).in_background()

CountTokens = Callable[[Literal["warmed", "used"], int], None]


class NextPrompt(Struct, frozen=True):
    """Holds a conversation's next prompt, up to where the client's new message will begin."""

    ids: PackedIds
    # How many of them the engine holds from the last turn.
    cached: int


class Warmer:
    """Warms one prompt at a time on each engine. It must be made before the workers are forked."""

    def __init__(self, counters: SharedCounters, count_tokens: CountTokens) -> None:
        self._counters = counters
        self._count_tokens = count_tokens
        self._expected = ExpectedPrompts()
        self._unused = UnusedPrompts()
        self._tasks = BackgroundTasks()
        self._pending = 0

    def start(self, caller: Caller, backend: Backend, render: Callable[[], Awaitable[NextPrompt]]) -> None:
        """Warms what `render` gives, in the background, unless that is likely to be in vain."""
        engine = backend.current
        if engine is None or (caller.salt and not engine.has_cache_salt) or self._pending >= _MOST_PENDING:
            return
        if not self._unused.are_too_many(caller) or self._unused.is_probe_due(caller):
            self._pending += 1
            self._tasks.start(self._warm(caller, backend, engine, render))

    async def take_over(self, caller: Caller, prompt: PackedIds) -> None:
        """Ends the warming for a request that has arrived, in whichever worker.

        The request waits for what the engine is reading, which it needs itself. If it went ahead, llama-server would
        give it another slot, with nothing in it.
        """
        size = prefixes.history_end(prompt)
        if not (record := size and self._expected.find(caller, prompt, size)):
            return
        is_first = record.is_awaited
        record.mark_arrived()
        while record.is_being_read:
            await asyncio.sleep(_POLL_SECONDS)
        if is_first:
            self._unused.count_used(caller)
            self._count_tokens("used", record.tokens)

    async def aclose(self) -> None:
        self._tasks.cancel()
        await self._tasks.wait()

    async def _warm(
        self, caller: Caller, backend: Backend, engine: Engine, render: Callable[[], Awaitable[NextPrompt]]
    ) -> None:
        try:
            # The end of the reply goes out first.
            await asyncio.sleep(_POLL_SECONDS)
            prompt = await render()
            if prompt.ids.count - prompt.cached < LEAST_TOKENS or prompt.ids.count + 1 >= engine.context_length:
                return
            record = self._expected.add(caller, prompt.ids)
            if not self._unused.are_too_many(caller):
                await self._send_when_spare(caller, backend, engine, prompt, record)
        except GatewayError as error:
            # Only real requests and health checks say how an engine is.
            log.debug("A prompt was not warmed: %s", error.code)
        finally:
            self._pending -= 1

    async def _send_when_spare(
        self, caller: Caller, backend: Backend, engine: Engine, prompt: NextPrompt, record: Record
    ) -> None:
        warming = self._counters.counter(f"warming at {backend.url}")
        deadline, is_counted = time.monotonic() + _PENDING_SECONDS, False
        while record.is_awaited and backend.current is engine and time.monotonic() < deadline:
            with self._counters.lock():
                may_send = not warming.total() and _has_spare_capacity(backend, engine)
                warming.add(may_send)
            if may_send:
                if not is_counted:
                    self._unused.count_sent(caller)
                    is_counted = True
                try:
                    record.mark_reading(True)
                    if await self._send(caller, backend, engine, prompt, record):
                        return
                finally:
                    record.mark_reading(False)
                    warming.add(-1)
            if engine.caches_by_slot:
                # By then the slot may hold another conversation, which this one would push out.
                return
            await asyncio.sleep(_PENDING_POLL_SECONDS)

    async def _send(self, caller: Caller, backend: Backend, engine: Engine, prompt: NextPrompt, record: Record) -> bool:
        """Returns False if it has given way."""
        step = _SLOT_STEP_TOKENS if engine.caches_by_slot else prompt.ids.count
        for done in range(prompt.cached, prompt.ids.count, step):
            if not (record.is_awaited and _has_spare_capacity(backend, engine)):
                return False
            ids = prefixes.first_tokens(prompt.ids, done + step)
            # It stalls as early as a reply that can move, since a request may be waiting for it.
            generation = Generation(
                ids, 1, _SAMPLING, cache_salt=caller.salt, may_move=lambda _: True, request_id="warming"
            )
            if not await _read_unless_disturbed(backend, engine, generation, record):
                return False
            record.add_tokens(ids.count - done)
            self._count_tokens("warmed", ids.count - done)
        return True


def _has_spare_capacity(backend: Backend, engine: Engine) -> bool:
    """llama-server has no priorities, and a prompt that it reads holds up every reply."""
    load = backend.traffic.load.total()
    return backend.is_up and (load == 0 if engine.caches_by_slot else 2 * load < backend.ready_slots())


async def _read_unless_disturbed(backend: Backend, engine: Engine, generation: Generation, record: Record) -> bool:
    """Gives up as soon as any worker sends the engine a request, since few engines are run with priorities on."""
    load = backend.traffic.load
    others = load.total()
    reading = asyncio.create_task(_read(engine, generation))
    try:
        while True:
            await asyncio.wait([reading], timeout=_POLL_SECONDS)
            if reading.done():
                reading.result()
                return True
            before, others = others, max(0, load.total() - 1)
            if others > before or not backend.is_up:
                return False
            record.mark_reading(True)
    finally:
        reading.cancel()
        await asyncio.gather(reading, return_exceptions=True)


async def _read(engine: Engine, generation: Generation) -> None:
    async with aclosing(engine.generate(generation)) as batches:
        async for _ in batches:
            pass
