"""The responses that this process is running while the store says so."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from gateway.api.delivery import KEEP_ALIVE_SECONDS, Started, spawn
from gateway.api.fields import Json
from gateway.api.responses.job import Job
from gateway.core import bounds
from gateway.core.errors import GatewayError, NotFound, Overloaded, ShuttingDown, StoreUnavailable
from gateway.store.database import patiently
from gateway.store.responses import Responses

_RENEW_SECONDS = 1
# A background response's events are written in runs, never one by one.
_FLUSH_SECONDS = 0.2
_SETTLE_SECONDS = 3


class Running:
    def __init__(self, responses: Responses) -> None:
        self._responses = responses
        # Of the open sockets, which the server closes without a word.
        self.farewells: set[Callable[[], Awaitable[None]]] = set()
        self._leased: set[str] = set()
        self._producers: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def keep_leases(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            if ids := list(self._leased):
                with contextlib.suppress(StoreUnavailable):
                    for ended in set(ids) - await self._responses.renew(ids):
                        self.stop(ended)

    def stop(self, response_id: str) -> None:
        """Frees the response's engine, if it runs here."""
        self._leased.discard(response_id)
        if producer := self._producers.get(response_id):
            producer.cancel()

    async def stop_all(self) -> None:
        for response_id in list(self._producers):
            self.stop(response_id)
        if self.farewells:
            await asyncio.wait([asyncio.ensure_future(farewell()) for farewell in self.farewells], timeout=1)

    async def settle(self) -> None:
        """Waits for the last writes."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_SETTLE_SECONDS)

    async def stream(self, job: Job) -> AsyncGenerator[list[Json]]:
        """The events of a response that ends when its client goes. Only the first step raises."""
        writer, is_recorded = job.writer, False
        async with aclosing(await Started.of(job.steps(live=True))) as steps:
            await job.record()
            self._leased.update([job.id] if job.origin else [])
            try:
                yield writer.opening()
                try:
                    async for step in steps:
                        if job.origin and job.id not in self._leased:
                            raise NotFound("The response was deleted, or given up for dead, while it ran.")
                        yield job.written(step)
                except Exception as error:
                    await steps.aclose()
                    job.fail(error)
                try:
                    # The client hears of the end only once it is durable.
                    await patiently(job.record_end)
                    is_recorded = True
                except GatewayError as error:
                    job.fail(error)
                yield writer.ending()
            finally:
                self._leased.discard(job.id)
                if job.origin and not is_recorded:
                    if writer.is_running:
                        writer.abandon(None)
                    spawn(self._try_to_save(job), self._tasks)

    async def start_in_background(self, job: Job, *, live: bool) -> Json:
        if len(self._producers) >= bounds.BACKGROUND_RESPONSES:
            raise Overloaded(f"{bounds.BACKGROUND_RESPONSES} background responses are running already.")
        await job.record()
        job.visit.hold()
        pending = job.writer.opening()
        self._leased.add(job.id)
        self._producers[job.id] = asyncio.create_task(_produce(job, live, pending))
        spawn(self._see_through(job, pending), self._tasks)
        response: Json = pending[0]["response"]
        return response

    async def _see_through(self, job: Job, pending: list[Json]) -> None:
        producer, quiet_since = self._producers[job.id], time.monotonic()
        try:
            while not producer.done():
                if time.monotonic() - quiet_since > KEEP_ALIVE_SECONDS and not pending and job.writer.is_running:
                    pending += job.writer.keep_alive()
                if pending:
                    quiet_since = time.monotonic()
                    with contextlib.suppress(StoreUnavailable):
                        await self._flush(job, pending)
                await asyncio.wait([producer], timeout=_FLUSH_SECONDS)
            if producer.cancelled():
                # Where it was cancelled or deleted instead, the store takes no further write.
                job.fail(ShuttingDown())
            with contextlib.suppress(GatewayError):
                await patiently(lambda: self._save(job, pending))
        finally:
            producer.cancel()
            self._leased.discard(job.id)
            del self._producers[job.id]
            job.visit.release()

    async def _flush(self, job: Job, pending: list[Json]) -> None:
        run = pending[:]
        if not await self._responses.add_events(job.id, run[0]["sequence_number"], run):
            self.stop(job.id)
        del pending[: len(run)]

    async def _save(self, job: Job, pending: list[Json]) -> None:
        """If this never succeeds, the lease runs out and the response counts as failed."""
        if pending:
            await self._flush(job, pending)
        try:
            await job.record_end()
        except NotFound as error:
            # Its conversation was deleted.
            job.fail(error)
            await job.record_end()

    async def _try_to_save(self, job: Job) -> None:
        with contextlib.suppress(GatewayError):
            await self._save(job, [])


async def _produce(job: Job, live: bool, pending: list[Json]) -> None:
    try:
        async with aclosing(job.steps(live=live)) as steps:
            async for step in steps:
                pending += job.written(step)
    except Exception as error:
        job.fail(error)
