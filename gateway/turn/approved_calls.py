"""Runs the calls that a client has approved, and then the turn that reads their results."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.conversation import ApprovedCall, Call, Conversation, Item, Result
from gateway.core.errors import InvalidRequest
from gateway.core.events import Event, Kind, Opened, Text, ToolResult, ToolStarted
from gateway.core.options import TurnOptions
from gateway.store.calls import CallStore
from gateway.turn.compaction import StartTurns
from gateway.turn.plan import Plan
from gateway.turn.restoration import KeptCall
from gateway.turn.tool_executor import ToolExecutor

_RAN_BEFORE = "An earlier request started this call, so it was not run again. Its result is not known."


def options_after_approved_calls(options: TurnOptions) -> TurnOptions:
    """The calls count toward the limit, and have met what `tool_choice` demands."""
    calls_left = options.max_tool_calls - len(options.approved_calls)
    if calls_left < 0:
        raise InvalidRequest("More calls are approved than max_tool_calls allows.", param="max_tool_calls")
    choice = replace(options.tool_choice, required=False)
    return replace(options, approved_calls=(), max_tool_calls=calls_left, tool_choice=choice)


class ApprovedTurns(Struct):
    """Opens a turn with the calls that an earlier one asked for. Each runs once, however often it is approved."""

    # Of the turn without the results. It was made first, so that nothing runs for a request that is refused.
    plan: Plan
    calls: Sequence[ApprovedCall]
    conversation: Conversation
    options: TurnOptions
    start: StartTurns
    tools: ToolExecutor
    store: CallStore
    owner: str

    def stream(self, choice: int = 0) -> AsyncGenerator[list[Event]]:
        return self._run(live=True)

    async def whole(self, choice: int = 0) -> list[Event]:
        return [event async for events in self._run(live=False) for event in events]

    async def _run(self, *, live: bool) -> AsyncGenerator[list[Event]]:
        items: list[Item] = [*self.conversation.items]
        for call in self.calls:
            yield [Opened(Kind.CALL, call.tool.name, call.id), Text(Kind.CALL, call.arguments), ToolStarted()]
            yield [result := await self._run_once(call)]
            items += [Call(call.id, call.tool.name, call.arguments), Result(call.id, result.text)]
        turns = await self.start(replace(self.conversation, items=items), self.options)
        if not live:
            yield await turns.whole()
            return
        async with aclosing(turns.stream()) as batches:
            async for events in batches:
                yield events

    async def _run_once(self, call: ApprovedCall) -> ToolResult:
        if not await self.store.claim(call.id, call.expires_at):
            fields = (await self.store.results(self.owner, [call.id], is_required=True)).get(call.id)
            return (
                ToolResult(KeptCall(*fields).result, failed=False) if fields else ToolResult(_RAN_BEFORE, failed=True)
            )
        # The other half of the context is for the answer.
        room = (self.plan.context_length - self.plan.prompt.count) // (2 * len(self.calls))
        result, _ = await self.tools.run(call.tool, call.arguments, room)
        if not result.failed:
            kept = KeptCall(call.tool.name, call.arguments, result.text, self.options.tool_thread)
            await self.store.keep_results(self.owner, {call.id: kept}, self.options.response_id)
        return result
