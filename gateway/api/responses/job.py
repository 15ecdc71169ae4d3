"""One response that has been checked and planned: its output, and its way into the store."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec import Struct
from msgspec.structs import replace

from gateway.api.errors import as_gateway_error
from gateway.api.fields import Json
from gateway.api.responses import compaction
from gateway.api.responses.items import new_item_id
from gateway.api.responses.writer import ResponseWriter
from gateway.core.conversation import Conversation
from gateway.core.errors import GatewayError
from gateway.core.events import Event, Finished, Usage
from gateway.core.options import TurnOptions
from gateway.core.visit import Visit
from gateway.store.responses import Origin
from gateway.store.store import Store
from gateway.turn.plan import Plan
from gateway.turn.run import stream_turn, whole_turn


class Compacted(Struct):
    item: Json
    usage: Usage


Step = list[Event] | Compacted


class Job(Struct):
    store: Store
    writer: ResponseWriter
    visit: Visit
    # Every item that the model was given.
    context: list[Json]
    # None if the response is not to be stored.
    origin: Origin | None
    # The turn that runs first. None generates nothing.
    plan: Plan | None
    # Whether that turn writes a summary, and the turn that then goes on from the summary.
    compacts: bool = False
    afterwards: tuple[Conversation, TurnOptions] | None = None

    @property
    def id(self) -> str:
        return str(self.writer.response["id"])

    @property
    def owner(self) -> str:
        return self.visit.caller.owner

    def steps(self, *, live: bool) -> AsyncGenerator[Step]:
        """Raises what goes wrong. Unless `live`, a turn that breaks a promise is tried again."""
        if self.plan and live and not self.compacts:
            return stream_turn(self.plan, 0)
        return self._steps(live)

    async def _steps(self, live: bool) -> AsyncGenerator[Step]:
        plan = self.plan
        if plan and self.compacts:
            answering = self.afterwards[0].items if self.afterwards else None
            blob, usage = compaction.sealed_summary(
                await whole_turn(plan, 0, 1), answering, plan.model.context_length, self.store.cipher, self.owner
            )
            yield Compacted({"id": new_item_id("compaction"), "type": "compaction", "encrypted_content": blob}, usage)
            if self.afterwards:
                conversation, options = self.afterwards
                items = compaction.replayed(conversation.items, blob, self.store.cipher, self.owner)
                plan = await plan.planner.plan(self.visit, plan.model, replace(conversation, items=items), options)
            else:
                plan = None
        if plan is None:
            yield [Finished("stop", Usage())]
        elif live:
            async with aclosing(stream_turn(plan, 0)) as turn:
                async for events in turn:
                    yield events
        else:
            yield await whole_turn(plan, 0, 1)

    def written(self, step: Step) -> list[Json]:
        return self.writer.take(step) if isinstance(step, list) else self.writer.add_whole(step.item, step.usage)

    async def run_whole(self) -> Json:
        async with aclosing(self.steps(live=False)) as steps:
            async for step in steps:
                self.written(step)
        await self.record()
        return self.writer.response

    async def record(self) -> None:
        if self.origin:
            await self.store.responses.add(self.origin, self.writer.response)

    async def record_end(self) -> None:
        if self.origin and not await self.store.responses.finish(self.origin, self.writer.response):
            raise GatewayError("The response was deleted, or given up for dead, while it ran.")

    def fail(self, error: Exception) -> None:
        failure = as_gateway_error(error)
        self.visit.error = failure.code
        self.writer.abandon(failure)
