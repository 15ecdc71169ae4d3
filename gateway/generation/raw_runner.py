"""Runs the choices of a raw request on the engines."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from functools import partial
from itertools import islice

from msgspec import Struct, field

from gateway.core.context import RequestContext
from gateway.core.errors import EngineFailure, GatewayError, Unsupported
from gateway.core.events import Usage
from gateway.core.options import Sampling, TurnOptions
from gateway.core.stats import TurnStats
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Batch
from gateway.generation.continuation import Continuation
from gateway.generation.failover import FailoverRunner, NewFailover
from gateway.generation.raw_prompts import affinity
from gateway.generation.raw_state import Piece, RawRequest, RawState
from gateway.generation.score_table import ScoreTable
from gateway.routing.catalog import Model
from gateway.routing.route import Route

_SCORES_AT_ONCE = 1024
_STARTS_AT_ONCE = 32


class RawPrompt(Struct, eq=False):
    """Holds what the choices of one prompt share."""

    ids: PackedIds
    # They are there from a choice's first piece on, if they were asked for. The first token has none.
    scores: ScoreTable = field(default_factory=ScoreTable)
    route: Route | None = None
    scoring: asyncio.Lock = field(default_factory=asyncio.Lock)


class RawChoice(Struct):
    """Is one continuation of one prompt. Nothing is generated until its pieces are read."""

    index: int
    prompt: RawPrompt
    # Of the pieces so far.
    usage: Usage
    # The last one has a finish reason.
    pieces: AsyncGenerator[Piece]


class RawRunner:
    """Generates for a request's prompts, each with the routing and failover of a turn."""

    def __init__(
        self,
        request: RawRequest,
        prompts: list[PackedIds],
        model: Model,
        context: RequestContext,
        new_failover: NewFailover,
    ) -> None:
        self.prompts = prompts
        self._request = request
        self._shared = [RawPrompt(ids) for ids in prompts]
        self._count = len(prompts) * request.options.choices
        self._model = model
        self._context = context
        self._new_failover = new_failover

    def choices(self, *, live: bool) -> Iterator[RawChoice]:
        """Those of one prompt are next to each other. `live` says that a client is watching the tokens arrive."""
        for index in range(self._count):
            number, seed_offset = divmod(index, self._request.options.choices)
            prompt = self._shared[number]
            state = RawState(self._request, prompt.ids, self._model.context_length, seed_offset)
            yield RawChoice(index, prompt, state.usage, self._pieces(prompt, state, live))

    async def _pieces(self, prompt: RawPrompt, state: RawState, live: bool) -> AsyncGenerator[Piece]:
        context, options = self._context, self._request.options
        if self._count > _STARTS_AT_ONCE:
            # Or one pass of the event loop would send off every choice's request.
            await context.let_others_run()
        context.stats.turns.append(stats := TurnStats(prompt.ids, options, state.usage, state.log, []))
        context.meter.watch(prompt, state.usage)
        try:
            failover, piece = self._new_failover(self._route(prompt), live), None
            if self._request.prompt_logprobs is not None:
                piece = await self._score(prompt, state, failover)
            if piece:
                yield piece
            async with aclosing(failover.generate(state)) as batches:
                async for batch in batches:
                    if piece := state.feed(batch):
                        yield piece
                    if state.ends_before_engine:
                        break
        except GatewayError:
            context.meter.refund_if_unserved(prompt, state.usage)
            raise
        last = None if state.finish else state.last_piece()
        stats.finish = state.finish
        if last:
            yield last

    def _route(self, prompt: RawPrompt) -> Route:
        if prompt.route is None:
            caller = self._context.caller
            key = partial(affinity, prompt.ids, self._request.options.cache_key, caller.salt)
            prompt.route = Route(self._model.pool, caller.owner, prompt.ids, key)
        return prompt.route

    async def _score(self, prompt: RawPrompt, state: RawState, failover: FailoverRunner) -> Piece | None:
        """An engine scores a prompt only on its way to a token. Where one is all that is wanted, that token is kept."""
        options = self._request.options
        async with prompt.scoring:
            if prompt.scores:
                return None
            keeps_token = options.max_tokens == 1
            sampling = Sampling(priority=options.sampling.priority, is_background=options.sampling.is_background)
            one_token = TurnOptions(state.sampling if keeps_token else sampling, max_tokens=1)
            scoring = Continuation(prompt.ids, one_token, self._model.context_length, 0, self._request.prompt_logprobs)
            try:
                *_, batch = [batch async for batch in failover.generate(scoring)]
            except Unsupported as error:
                error.param = self._request.scoring_param if error.param == "prompt_logprobs" else error.param
                raise
            prompt.scores = await self._read_scores(batch, prompt.ids.count)
        return state.feed(batch) if keeps_token else None

    async def _read_scores(self, batch: Batch, count: int) -> ScoreTable:
        scores = ScoreTable()
        rows, at_once = iter(batch.prompt_logprobs), _SCORES_AT_ONCE // (1 + (self._request.prompt_logprobs or 0))
        try:
            for _ in range(0, count + 1, at_once):
                await self._context.let_others_run()
                scores.extend(islice(rows, at_once))
        except (ValueError, LookupError) as error:
            raise EngineFailure("The engine's scores of the prompt are not in its format.") from error
        if len(scores) != count:
            raise EngineFailure(f"The engine scored {len(scores)} of the prompt's {count} tokens.")
        return scores
