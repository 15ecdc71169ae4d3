"""The engines that serve one model, and a request's way through them."""

import asyncio
import hashlib
import time
import zlib
from collections.abc import Awaitable, Callable, Sequence

from gateway.core.counters import shared_floats
from gateway.core.errors import EngineBusy, EngineHungUp, EngineLost, EngineUnavailable, GatewayError, HarmfulRequest
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Engine
from gateway.routing.backend import Backend

# An engine with no known number of slots is overloaded at this many times the mean load, plus a few.
_SPILL_FACTOR, _SPILL_SLACK = 1.25, 4
_MOST_ENGINES_LOST = 3
# After this long a request may go back to an engine that failed under it, as in a rolling restart.
_SHUN_SECONDS = 30
_QUARANTINE_SECONDS, _QUARANTINE_PLACES = 300, 256


async def first_to_answer(backends: Sequence[Backend], ask: Callable[[Backend], Awaitable[object]]) -> None:
    """Returns as soon as one does. If none does, raises the first one's error."""
    attempts = [asyncio.ensure_future(ask(backend)) for backend in backends]
    try:
        for attempt in asyncio.as_completed(attempts):
            try:
                await attempt
                return
            except GatewayError:
                continue
        attempts[0].result()
    finally:
        for attempt in attempts:
            attempt.cancel()
            attempt.add_done_callback(lambda done: done.cancelled() or done.exception())


class Pool:
    def __init__(self, name: str, backends: list[Backend], aliases: Sequence[str] = ()) -> None:
        self.name = name
        self.backends = backends
        self.names = (name, *aliases)

    @property
    def context_length(self) -> int:
        """The shortest, so that any engine can take a turn over."""
        return min([backend.last_seen.context_length for backend in self.backends if backend.last_seen], default=0)

    async def wake(self) -> None:
        """Raises unless an engine is known to be there."""
        if not any(backend.current for backend in self.backends):
            await first_to_answer(self.backends, Backend.engine)


class Quarantine:
    """Prompts under which several engines failed. Without it, a client's retries would take down the rest."""

    def __init__(self) -> None:
        self._digests = shared_floats(_QUARANTINE_PLACES)
        self._ends = shared_floats(_QUARANTINE_PLACES)
        self._last_end = shared_floats(1)

    def add(self, owner: str, prompt: PackedIds) -> None:
        digest = self._digest(owner, prompt)
        place = digest % _QUARANTINE_PLACES
        self._digests[place] = digest
        self._ends[place] = self._last_end[0] = time.monotonic() + _QUARANTINE_SECONDS

    def check(self, owner: str, prompt: PackedIds) -> None:
        if (now := time.monotonic()) < self._last_end[0]:
            digest = self._digest(owner, prompt)
            place = digest % _QUARANTINE_PLACES
            if self._digests[place] == digest and now < self._ends[place]:
                raise HarmfulRequest(f"It is refused for {self._ends[place] - now:.0f} s more.")

    @staticmethod
    def _digest(owner: str, prompt: PackedIds) -> int:
        return (prompt.count << 32) + zlib.crc32(prompt.listing, zlib.crc32(owner.encode()))


class Route:
    """Shared by a request's choices, so that they learn from each other's failures."""

    def __init__(self, pool: Pool, affinity: Callable[[], bytes], on_harm: Callable[[], None]) -> None:
        self._backends = pool.backends
        self.has_choice = len(pool.backends) > 1
        if self.has_choice:
            # Rendezvous hashing: every replica gets the same order, and a lost engine moves only its own share.
            key = affinity()
            self._backends = sorted(pool.backends, key=lambda each: hashlib.sha256(key + each.url.encode()).digest())
        self._on_harm = on_harm
        self._losses = 0
        self._shunned_until: dict[Backend, float] = {}
        self._harm: HarmfulRequest | None = None
        # Until one choice has had a token, the others wait: the prompt may be one that kills engines.
        self.is_proven = not self.has_choice
        self.scouting = asyncio.Lock()

    async def pick(self, unwilling: set[Backend], previous: Backend | None) -> tuple[Backend, Engine]:
        """`unwilling` have just turned this turn away, and `previous` ran its last leg."""
        if not self.has_choice:
            return self._backends[0], await self._backends[0].engine()
        if self._harm:
            raise self._harm
        left = self._left(unwilling)
        if not left:
            raise EngineUnavailable("Every engine of the model has failed during this request.")
        if previous and previous in left and previous.is_up:
            return previous, await previous.engine()
        if not any(backend.current for backend in left):
            await first_to_answer(left, Backend.engine)
        fit = [each for each in left if each.is_up] or [each for each in left if each.current] or left
        if self._losses:
            # If the next engine gives it no token, the request takes the blame.
            fit = [each for each in fit if not each.traffic.has_fallen_silent()] or fit
        loads = [backend.traffic.load.total() for backend in fit]
        usual = _SPILL_FACTOR * sum(loads) / len(loads) + _SPILL_SLACK
        shares = [load / (backend.slots or usual) for backend, load in zip(fit, loads, strict=True)]
        backend = fit[next((at for at, share in enumerate(shares) if share < 1), shares.index(min(shares)))]
        return backend, await backend.engine()

    def may_leave(self, backend: Backend, gave_tokens: bool) -> bool:
        """Whether a reply that is silent would get another engine. One that may be only slow keeps its last chance."""
        has_chances = self._losses + 1 < _MOST_ENGINES_LOST if gave_tokens else not self._losses
        return has_chances and any(other.is_up for other in self._left({backend}))

    def failed(self, backend: Backend, error: GatewayError, unwilling: set[Backend], *, gave_tokens: bool) -> None:
        """Raises unless the turn may go on elsewhere."""
        is_blameless = isinstance(error, EngineUnavailable) and not (gave_tokens or isinstance(error, EngineHungUp))
        if isinstance(error, EngineLost | EngineUnavailable):
            if not isinstance(error, EngineBusy):
                backend.take_out(error)
        elif not gave_tokens and self.has_choice:
            is_blameless = backend.failures > 0
            backend.note_failure()
        if is_blameless:
            unwilling.add(backend)
        elif backend in self._left(set()):
            self._losses += 1
            self._shunned_until[backend] = time.monotonic() + _SHUN_SECONDS
            if self._losses >= _MOST_ENGINES_LOST or (self._losses > 1 and not gave_tokens):
                self._harm = HarmfulRequest(f"The last failure: {error.message}")
                self._on_harm()
        if self._harm:
            raise self._harm from error
        if not self._left(unwilling):
            raise error

    def _left(self, unwilling: set[Backend]) -> list[Backend]:
        now = time.monotonic()
        return [each for each in self._backends if each not in unwilling and self._shunned_until.get(each, 0) <= now]
