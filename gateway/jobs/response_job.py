"""One response that has been planned: its turn, its writer, and its way into the store."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from gateway.core.context import RequestContext
from gateway.core.errors import GatewayError, as_gateway_error
from gateway.core.events import Event, Finished, Usage
from gateway.core.tasks import TimeSlice
from gateway.store.events import EventRun
from gateway.store.items import Json
from gateway.store.responses import Responses, ResponseSource
from gateway.turn.runner import Turns

_EVENTS_AT_ONCE = 64


class NumberedEvent(Protocol):
    """Is an event of a response's stream, which msgspec can encode."""

    @property
    def type(self) -> str: ...

    @property
    def sequence_number(self) -> int: ...


EventT = TypeVar("EventT", bound=NumberedEvent)


class EventWriter(Protocol[EventT]):
    """Turns a turn's events into the numbered events of a response, and keeps the response that they add up to."""

    @property
    def id(self) -> str: ...

    @property
    def is_running(self) -> bool: ...

    def as_json(self) -> Json:
        """Returns the response as it stands."""

    def opening(self) -> list[EventT]: ...

    def take(self, events: Sequence[Event]) -> list[EventT]: ...

    def keep_alive(self) -> list[EventT]: ...

    def abandon(self, error: GatewayError | None) -> None:
        """Marks the response as failed or, with no error, as cancelled."""

    def ending(self) -> list[EventT]: ...


class ResponseJob(Struct, Generic[EventT]):
    """Holds all that is needed to generate one response and to store it."""

    context: RequestContext
    writer: EventWriter[EventT]
    # None generates nothing.
    turns: Turns | None
    responses: Responses
    # None if the response is not to be stored.
    source: ResponseSource | None

    @property
    def id(self) -> str:
        return self.writer.id

    def steps(self, *, live: bool) -> AsyncGenerator[list[Event]]:
        """Raises what goes wrong. Unless `live`, a turn whose output is invalid is tried again."""
        return self.turns.stream() if self.turns and live else self._whole_turn()

    async def _whole_turn(self) -> AsyncGenerator[list[Event]]:
        """Yields a finished turn in slices, since writing a long one at once would hold up other streams."""
        events: list[Event] = await self.turns.whole() if self.turns else [Finished("stop", Usage())]
        time_slice = TimeSlice()
        for start in range(0, len(events), _EVENTS_AT_ONCE):
            yield events[start : start + _EVENTS_AT_ONCE]
            await time_slice.pause_if_due()

    async def require_store(self) -> None:
        if self.source:
            await self.responses.require_writable()

    async def run_whole(self) -> None:
        await self.require_store()
        async with aclosing(self.steps(live=False)) as steps:
            async for step in steps:
                self.writer.take(step)
        await self.record()

    async def record(self, first_events: EventRun | None = None) -> None:
        if self.source:
            await self.responses.add(self.source, self.writer.as_json(), first_events)

    async def record_end(self, last_events: EventRun | None = None) -> None:
        if self.source and not await self.responses.finish(self.source, self.writer.as_json(), last_events):
            raise GatewayError("The response was deleted, or given up for dead, while it ran.")

    def fail(self, error: Exception) -> None:
        failure = as_gateway_error(error)
        self.context.stats.error = failure
        self.writer.abandon(failure)
