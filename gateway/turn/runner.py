"""Performs the steps that a turn's state asks for. All of a turn's waiting happens here."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Protocol, assert_never

from msgspec import Struct, field

from gateway.core.context import RequestContext
from gateway.core.errors import GatewayError, InvalidModelOutput
from gateway.core.events import Event, Finished, ToolResult, ToolStarted
from gateway.core.stats import TurnStats
from gateway.generation.failover import FailoverRunner
from gateway.store.calls import CallStore
from gateway.turn.cache_keeper import CacheKeeper
from gateway.turn.checks import Checker
from gateway.turn.plan import Plan
from gateway.turn.restoration import KeptCall, ReasoningKeeper
from gateway.turn.state import Generate, RunTool, TurnState
from gateway.turn.tool_executor import ToolExecutor
from gateway.turn.validator import OutputValidator

_TRIES = 3


class Turns(Protocol):
    """Runs the turn of each of a request's choices. The last event of a turn is Finished."""

    @property
    def plan(self) -> Plan:
        """Describes the turn that runs first."""

    def stream(self, choice: int = 0) -> AsyncGenerator[list[Event]]:
        """Yields once for each read from the engine, even if that held no text."""

    async def whole(self, choice: int = 0) -> list[Event]:
        """The client has seen nothing yet, so a turn whose output is invalid can be tried again."""


class TurnRunner(Struct):
    """Runs the turns of one plan on the engines."""

    plan: Plan
    context: RequestContext
    # Takes whether the reply is live.
    new_failover: Callable[[bool], FailoverRunner]
    checker: Checker
    tools: ToolExecutor | None
    store: CallStore | None
    cache: CacheKeeper
    # Names the prompt to the meter. The runner itself would close a cycle, which only the collector frees.
    _prompt_key: object = field(default_factory=object)

    def stream(self, choice: int = 0) -> AsyncGenerator[list[Event]]:
        return self._run(choice, live=True)

    async def whole(self, choice: int = 0) -> list[Event]:
        for attempt in range(_TRIES):
            try:
                async with aclosing(self._run(choice + attempt * self.plan.options.choices, live=False)) as batches:
                    return [event async for events in batches for event in events]
            except InvalidModelOutput as error:
                if self.context.ran_tools or self.plan.options.is_unbroken:
                    raise
                failure = error
        raise InvalidModelOutput(f"{failure.message} It was tried {_TRIES} times.") from failure

    async def _run(self, seed_offset: int, *, live: bool) -> AsyncGenerator[list[Event]]:
        plan, context = self.plan, self.context
        state, failover = TurnState(plan, seed_offset), self.new_failover(live)
        validator = plan.constraints and OutputValidator(plan.constraints, self.checker, state.output, context.stats)
        keeper = ReasoningKeeper(self.store, context.caller.owner, plan.options, state.output)
        context.stats.turns.append(stats := TurnStats(plan.prompt, plan.options, state.usage, state.log, state.repairs))
        context.meter.watch(self._prompt_key, state.usage)
        results: dict[str, str] = {}
        await self.cache.before_turn()
        while True:
            match step := state.next_step():
                case Generate():
                    try:
                        async with aclosing(failover.generate(state)) as batches:
                            async for batch in batches:
                                if validator and not state.usage.completion:
                                    # The stream opens first, so invalid output is an error event however frames fall.
                                    yield []
                                events = state.feed(batch)
                                if validator:
                                    await validator.check_new_messages()
                                yield events
                                if state.ends_before_engine:
                                    break
                    except GatewayError:
                        context.meter.refund_if_unserved(self._prompt_key, state.usage)
                        raise
                    if events := state.end_generation():
                        if validator:
                            await validator.check_new_messages()
                        yield events
                case RunTool():
                    yield [ToolStarted()]
                    result = await self._run_tool(step, state, keeper)
                    results[step.call.call_id] = result.text
                    yield [result]
                case Finished():
                    if validator:
                        await validator.check_end(step)
                    await keeper.save(state.sample if step.reason == "calls" else None)
                    await self.cache.after_turn(state, step, results, failover.backend)
                    stats.finish = step.reason
                    yield [step]
                    return
                case _:
                    assert_never(step)

    async def _run_tool(self, step: RunTool, state: TurnState, keeper: ReasoningKeeper) -> ToolResult:
        assert self.tools is not None
        tool, arguments = self.plan.hosted[step.call.name], step.call.text
        returned, message = await self.tools.run(tool, arguments, step.room)
        if not tool.raw:
            shown = (arguments, returned.text) if tool.is_builtin else ("", "")
            keeper.add_result(step.call.call_id, KeptCall(tool.name, *shown, self.plan.options.tool_thread))
        await keeper.save()
        state.add_result(message)
        return returned
