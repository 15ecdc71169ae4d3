"""Getting one leg of a turn under way: on an engine that answers, with a grammar that it takes."""

from collections.abc import AsyncGenerator, Callable
from functools import partial

from msgspec import Struct

from gateway.engines.backend import Backend
from gateway.engines.base import Batch, Engine, Generation
from gateway.errors import ContextOverflow, EngineFailure, EngineRefusal, EngineUnavailable, GatewayError, InvalidText
from gateway.harmony.grammar.turn import TurnShape
from gateway.turn.plan import Plan

# Nobody watches a whole reply arrive. It is streamed only so that it can be ended early or taken over.
_TOKENS_A_FRAME_UNWATCHED = 8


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
        plan = self._plan
        unwilling: set[Backend] = set()
        while True:
            backend, engine = await plan.route.pick(unwilling, self._backend)
            self._backend = backend
            generation = prepare(engine)
            generation.cache_salt = plan.visit.caller.salt
            generation.stream_interval = plan.planner.settings.stream_interval or (
                backend.traffic.pace.tokens_a_frame() if self._live else _TOKENS_A_FRAME_UNWATCHED
            )
            generation.may_gather = plan.planner.settings.stream_interval != 1
            if plan.route.has_choice:
                generation.stream, generation.may_move = True, partial(plan.route.may_leave, backend)
            if backend.url not in plan.visit.engines:
                plan.visit.engines.append(backend.url)
            try:
                return await self._with_a_grammar(engine, generation, shape)
            except InvalidText:
                raise
            except ContextOverflow:
                backend.forget()
                raise
            except (EngineFailure, EngineUnavailable) as error:
                self.leave_engine(error, unwilling, gave_tokens=False)

    def leave_engine(self, error: GatewayError, unwilling: set[Backend], *, gave_tokens: bool) -> None:
        """Raises unless another engine may go on."""
        assert self._backend is not None
        self._plan.route.failed(self._backend, error, unwilling, gave_tokens=gave_tokens)
        self._plan.visit.failovers += 1

    async def _with_a_grammar(self, engine: Engine, generation: Generation, shape: TurnShape | None) -> Leg:
        grammars, salt = self._plan.planner.grammars, generation.cache_salt
        refused: list[TurnShape] = []
        for attempt in grammars.attempts(engine, shape, salt, promised=bool(self._plan.promises)):
            generation.grammar = await grammars.text(engine, attempt, salt)
            batches = engine.generate(generation)
            try:
                first = await anext(batches, None)
            except EngineRefusal as error:
                refusal = error
                refused += filter(None, [attempt])
                continue
            for shape_refused in refused:
                grammars.remember(engine, shape_refused, salt)
            return Leg(batches, first)
        if attempt:
            raise EngineRefusal(f"structured_outputs can't be enforced. {refusal.message}", param="structured_outputs")
        raise refusal
