"""The engines that serve one model, and which of them a request should go to."""

import hashlib
import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from gateway.engines.detection import means
from gateway.engines.timeouts import Clock, Timeouts
from gateway.routing.backend import Backend, any_answers
from gateway.routing.quarantine import Quarantine

# An engine with no known number of slots is overloaded at this many times the mean load, plus a few.
_SPILL_FACTOR, _SPILL_SLACK = 1.25, 4


class Pool(Struct, frozen=True, eq=False):
    """A pool is never changed, so a request keeps the engines that it began with."""

    name: str
    backends: Sequence[Backend]
    aliases: Sequence[str] = ()
    # The name is what its engines report, and not the operator's. One that comes to report another has left the pool.
    is_discovered: bool = False
    quarantine: Quarantine | None = None
    timeouts: Timeouts = Timeouts()
    clock: Clock = time.monotonic

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    @property
    def context_length(self) -> int:
        """The shortest, so that any engine can take a turn over."""
        return min([backend.last_seen.context_length for backend in self.backends if backend.last_seen], default=0)

    def open_replies(self) -> int:
        return sum(backend.traffic.load.total() for backend in self.backends)

    def ready_slots(self) -> int:
        return sum(backend.ready_slots() for backend in self.backends)

    async def wake(self) -> None:
        """Raises unless an engine is known to be there."""
        if not any(backend.current for backend in self.backends):
            await any_answers(self.backends)

    def ranked(self, affinity: Callable[[], bytes]) -> Sequence[Backend]:
        """Rendezvous hashing: every replica gets the same order, and a lost engine moves only its own share."""
        if len(self.backends) < 2:
            return self.backends
        key = affinity()
        return sorted(self.backends, key=lambda backend: hashlib.sha256(key + backend.url.encode()).digest())


def pool_named(pools: Sequence[Pool], name: str) -> Pool | None:
    """Another spelling of a name counts only if it can mean no other pool."""
    found = [pool for pool in pools if name in pool.names]
    found = found or [pool for pool in pools if any(means(name, own) for own in pool.names)]
    return found[0] if len(found) == 1 else None


def first_with_room(backends: Sequence[Backend]) -> Backend:
    """If all are full, the one that is least so."""
    loads = [backend.traffic.load.total() for backend in backends]
    usual = _SPILL_FACTOR * sum(loads) / len(loads) + _SPILL_SLACK
    shares = [load / (backend.slots or usual) for backend, load in zip(backends, loads, strict=True)]
    return backends[next((at for at, share in enumerate(shares) if share < 1), shares.index(min(shares)))]
