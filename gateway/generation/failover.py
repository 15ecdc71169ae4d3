"""Runs a generation on a pool of engines. When one fails, another goes on from the ids so far."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Literal, Protocol

from msgspec import Struct

from gateway.config import Settings
from gateway.core.errors import (
    ContextOverflow,
    EngineBusy,
    EngineFailure,
    EngineUnavailable,
    GatewayError,
    InvalidText,
)
from gateway.core.events import Logprob
from gateway.core.options import Sampling
from gateway.core.stats import RequestStats
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Batch, Engine, Generation
from gateway.generation.grammars import Grammars
from gateway.harmony import tokenizer
from gateway.harmony.grammar.turn import TurnShape
from gateway.routing.backend import Backend
from gateway.routing.pool import Route

# Nobody watches a whole reply arrive. It is streamed only so that it can be ended early or taken over.
_TOKENS_A_FRAME_UNWATCHED = 8
_BUSY_PAUSE_SECONDS = 0.25
_MOST_INVALID_TOKENS = 16

_Attempt = tuple[AsyncGenerator[Batch], Batch | None]


class TokenRequest(Struct):
    """Says what the next engine is to be asked for."""

    prompt: PackedIds
    max_tokens: int
    sampling: Sampling
    grammar: TurnShape | None = None
    # The request demands what the grammar enforces.
    needs_grammar: bool = False
    # The reader may end the generation early, and so needs the ids as they come.
    may_stop_early: bool = False


class Tokens(Struct, gc=False):
    """Holds the ids of one read from an engine."""

    ids: list[int]
    # How many the engine sampled for them. llama.cpp does not send every id.
    count: int
    finish: Literal["stop", "length"] | None = None
    logprobs: Sequence[Logprob | None] = ()
    cached: int | None = None
    # They spell U+FFFD, in place of a token at which the engine gave up.
    replace_invalid_text: bool = False


class Continuation(Protocol):
    """Takes a generation's ids, and knows how an engine can go on from them."""

    @property
    def wants_tokens(self) -> bool: ...

    def request(self, *, whole_characters: bool) -> TokenRequest:
        """With `whole_characters`, the engine can't take a prompt that ends inside a character."""

    def interrupt(self) -> None:
        """The engine has broken off after sending some ids, and the next request is to go on from them."""


class FailoverRunner:
    """Generates for one choice of a request. It stays with one engine for as long as that works."""

    def __init__(
        self, route: Route, grammars: Grammars, settings: Settings, salt: str, stats: RequestStats, *, live: bool
    ) -> None:
        """`live` says that a client is watching the tokens arrive."""
        self._route = route
        self._grammars = grammars
        self._settings = settings
        self._salt = salt
        self._stats = stats
        self._live = live
        self._backend: Backend | None = None
        self._invalid_tokens = 0

    async def generate(self, continuation: Continuation) -> AsyncGenerator[Tokens]:
        """The caller feeds each item to `continuation` before it asks for the next."""
        while continuation.wants_tokens:
            sampled, batches = 0, None
            try:
                batches, batch = await self._start(continuation)
                self._stats.first_token = self._stats.first_token or time.monotonic()
                async with aclosing(batches):
                    while batch is not None:
                        count = len(batch.ids) if batch.generated is None else batch.generated - sampled
                        sampled += count
                        yield Tokens(batch.ids, count, batch.finish, batch.logprobs, batch.cached)
                        batch = await anext(batches, None)
                return
            except InvalidText:
                self._invalid_tokens += 1
                if self._invalid_tokens > _MOST_INVALID_TOKENS:
                    raise
                ids = tokenizer.encode("\ufffd")
                yield Tokens(ids, len(ids), logprobs=[None] * len(ids), replace_invalid_text=True)
                sampled += len(ids)
            except (EngineFailure, EngineUnavailable) as error:
                if batches is None:
                    raise
                if continuation.wants_tokens:
                    self._leave_engine(error, set(), gave_tokens=sampled > 0)
            if sampled and continuation.wants_tokens:
                continuation.interrupt()

    async def _start(self, continuation: Continuation) -> _Attempt:
        """Only an attempt's first batch shows whether the engine took the request."""
        route = self._route
        if not route.is_proven:
            async with route.scouting:
                if not route.is_proven:
                    attempt = await self._start_when_free(continuation)
                    route.is_proven = True
                    return attempt
        return await self._start_when_free(continuation)

    async def _start_when_free(self, continuation: Continuation) -> _Attempt:
        """A reply that has begun can't be sent back with a 503, and the others are busiest just after one has died."""
        deadline = time.monotonic() + (self._settings.stall_seconds if self._backend else 0)
        while True:
            try:
                return await self._start_on_some_engine(continuation)
            except EngineBusy:
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)

    async def _start_on_some_engine(self, continuation: Continuation) -> _Attempt:
        unwilling: set[Backend] = set()
        while True:
            backend, engine = await self._route.pick(unwilling, self._backend)
            self._backend = backend
            if backend.url not in self._stats.engines:
                self._stats.engines.append(backend.url)
            try:
                attempt = await self._start_on(backend, engine, continuation)
            except InvalidText:
                raise
            except ContextOverflow:
                backend.forget()
                raise
            except (EngineFailure, EngineUnavailable) as error:
                self._leave_engine(error, unwilling, gave_tokens=False)
            else:
                backend.failures = 0
                return attempt

    async def _start_on(self, backend: Backend, engine: Engine, continuation: Continuation) -> _Attempt:
        request = continuation.request(whole_characters=not engine.can_start_inside_a_character)
        fixed_interval = self._settings.stream_interval
        usual_interval = backend.traffic.pace.tokens_a_frame() if self._live else _TOKENS_A_FRAME_UNWATCHED
        generation = Generation(
            request.prompt,
            request.max_tokens,
            request.sampling,
            stream=self._live or request.may_stop_early or self._route.has_choice,
            stream_interval=fixed_interval or usual_interval,
            may_gather=fixed_interval != 1,
            cache_salt=self._salt,
            may_move=partial(self._route.may_leave, backend) if self._route.has_choice else None,
        )
        return await self._grammars.start(engine, generation, request.grammar, promised=request.needs_grammar)

    def _leave_engine(self, error: GatewayError, unwilling: set[Backend], *, gave_tokens: bool) -> None:
        """Raises unless another engine may go on."""
        assert self._backend is not None
        self._route.failed(self._backend, error, unwilling, gave_tokens=gave_tokens)
        self._stats.failovers += 1
