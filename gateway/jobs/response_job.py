"""One response that has been planned: its turn, its writer, and its way into the store."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Protocol

from msgspec import Struct

from gateway.core.context import RequestContext
from gateway.core.conversation import Summary
from gateway.core.errors import GatewayError, as_gateway_error
from gateway.core.events import Compacted, Event, Finished, Usage
from gateway.store.items import Json
from gateway.store.responses import Origin, Responses
from gateway.turn.runner import Turns


class EventWriter(Protocol):
    """Turns a turn's events into the numbered events of a response, and keeps the response that they add up to."""

    response: Json

    @property
    def is_running(self) -> bool: ...

    def opening(self) -> list[Json]: ...

    def take(self, events: Sequence[Event]) -> list[Json]: ...

    def add_whole(self, item: Json, usage: Usage) -> list[Json]: ...

    def keep_alive(self) -> list[Json]: ...

    def abandon(self, error: GatewayError | None) -> None:
        """Marks the response as failed or, with no error, as cancelled."""

    def ending(self) -> list[Json]: ...


class ResponseJob(Struct):
    """Holds all that is needed to generate one response and to store it."""

    context: RequestContext
    writer: EventWriter
    # None generates nothing.
    turns: Turns | None
    summary_item: Callable[[Summary], Json]
    responses: Responses
    # None if the response is not to be stored.
    origin: Origin | None

    @property
    def id(self) -> str:
        return str(self.writer.response["id"])

    def steps(self, *, live: bool) -> AsyncGenerator[list[Event]]:
        """Raises what goes wrong. Unless `live`, a turn whose output is invalid is tried again."""
        return self.turns.stream() if self.turns and live else self._one_step()

    async def _one_step(self) -> AsyncGenerator[list[Event]]:
        yield await self.turns.whole() if self.turns else [Finished("stop", Usage())]

    def written(self, events: list[Event]) -> list[Json]:
        if events and isinstance(first := events[0], Compacted):
            return self.writer.add_whole(self.summary_item(first.summary), first.usage) + self.writer.take(events[1:])
        return self.writer.take(events)

    async def run_whole(self) -> Json:
        async with aclosing(self.steps(live=False)) as steps:
            async for step in steps:
                self.written(step)
        await self.record()
        return self.writer.response

    async def record(self) -> None:
        if self.origin:
            await self.responses.add(self.origin, self.writer.response)

    async def record_end(self) -> None:
        if self.origin and not await self.responses.finish(self.origin, self.writer.response):
            raise GatewayError("The response was deleted, or given up for dead, while it ran.")

    def fail(self, error: Exception) -> None:
        failure = as_gateway_error(error)
        self.context.stats.error = failure.code
        self.writer.abandon(failure)
