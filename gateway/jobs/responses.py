"""The responses that this process is running while the store says so."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from gateway.core import bounds
from gateway.core.errors import GatewayError, NotFound, Overloaded, ShuttingDown, StoreUnavailable
from gateway.core.tasks import BackgroundTasks, PrefetchedStream
from gateway.jobs.response_job import EventT, ResponseJob
from gateway.store.database import patiently
from gateway.store.responses import Responses

_RENEW_SECONDS = 1
# A background response's events are written in runs, never one by one.
_FLUSH_SECONDS = 0.2
_SETTLE_SECONDS = 3


class RunningResponses:
    """Runs responses, keeps their leases in the store, and stops those that were cancelled or deleted."""

    def __init__(self, responses: Responses) -> None:
        self._responses = responses
        # Of the open sockets, which the server closes without a word.
        self.shutdown_callbacks: set[Callable[[], Awaitable[None]]] = set()
        self._leased: set[str] = set()
        self._producers: dict[str, asyncio.Task[None]] = {}
        self._tasks = BackgroundTasks()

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
        if self.shutdown_callbacks:
            await asyncio.wait([asyncio.ensure_future(callback()) for callback in self.shutdown_callbacks], timeout=1)

    async def settle(self) -> None:
        """Waits for the last writes."""
        await self._tasks.wait(_SETTLE_SECONDS)

    async def stream(self, job: ResponseJob[EventT], opening_seconds: float) -> AsyncGenerator[list[EventT]]:
        """The events of a response that ends when its client goes. Only the first step raises."""
        writer, is_recorded = job.writer, False
        async with aclosing(await PrefetchedStream(job.steps(live=True)).started(opening_seconds)) as steps:
            await job.record()
            self._leased.update([job.id] if job.origin else [])
            try:
                yield writer.opening()
                try:
                    async for step in steps:
                        if job.origin and job.id not in self._leased:
                            raise NotFound("The response was deleted, or given up for dead, while it ran.")
                        yield job.writer.take(step)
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
                    self._tasks.start(self._try_to_save(job))

    async def start_in_background(self, job: ResponseJob[EventT], *, live: bool) -> None:
        if len(self._producers) >= bounds.BACKGROUND_RESPONSES:
            raise Overloaded(f"{bounds.BACKGROUND_RESPONSES} background responses are running already.")
        await job.record()
        pending = job.writer.opening()
        self._leased.add(job.id)
        self._producers[job.id] = asyncio.create_task(_produce(job, live, pending))
        job.context.job = self._tasks.start(self._see_through(job, pending))

    async def _see_through(self, job: ResponseJob[EventT], pending: list[EventT]) -> None:
        producer, quiet_since = self._producers[job.id], time.monotonic()
        try:
            while not producer.done():
                if time.monotonic() - quiet_since > bounds.KEEP_ALIVE_SECONDS and not pending and job.writer.is_running:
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

    async def _flush(self, job: ResponseJob[EventT], pending: list[EventT]) -> None:
        run = pending[:]
        if not await self._responses.add_events(job.id, run[0].sequence_number, run):
            self.stop(job.id)
        del pending[: len(run)]

    async def _save(self, job: ResponseJob[EventT], pending: list[EventT]) -> None:
        """If this never succeeds, the lease runs out and the response counts as failed."""
        if pending:
            await self._flush(job, pending)
        try:
            await job.record_end()
        except NotFound as error:
            # Its conversation was deleted.
            job.fail(error)
            await job.record_end()

    async def _try_to_save(self, job: ResponseJob[EventT]) -> None:
        with contextlib.suppress(GatewayError):
            await self._save(job, [])


async def _produce(job: ResponseJob[EventT], live: bool, pending: list[EventT]) -> None:
    try:
        async with aclosing(job.steps(live=live)) as steps:
            async for step in steps:
                pending += job.writer.take(step)
    except Exception as error:
        job.fail(error)
