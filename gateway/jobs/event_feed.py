"""Hands a background response's events to the readers in its own process, without a round through the store."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence

from gateway.core.errors import GatewayError
from gateway.jobs.response_job import NumberedEvent
from gateway.store.events import EventRun
from gateway.store.items import Json


class EventFeed:
    """Holds the newest events of one response: those that are not stored yet, and the run that was stored last."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        # The number of the oldest event that is still here, and of the first that is not stored.
        self.first = self.saved = 0
        self.added_at = time.monotonic()
        # How the response ended, if this process could store that, or else why the store took nothing.
        self.outcome: Json | GatewayError | None = None
        self._events: list[NumberedEvent] = []
        # An item that a client has seen as done must survive a cancellation or a crash, so readers wait for its write.
        self._unsaved_items: deque[int] = deque()
        self._is_closed = False
        self._changed = asyncio.Event()

    @property
    def has_unsaved(self) -> bool:
        return self.saved < self.first + len(self._events)

    def add(self, events: Sequence[NumberedEvent]) -> bool:
        """Returns whether readers must now wait for a write."""
        done = [event.sequence_number for event in events if event.type == "response.output_item.done"]
        self._events += events
        self._unsaved_items += done
        if events:
            self.added_at = time.monotonic()
            self._changed.set()
        return bool(done)

    def unsaved(self) -> EventRun:
        return EventRun(self.saved, self._events[self.saved - self.first :])

    def mark_saved(self, run: EventRun) -> None:
        del self._events[: max(0, run.first - self.first)]
        self.first, self.saved = max(self.first, run.first), max(self.saved, run.first + len(run.events))
        while self._unsaved_items and self._unsaved_items[0] < self.saved:
            self._unsaved_items.popleft()
            self._changed.set()

    def close(self) -> None:
        self._is_closed = True
        self._changed.set()

    async def next_events(self, number: int) -> list[NumberedEvent]:
        """Waits for events from `number` on. Returns none once the feed is closed, or if that event has left it."""
        while number >= self.first:
            end = self._unsaved_items[0] - self.first if self._unsaved_items else None
            if (events := self._events[number - self.first : end]) or self._is_closed:
                return events
            self._changed.clear()
            await self._changed.wait()
        return []
