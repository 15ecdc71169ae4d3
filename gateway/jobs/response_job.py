"""One response that has been planned: its turn, its writer, and its way into the store."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from gateway.core.context import RequestContext
from gateway.core.errors import GatewayError, as_gateway_error
from gateway.core.events import Event, Finished, Usage
from gateway.store.items import Json
from gateway.store.responses import Origin, Responses
from gateway.turn.runner import Turns


class NumberedEvent(Protocol):
    """An event of a response's stream, which msgspec can encode."""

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
    origin: Origin | None

    @property
    def id(self) -> str:
        return self.writer.id

    def steps(self, *, live: bool) -> AsyncGenerator[list[Event]]:
        """Raises what goes wrong. Unless `live`, a turn whose output is invalid is tried again."""
        return self.turns.stream() if self.turns and live else self._one_step()

    async def _one_step(self) -> AsyncGenerator[list[Event]]:
        yield await self.turns.whole() if self.turns else [Finished("stop", Usage())]

    async def run_whole(self) -> None:
        async with aclosing(self.steps(live=False)) as steps:
            async for step in steps:
                self.writer.take(step)
        await self.record()

    async def record(self) -> None:
        if self.origin:
            await self.responses.add(self.origin, self.writer.as_json())

    async def record_end(self) -> None:
        if self.origin and not await self.responses.finish(self.origin, self.writer.as_json()):
            raise GatewayError("The response was deleted, or given up for dead, while it ran.")

    def fail(self, error: Exception) -> None:
        failure = as_gateway_error(error)
        self.context.stats.error = failure.code
        self.writer.abandon(failure)
