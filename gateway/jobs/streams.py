"""Follows the stream of a background response, whichever process runs it."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import partial

from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.jobs.event_feed import EventFeed
from gateway.jobs.event_poller import EventPoller
from gateway.jobs.response_job import NumberedEvent
from gateway.store.database import retry_during_outage
from gateway.store.events import Events
from gateway.store.items import Json
from gateway.store.responses import DIED, RUNNING, Responses


class LiveEvents(Struct):
    """Holds events as the response's writer made them in this process."""

    events: Sequence[NumberedEvent]


class StoredEvents(Struct):
    """Holds events as they were read from the store."""

    events: Sequence[Json]


class StreamEnd(Struct):
    """Holds the response that a stream's last events are written from, and the number of the first of those."""

    response: Json
    number: int


StreamStep = LiveEvents | StoredEvents | StreamEnd


class BackgroundStreams:
    """Reads events from memory where their response runs in this process, and otherwise from the store."""

    def __init__(self, responses: Responses, events: Events, feeds: Mapping[str, EventFeed]) -> None:
        self._responses = responses
        self._events = events
        self._feeds = feeds
        self._poller = EventPoller(events)

    async def follow(self, owner: str, response_id: str, number: int) -> AsyncGenerator[StreamStep]:
        """Yields the events from `number` on, and then the end. Its first step does not wait for an event."""
        feed = self._feeds.get(response_id)
        if feed and feed.owner == owner:
            yield LiveEvents([])
            while step := await self._next_of_feed(feed, response_id, number):
                number += len(step.events)
                yield step
            if isinstance(feed.outcome, GatewayError):
                raise feed.outcome
            if feed.outcome and number >= feed.saved:
                yield StreamEnd(feed.outcome, feed.saved)
                return
        while True:
            # The response is read before its events, so that none is missed if it has ended.
            response = await retry_during_outage(partial(self._responses.get, owner, response_id))
            yield StoredEvents([])
            while events := await self._stored(response_id, number):
                number += len(events)
                yield StoredEvents(events)
            if response["status"] != RUNNING:
                break
            while events := await self._poller.next_events(response_id, number):
                number += len(events)
                yield StoredEvents(events)
        stored = await retry_during_outage(partial(self._events.count, response_id))
        # A response that was ended from outside may have sent this reader events that were never stored.
        was_cut = response["status"] == "cancelled" or response["error"] == DIED
        yield StreamEnd(response, max(stored, number) if was_cut else stored)

    async def _next_of_feed(self, feed: EventFeed, response_id: str, number: int) -> LiveEvents | StoredEvents | None:
        if live := await feed.next_events(number):
            return LiveEvents(live)
        if number < feed.first and (stored := await self._stored(response_id, number)):
            return StoredEvents(stored)
        return None

    async def _stored(self, response_id: str, number: int) -> list[Json]:
        found = await retry_during_outage(partial(self._events.read, {response_id: number}))
        return found.get(response_id, [])
