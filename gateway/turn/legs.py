"""Getting one leg of a turn under way: on an engine that answers, with a grammar that it takes."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from functools import partial

from msgspec import Struct

from gateway.core.errors import (
    ContextOverflow,
    EngineBusy,
    EngineFailure,
    EngineUnavailable,
    GatewayError,
    InvalidText,
)
from gateway.engines.base import Batch, Engine, Generation
from gateway.harmony.grammar.turn import TurnShape
from gateway.routing.backend import Backend
from gateway.turn.plan import Plan

# Nobody watches a whole reply arrive. It is streamed only so that it can be ended early or taken over.
_TOKENS_A_FRAME_UNWATCHED = 8
_BUSY_PAUSE_SECONDS = 0.25


class Leg(Struct):
    batches: AsyncGenerator[Batch]
    # Only the first batch shows whether the engine took the request.
    first: Batch | None


class Dispatcher:
    """Of one turn."""

    def __init__(self, plan: Plan, *, live: bool) -> None:
        self._plan = plan
        self._live = live
        self._backend: Backend | None = None

    async def start(self, prepare: Callable[[Engine], Generation], shape: TurnShape | None) -> Leg:
        route = self._plan.route
        if not route.is_proven:
            async with route.scouting:
                if not route.is_proven:
                    leg = await self._start_patiently(prepare, shape)
                    route.is_proven = True
                    return leg
        return await self._start_patiently(prepare, shape)

    async def _start_patiently(self, prepare: Callable[[Engine], Generation], shape: TurnShape | None) -> Leg:
        """A turn that has begun can't be sent back with a 503, and the others are busiest just after one has died."""
        deadline = time.monotonic() + (self._plan.planner.settings.stall_seconds if self._backend else 0)
        while True:
            try:
                return await self._start_somewhere(prepare, shape)
            except EngineBusy:
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)

    async def _start_somewhere(self, prepare: Callable[[Engine], Generation], shape: TurnShape | None) -> Leg:
        plan = self._plan
        unwilling: set[Backend] = set()
        while True:
            backend, engine = await plan.route.pick(unwilling, self._backend)
            self._backend = backend
            if backend.url not in plan.visit.engines:
                plan.visit.engines.append(backend.url)
            try:
                leg = await self._with_a_grammar(engine, self._fitted(prepare(engine), backend), shape)
            except InvalidText:
                raise
            except ContextOverflow:
                backend.forget()
                raise
            except (EngineFailure, EngineUnavailable) as error:
                self.leave_engine(error, unwilling, gave_tokens=False)
            else:
                backend.failures = 0
                return leg

    def _fitted(self, generation: Generation, backend: Backend) -> Generation:
        plan, fixed_interval = self._plan, self._plan.planner.settings.stream_interval
        generation.cache_salt = plan.visit.caller.salt
        generation.may_gather = fixed_interval != 1
        generation.stream_interval = fixed_interval or (
            backend.traffic.pace.tokens_a_frame() if self._live else _TOKENS_A_FRAME_UNWATCHED
        )
        if plan.route.has_choice:
            generation.stream, generation.may_move = True, partial(plan.route.may_leave, backend)
        return generation

    def leave_engine(self, error: GatewayError, unwilling: set[Backend], *, gave_tokens: bool) -> None:
        """Raises unless another engine may go on."""
        assert self._backend is not None
        self._plan.route.failed(self._backend, error, unwilling, gave_tokens=gave_tokens)
        self._plan.visit.failovers += 1

    async def _with_a_grammar(self, engine: Engine, generation: Generation, shape: TurnShape | None) -> Leg:
        plan = self._plan
        return Leg(*await plan.planner.grammars.start(engine, generation, shape, promised=bool(plan.promises)))
