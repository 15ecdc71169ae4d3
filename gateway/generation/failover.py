"""Runs a generation on a pool of engines. When one fails, another goes on from the ids so far."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial

from msgspec import Struct, field

from gateway.core.context import RequestContext
from gateway.core.errors import EngineFailure, EngineUnavailable, GatewayError, InvalidText
from gateway.core.stats import EngineRun
from gateway.engines.base import Batch, Generation
from gateway.engines.errors import ReplyEvicted
from gateway.generation.continuation import Continuation
from gateway.generation.grammars import Grammars
from gateway.harmony import tokenizer
from gateway.routing.backend import Backend
from gateway.routing.retry import Tries
from gateway.routing.route import Attempt, Route

_MOST_INVALID_TOKENS = 16
# A read that holds more has a backlog behind it.
_QUICK_TOKENS = 64


class FailoverRunner(Struct):
    """Generates for one choice of a request. It stays with one engine for as long as that works."""

    grammars: Grammars
    # The operator's number of tokens for each frame. None follows the load.
    stream_interval: int | None
    context: RequestContext
    route: Route
    # A client is watching the tokens arrive.
    live: bool
    # The engine that answered last, and so has the turn in its cache.
    backend: Backend | None = None
    _tries: Tries = field(default_factory=Tries)
    _invalid_tokens: int = 0

    async def generate(self, continuation: Continuation) -> AsyncGenerator[Batch]:
        """The caller feeds each item to `continuation` before it asks for the next."""
        route, stats = self.route, self.context.stats
        while continuation.wants_tokens:
            attempt, sampled, pause = await route.begin(self._tries), 0, 0.0
            stats.engine_runs.append(run := EngineRun(attempt.backend.url, time.monotonic()))
            try:
                batches, batch = await self._start(attempt, continuation)
                self._tries, self.backend = route.answered(attempt), attempt.backend
                run.first_token, run.first_tokens = time.monotonic(), len(batch.ids) if batch else 0
                stats.first_token = stats.first_token or run.first_token
                async with aclosing(batches):
                    while batch is not None:
                        sampled += batch.count
                        yield batch
                        if len(batch.ids) > _QUICK_TOKENS or batch.logprobs:
                            await self.context.let_others_run()
                        batch = await anext(batches, None)
                return
            except InvalidText:
                self._invalid_tokens += 1
                if self._invalid_tokens > _MOST_INVALID_TOKENS:
                    raise
                ids = tokenizer.encode("\ufffd")
                yield Batch(ids, len(ids), logprobs=[None] * len(ids), replaces_invalid_text=True)
                sampled += len(ids)
            except (EngineFailure, EngineUnavailable) as error:
                if continuation.wants_tokens:
                    run.error = None if isinstance(error, ReplyEvicted) else error.code
                    pause = route.failed(attempt, error, self._tries, gave_tokens=sampled > 0)
                    stats.failovers += not isinstance(error, ReplyEvicted)
            except GatewayError as error:
                run.error = error.code
                raise
            finally:
                run.ended, run.tokens = time.monotonic(), sampled
                route.end(attempt)
            if sampled and continuation.wants_tokens:
                continuation.interrupt()
            if pause:
                await asyncio.sleep(pause)

    async def _start(self, attempt: Attempt, continuation: Continuation) -> tuple[AsyncGenerator[Batch], Batch | None]:
        """Only an attempt's first batch shows whether the engine took the request."""
        backend, engine = attempt.backend, attempt.engine
        request = continuation.request(whole_characters=not engine.can_start_inside_a_character)
        rate, candidates = backend.traffic.token_rate, request.sampling.top_logprobs or 0
        generation = Generation(
            request.prompt,
            request.max_tokens,
            request.sampling,
            stream_interval=self.stream_interval or rate.tokens_a_frame(is_watched=self.live, candidates=candidates),
            may_gather=self.stream_interval != 1,
            prompt_logprobs=request.prompt_logprobs,
            cache_salt=self.context.caller.salt,
            may_move=partial(self.route.may_move, backend),
            request_id=self.context.stats.id,
            traceparent=self.context.stats.traceparent,
        )
        return await self.grammars.start(engine, generation, request.grammar)


# Takes the route, and whether the reply is live.
NewFailover = Callable[[Route, bool], FailoverRunner]
