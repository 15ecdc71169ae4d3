"""The responses that this process is running while the store says so."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from typing import Any

from gateway.core import bounds
from gateway.core.errors import GatewayError, NotFound, Overloaded, ShuttingDown, StoreUnavailable
from gateway.core.tasks import BackgroundTasks, PrefetchedStream
from gateway.jobs.event_feed import EventFeed
from gateway.jobs.response_job import EventT, ResponseJob
from gateway.jobs.streams import BackgroundStreams, StreamStep
from gateway.store.database import retry_during_outage
from gateway.store.events import EventRun, Events
from gateway.store.responses import Responses

_RENEW_SECONDS = 1
# The events of all background responses are written together, this often.
_SAVE_SECONDS = 0.5
_SETTLE_SECONDS = 3


class RunningResponses:
    """Runs responses, keeps their leases in the store, and stops those that were cancelled or deleted."""

    def __init__(self, responses: Responses, events: Events) -> None:
        self._responses = responses
        self._events = events
        # Of the open sockets, which the server closes without a word.
        self.shutdown_callbacks: set[Callable[[], Awaitable[None]]] = set()
        self._leased: set[str] = set()
        # A background response has a feed until its end is stored, and a producer while it generates.
        self._feeds: dict[str, EventFeed] = {}
        self._producers: dict[str, tuple[ResponseJob[Any], asyncio.Task[None]]] = {}
        # The responses whose readers are waiting for a write.
        self._awaited: set[str] = set()
        self._is_awaited = asyncio.Event()
        self._streams = BackgroundStreams(responses, events, self._feeds)
        self._tasks = BackgroundTasks()
        self._is_shutting_down = False

    async def maintain(self) -> None:
        """Keeps the store up to date on all that runs here, for ever."""
        await asyncio.gather(self._keep_leases(), self._keep_events(), self._keep_awaited_events())

    def stop(self, response_id: str) -> None:
        """Frees the response's engine, if it runs here."""
        self._leased.discard(response_id)
        if response_id in self._producers:
            _, producer = self._producers[response_id]
            producer.cancel()

    async def stop_all(self) -> None:
        self._is_shutting_down = True
        for response_id in self._producers:
            self.stop(response_id)
        if self.shutdown_callbacks:
            await asyncio.wait([asyncio.ensure_future(callback()) for callback in self.shutdown_callbacks], timeout=1)

    async def settle(self) -> None:
        """Waits for the last writes."""
        await self._tasks.wait(_SETTLE_SECONDS)

    async def stream(self, job: ResponseJob[EventT]) -> AsyncGenerator[list[EventT]]:
        """Yields the events of a response that ends when its client goes. Only the first step raises."""
        writer, is_recorded = job.writer, False
        await job.require_store()
        async with aclosing(PrefetchedStream(job.steps(live=True))) as steps:
            await steps.has_started(bounds.KEEP_ALIVE_SECONDS)
            await job.record()
            self._leased.update([job.id] if job.source else [])
            try:
                yield writer.opening()
                try:
                    async for step in steps:
                        if job.source and job.id not in self._leased:
                            raise NotFound("The response was deleted, or given up for dead, while it ran.")
                        yield writer.take(step)
                except Exception as error:
                    await steps.aclose()
                    job.fail(error)
                try:
                    # The client hears of the end only once it is durable.
                    await retry_during_outage(job.record_end)
                    is_recorded = True
                except GatewayError as error:
                    job.fail(error)
                yield writer.ending()
            finally:
                self._leased.discard(job.id)
                if job.source and not is_recorded:
                    if writer.is_running:
                        writer.abandon(None)
                    self._tasks.start(_try_to_record_end(job))

    async def start_in_background(self, job: ResponseJob[EventT], *, live: bool) -> None:
        if len(self._feeds) >= bounds.BACKGROUND_RESPONSES:
            raise Overloaded(f"{bounds.BACKGROUND_RESPONSES} background responses are running already.")
        feed = self._feeds[job.id] = EventFeed(job.context.caller.owner)
        feed.add(job.writer.opening())
        try:
            await job.record(opening := feed.unsaved())
        except BaseException:
            del self._feeds[job.id]
            raise
        feed.mark_saved(opening)
        self._leased.add(job.id)
        producer = asyncio.create_task(self._produce(job, feed, live))
        self._producers[job.id] = (job, producer)
        job.context.job = self._tasks.start(self._finish(job, feed, producer))

    def follow(self, owner: str, response_id: str, first: int) -> AsyncGenerator[StreamStep]:
        """Yields a background response's events from number `first` on, and then its end."""
        return self._streams.follow(owner, response_id, first)

    async def _produce(self, job: ResponseJob[EventT], feed: EventFeed, live: bool) -> None:
        try:
            async with aclosing(job.steps(live=live)) as steps:
                async for step in steps:
                    readers_wait = feed.add(job.writer.take(step))
                    # The last events are written with the response's end.
                    if readers_wait and job.writer.is_running:
                        self._awaited.add(job.id)
                        self._is_awaited.set()
        except Exception as error:
            job.fail(error)

    async def _finish(self, job: ResponseJob[EventT], feed: EventFeed, producer: asyncio.Task[None]) -> None:
        """Stores a background response's end. If that never succeeds, its lease runs out and it counts as failed."""
        try:
            await asyncio.wait([producer])
            del self._producers[job.id]
            if producer.cancelled() and self._is_shutting_down:
                job.fail(ShuttingDown())
            elif producer.cancelled():
                # The store has its end already, and takes no other.
                job.writer.abandon(None)
            last_events = feed.unsaved()
            await retry_during_outage(lambda: _record_any_end(job, last_events))
            feed.mark_saved(last_events)
            feed.outcome = job.writer.as_json()
        except StoreUnavailable as error:
            feed.outcome = error
        except GatewayError:
            # Someone else has ended it, so readers learn the outcome from the store.
            pass
        finally:
            producer.cancel()
            feed.close()
            self._leased.discard(job.id)
            del self._feeds[job.id]

    async def _keep_leases(self) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            if ids := set(self._leased):
                with contextlib.suppress(StoreUnavailable):
                    for ended in ids - await self._responses.renew(ids):
                        self.stop(ended)

    async def _keep_events(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            quiet_since = time.monotonic() - bounds.KEEP_ALIVE_SECONDS
            for job, _ in self._producers.values():
                if self._feeds[job.id].added_at < quiet_since and job.writer.is_running:
                    self._feeds[job.id].add(job.writer.keep_alive())
            await self._save_events(self._producers)

    async def _keep_awaited_events(self) -> None:
        while await self._is_awaited.wait():
            self._is_awaited.clear()
            ids, self._awaited = self._awaited, set()
            await self._save_events(ids)

    async def _save_events(self, ids: Collection[str]) -> None:
        """After a failure the events stay unsaved, and go with the next write."""
        feeds = {each: feed for each in ids if (feed := self._feeds.get(each)) and feed.has_unsaved}
        if runs := {each: feed.unsaved() for each, feed in feeds.items()}:
            with contextlib.suppress(StoreUnavailable):
                running = await self._events.add(runs)
                for response_id, run in runs.items():
                    if response_id in running:
                        feeds[response_id].mark_saved(run)
                    else:
                        self.stop(response_id)


async def _record_any_end(job: ResponseJob[EventT], last_events: EventRun | None) -> None:
    try:
        await job.record_end(last_events)
    except NotFound as error:
        # Its conversation was deleted.
        job.fail(error)
        await job.record_end(last_events)


async def _try_to_record_end(job: ResponseJob[EventT]) -> None:
    with contextlib.suppress(GatewayError):
        await _record_any_end(job, None)
