"""One choice of a request, from its prompt to its last event."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal

from msgspec.structs import replace

from gateway.core.errors import (
    EngineFailure,
    EngineUnavailable,
    GatewayError,
    InvalidModelOutput,
    InvalidRequest,
    InvalidText,
)
from gateway.core.events import Event, Finished, FinishReason, Repair, Returned, Running
from gateway.core.visit import TurnReport
from gateway.engines.base import Batch, Engine, Generation
from gateway.harmony import tokenizer
from gateway.harmony.grammar.turn import EntryPoint, TurnShape
from gateway.harmony.parser import Parser
from gateway.turn.hosting import Host
from gateway.turn.legs import Dispatcher, Leg
from gateway.turn.plan import Plan
from gateway.turn.promises import Witness
from gateway.turn.reader import Reader
from gateway.turn.restoration import CallLog, KeptCall
from gateway.turn.tape import Tape

ATTEMPTS = 3
_INVALID_TOKENS = 16


def stream_turn(plan: Plan, index: int) -> AsyncGenerator[list[Event]]:
    """Yields once for each read from the engine, even if that held no text. The last event is Finished."""
    return _Turn(plan, index, live=True).run()


async def whole_turn(plan: Plan, index: int, choices: int) -> list[Event]:
    """The client has seen nothing yet, so a turn that breaks a promise can be tried again."""
    attempt = 0
    while True:
        try:
            async with aclosing(_Turn(plan, index + attempt * choices, live=False).run()) as batches:
                return [event async for events in batches for event in events]
        except InvalidModelOutput as error:
            attempt += 1
            if plan.visit.tool_runs:
                # What they did would be done again.
                raise
            if attempt == ATTEMPTS:
                raise InvalidModelOutput(f"{error.message} It was tried {ATTEMPTS} times.") from error


class _Turn:
    """A turn runs in legs, each of which goes on from the prompt and the tape."""

    def __init__(self, plan: Plan, seed_offset: int, *, live: bool) -> None:
        self._plan = plan
        options, shape = plan.options, plan.shape
        self._sampling = options.sampling
        if self._sampling.seed is not None and seed_offset:
            self._sampling = replace(self._sampling, seed=(self._sampling.seed + seed_offset) % 2**63)
        # Whatever can end a leg early needs the tokens as they come.
        self._stream = live or bool(options.stop) or plan.reasoning_budget is not None
        self._parser = Parser(
            plan.functions,
            raw_functions=plan.raw_functions,
            hide_preambles=shape.format is not None,
            one_call=not shape.parallel,
            hosted=plan.hosted,
            may_call_hosted=options.max_tool_calls > 0,
        )
        self._host = Host(plan) if plan.hosted else None
        self._reader = Reader(self._parser, options, plan.reasoning_budget)
        self._witness = Witness(plan.promises, plan.planner.checker, plan.visit) if plan.promises else None
        self._calls = CallLog()
        self._is_observed = bool(plan.functions or self._witness)
        self._tape = Tape(plan, self._parser)
        self._ids, self._usage = self._tape.ids, self._tape.usage
        self._finish: Literal["stop", "length"] | None = None
        self._leg_tokens = 0
        self._invalid_tokens = 0
        self._rescued = False
        self._budget_cuts = 0
        self._dispatcher = Dispatcher(plan, live=live)
        self._report = TurnReport(plan.prompt, options, self._usage, self._ids, self._parser.repairs)
        plan.visit.turns.append(self._report)

    async def run(self) -> AsyncGenerator[list[Event]]:
        reader = self._reader
        shape: TurnShape | None = self._plan.shape
        while shape:
            self._tape.open_at(shape.entry)
            grammar = shape if self._plan.constrained else None
            self._finish = None
            while not self._is_over():
                try:
                    self._leg_tokens, leg = 0, None
                    leg = await self._start_leg(grammar)
                    batches, batch = leg.batches, leg.first
                    async with aclosing(batches):
                        if self._witness:
                            # A broken promise is an error event, however the engine's frames fall.
                            yield []
                        while batch is not None:
                            events = self._read(batch)
                            yield await self._observed(events) if self._is_observed else events
                            # After a stop token only the usage is left to come. After any other end the engine goes on.
                            if self._parser.position < len(self._ids) or reader.hit_stop_string or reader.out_of_budget:
                                break
                            batch = await anext(batches, None)
                except InvalidText as error:
                    yield await self._observed(self._skip_invalid_token(error))
                    # An engine starts a grammar at its first token, so none can go on from inside a message.
                    grammar = None if self._leg_tokens else grammar
                except (EngineFailure, EngineUnavailable) as error:
                    if leg is None:
                        raise
                    grammar = self._after_failure(error, grammar)
            if events := reader.finish(cut=self._finish == "length" or reader.out_of_budget):
                yield await self._observed(events)
            if self._host and (name := self._parser.hosted_call) and self._finish != "length":
                yield [Running()]
                yield [await self._run_tool(self._host, name)]
                shape = self._leg_after_tool()
            else:
                shape = self._next_leg(shape)
        yield [await self._finished()]

    def _is_over(self) -> bool:
        if self._parser.done or self._reader.hit_stop_string:
            self._finish = "stop"
        elif self._finish is None and self._tape.room() <= 0:
            self._finish = "length"
        return self._finish is not None or self._reader.out_of_budget

    def _read(self, batch: Batch) -> list[Event]:
        parser, position = self._parser, self._parser.position
        self._ids += batch.ids
        events = self._reader.read(batch)
        tokens = parser.position - position
        if batch.generated is not None and parser.position == len(self._ids):
            tokens = batch.generated - self._leg_tokens
        if batch.cached is not None and self._usage.completion == self._leg_tokens:
            # Later legs have other prompts, which the client did not send.
            self._usage.cached = min(batch.cached, self._usage.prompt)
        self._leg_tokens += tokens
        self._usage.completion += tokens
        self._usage.reasoning = parser.reasoning_tokens
        self._finish = batch.finish or self._finish
        return events

    async def _observed(self, events: list[Event]) -> list[Event]:
        self._calls.see(events)
        if self._witness:
            await self._witness.see(events)
        return events

    def _skip_invalid_token(self, error: InvalidText) -> list[Event]:
        self._invalid_tokens += 1
        if self._invalid_tokens > _INVALID_TOKENS:
            raise error
        self._parser.repairs.append((self._parser.position, Repair.INVALID_UTF8))
        ids = tokenizer.encode("\ufffd")
        return self._read(Batch(ids, [None] * len(ids)))

    async def _start_leg(self, grammar: TurnShape | None) -> Leg:
        try:
            leg = await self._dispatcher.start(self._generation, grammar)
        except GatewayError as error:
            self._report.was_refused = not (self._usage.completion or isinstance(error, InvalidText))
            raise
        self._plan.visit.first_token = self._plan.visit.first_token or time.monotonic()
        return leg

    def _generation(self, engine: Engine) -> Generation:
        if self._parser.partial and not engine.can_start_inside_a_character:
            self._tape.take_back_half_character()
        return Generation(self._tape.prompt(), self._tape.room(), self._sampling, self._stream)

    def _after_failure(self, error: GatewayError, grammar: TurnShape | None) -> TurnShape | None:
        """What is left of the grammar, for the engine that takes over."""
        if self._is_over():
            return grammar
        self._dispatcher.leave_engine(error, set(), gave_tokens=self._leg_tokens > 0)
        rest = self._tape.rest_of(grammar) if grammar and self._leg_tokens else grammar
        if self._witness and grammar and not rest:
            self._witness.grammar_was_lost = True
        return rest

    async def _run_tool(self, host: Host, name: str) -> Returned:
        plan, tool, arguments = self._plan, self._plan.hosted[name], "".join(self._calls.arguments)
        returned = await host.run(name, arguments)
        # The other half is for the answer.
        room = self._tape.context_left() // 2
        returned.text, ids = plan.planner.renderer.result(tool, returned.text, room, plan.visit.caller.salt)
        if not tool.raw:
            shown = (arguments, returned.text) if tool.is_builtin else ("", "")
            self._calls.keep_last(KeptCall(name, *shown, plan.options.tool_thread))
        await self._seal()
        self._parser._may_call_hosted = host.calls_left > 0
        if not self._parser.calls:
            self._tape.add_result(ids)
        return returned

    def _leg_after_tool(self) -> TurnShape | None:
        """None where the model has also called one of the client's tools, whose result it needs first."""
        plan, parser = self._plan, self._parser
        if parser.calls:
            return None
        parser.has_content, self._rescued, self._budget_cuts = False, False, 0
        tools = tuple(tool for tool in plan.shape.tools if parser._may_call_hosted or tool.name not in plan.hosted)
        # The call has met what tool_choice demands.
        return replace(plan.shape, tools=tools, may_answer=True, may_reason=not self._reader.budget_spent)

    def _next_leg(self, shape: TurnShape) -> TurnShape | None:
        """Goes on where the reasoning budget ran out, and once where the model stopped with nothing to show."""
        parser, reader = self._parser, self._reader
        if reader.out_of_budget:
            reader.out_of_budget = False
            self._budget_cuts += 1
            if self._budget_cuts > 2:
                self._finish = "length"
                return None
        elif self._finish == "length" or parser.calls or parser.has_content or reader.hit_stop_string or self._rescued:
            return None
        else:
            self._rescued = True
            parser.repairs.append((parser.position, Repair.EMPTY_TURN))
        self._tape.start_next_message()
        # With tools at hand, forcing the final channel after a lost call would invite an invented answer. It is the
        # last resort for a model that keeps reasoning because no grammar stops it.
        may_call = shape.tools and not (self._budget_cuts > 1 and shape.may_answer)
        return replace(shape, entry=EntryPoint.CHANNEL if may_call else EntryPoint.ANSWER, may_reason=False)

    async def _finished(self) -> Finished:
        self._usage.reasoning = min(self._parser.reasoning_tokens, self._usage.completion)
        reason: FinishReason = "length" if self._finish == "length" else "calls" if self._parser.calls else "stop"
        if self._witness and reason != "length":
            try:
                await self._witness.verify(awaits_client=reason == "calls")
            except InvalidModelOutput as error:
                if self._reader.hit_stop_string:
                    raise InvalidRequest(
                        f"A stop string cut the answer short. {error.message}", param="stop"
                    ) from error
                raise
        await self._seal()
        self._report.finish = reason
        return Finished(reason, self._usage, self._reader.hit_stop_string)

    async def _seal(self) -> None:
        """Before the client hears of a call's end, since it may then send the call back."""
        sealed, options = self._plan.planner.sealed, self._plan.options
        by_call, self._calls.reasoning_by_call = self._calls.reasoning_by_call, {}
        if sealed and options.owner is not None and by_call:
            await sealed.keep(options.owner, by_call, options.response_id)
