"""A request's way through a pool: it picks an engine for each attempt, and acts on how the attempt ends."""

import asyncio
from collections.abc import Callable, Sequence

from msgspec import Struct

from gateway.core.errors import EngineBusy, EngineUnavailable, GatewayError, QuarantinedPrompt
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Engine
from gateway.routing.backend import Backend, any_answers
from gateway.routing.balancing import EngineLoad, choose, ranked
from gateway.routing.pool import Pool
from gateway.routing.prefixes import Prefix
from gateway.routing.quarantine import Cohort
from gateway.routing.retry import Failure, RetryPolicy, Tries


class Attempt(Struct):
    """An attempt is one generation on one engine. Whoever gets it from `Route.begin` must pass it to `Route.end`."""

    backend: Backend
    engine: Engine
    # Those that it is counted in, from the widest to the narrowest, each with what it gave on joining.
    cohorts: list[tuple[Cohort, int]] = []
    holds_others_back: bool = False
    # What it adds to its engine's load until the first token.
    uncached_tokens: int = 0


class Route:
    """A request's choices share one route."""

    def __init__(self, pool: Pool, owner: str, prompt: PackedIds, affinity: Callable[[], bytes]) -> None:
        """Raises if the prompt is in quarantine for its owner."""
        self._pool = pool
        self._owner, self._prompt = owner, prompt
        self._backends = {backend.url: backend for backend in pool.backends}
        if pool.prefixes:
            key = affinity()
            self._backends = {url: self._backends[url] for url in ranked(self._backends, key)}
            # An adapter shares no cache with its base model.
            self._prefix_key = key + pool.name.encode()
        self.has_choice = len(self._backends) > 1
        self._quarantine = pool.quarantine if self.has_choice else None
        is_suspect = bool(self._quarantine and self._quarantine.check(owner, prompt))
        self._policy = RetryPolicy(list(self._backends), pool.timeouts, pool.clock, is_suspect=is_suspect)
        self._one_at_a_time = asyncio.Lock()

    async def begin(self, tries: Tries) -> Attempt:
        """Until one choice has had a token the others wait, since the prompt may be one that brings engines down."""
        policy = self._policy
        if not self.has_choice:
            return await self._pick(tries)
        await self._one_at_a_time.acquire()
        is_first = not policy.has_had_token
        if not is_first:
            self._one_at_a_time.release()
        try:
            attempt = await self._pick(tries)
        except BaseException:
            if is_first:
                self._one_at_a_time.release()
            raise
        attempt.holds_others_back = is_first
        cohorts = attempt.backend.server.cohorts[: 1 + is_first + policy.is_suspect]
        attempt.cohorts = [(cohort, cohort.join()) for cohort in cohorts]
        return attempt

    def answered(self, attempt: Attempt) -> Tries:
        """The engine has taken the request. Returns the choice's fresh record."""
        if self._policy.is_suspect and self._quarantine:
            self._quarantine.remove(self._owner, self._prompt)
        self._policy.has_had_token, self._policy.is_suspect = True, False
        attempt.backend.health.errors_in_a_row = 0
        self.end(attempt, cohorts_kept=1)
        return Tries(attempt.backend.url, has_begun=True)

    def failed(self, attempt: Attempt, error: GatewayError, tries: Tries, *, gave_tokens: bool) -> float:
        """Returns the seconds to wait before the next attempt. Raises the request's error if there is to be none."""
        backend, policy = attempt.backend, self._policy
        alone = [cohort.fail(mark) for cohort, mark in attempt.cohorts if not isinstance(error, EngineBusy)]
        # A new prompt on an engine that was otherwise idle has no neighbours to stand out from. Its retry may.
        stood_out = any(alone[-1:]) and alone != [True, True]
        failure = Failure(backend.url, error, gave_tokens, stood_out, backend.health.errors_in_a_row > 0)
        backend.record_failure(error, counts_as_error=self.has_choice and not gave_tokens)
        try:
            return policy.pause_after(failure, tries)
        except GatewayError:
            is_blamed = isinstance(policy.verdict, QuarantinedPrompt)
            if self._quarantine and policy.verdict and (is_blamed or not policy.has_had_token):
                self._quarantine.add(self._owner, self._prompt, refuse=is_blamed)
            raise

    def end(self, attempt: Attempt, cohorts_kept: int = 0) -> None:
        attempt.backend.rank.uncached_tokens.add(-attempt.uncached_tokens)
        attempt.uncached_tokens = 0
        while len(attempt.cohorts) > cohorts_kept:
            attempt.cohorts.pop()[0].leave()
        if attempt.holds_others_back:
            attempt.holds_others_back = False
            self._one_at_a_time.release()

    def may_move(self, backend: Backend, gave_tokens: bool) -> bool:
        """Whether a reply that is silent on `backend` would get another engine."""
        others = (self._backends[url] for url in self._policy.candidates(Tries()) if url != backend.url)
        return self._policy.may_move(gave_tokens=gave_tokens) and any(other.is_up for other in others)

    async def _pick(self, tries: Tries) -> Attempt:
        if self._policy.verdict:
            raise self._policy.verdict
        while True:
            try:
                fit = await self._fit(tries) if self.has_choice else self._pool.backends
                backend, prefix = self._best(fit)
                attempt = Attempt(backend, await backend.engine())
                break
            except EngineUnavailable as error:
                await asyncio.sleep(self._policy.pause_with_no_engine(error, tries))
        tries.engine = backend.url
        if prefixes := self._pool.prefixes:
            prefixes.add(self._prefix_key, self._prompt, backend.url, prefix)
        # Warming reads this even where there is only one engine.
        attempt.uncached_tokens = self._prompt.count - (prefix.tokens if prefix.url == backend.url else 0)
        backend.rank.uncached_tokens.add(attempt.uncached_tokens)
        return attempt

    async def _fit(self, tries: Tries) -> Sequence[Backend]:
        """Returns the engines that the next attempt may go to, in the conversation's order."""
        if not (left := [self._backends[url] for url in self._policy.candidates(tries)]):
            raise EngineUnavailable("Every engine of the model has failed during this request.")
        if (previous := self._backends.get(tries.engine or "")) and previous in left and previous.is_up:
            return [previous]
        if not any(backend.current for backend in left):
            await any_answers(left)
        fit = [each for each in left if each.is_up] or [each for each in left if each.current] or left
        if self._policy.has_left_an_engine:
            # It has few moves left, and must not spend one on an engine that is about to stall. Ranks stall together.
            fit = [each for each in fit if not (previous and each.server is previous.server)] or fit
            fit = [each for each in fit if not each.traffic.has_fallen_silent()] or fit
        return fit

    def _best(self, fit: Sequence[Backend]) -> tuple[Backend, Prefix]:
        if not self._pool.prefixes:
            return fit[0], Prefix()
        prefix = self._pool.prefixes.find(self._prefix_key, self._prompt, [backend.url for backend in fit])
        loads = [
            EngineLoad(each.url, each.rank.uncached_tokens.total(), each.traffic.load.total(), each.slots)
            for each in fit
        ]
        return self._backends[choose(loads, prefix.url, self._prompt.count)], prefix
