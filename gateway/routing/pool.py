"""The engines that serve one model, and the names that it answers to."""

import time
from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from gateway.config.values import DefaultEffort
from gateway.engines.detection import spellings
from gateway.engines.timeouts import Clock, Timeouts
from gateway.routing.backend import Backend, any_answers
from gateway.routing.prefixes import PrefixIndex
from gateway.routing.quarantine import Quarantine


class Pool(Struct, frozen=True, eq=False):
    """A pool is never changed, so a request keeps the engines that it began with."""

    name: str
    backends: Sequence[Backend]
    aliases: Sequence[str] = ()
    wildcards: Sequence[str] = ()
    # For requests that name none. None follows the general setting.
    effort: DefaultEffort | None = None
    # It is a LoRA adapter or a second name, which an engine lists after its model.
    is_secondary: bool = False
    # None if the gateway has only one engine.
    prefixes: PrefixIndex | None = None
    quarantine: Quarantine | None = None
    timeouts: Timeouts = Timeouts()
    clock: Clock = time.monotonic

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    @property
    def context_length(self) -> int:
        """The shortest, so that any engine can take a turn over."""
        return min([engine.context_length for each in self.backends if (engine := each.last_seen)], default=0)

    def open_replies(self) -> int:
        return sum(backend.traffic.load.total() for backend in self.backends)

    def ready_slots(self) -> int:
        return sum(backend.ready_slots() for backend in self.backends)

    async def wake(self) -> None:
        """Raises unless an engine is known to be there."""
        if not any(backend.current for backend in self.backends):
            await any_answers(self.backends)


def pool_named(pools: Sequence[Pool], name: str) -> Pool | None:
    """Another spelling of a name counts only if it can mean no other pool, leaving secondary ones aside."""
    found = [pool for pool in pools if name in pool.names]
    found = found or [pool for pool in pools if any(name in spellings(own) for own in pool.names)]
    # Or loading an adapter could take a short name away from the clients of its base model.
    found = [pool for pool in found if not pool.is_secondary] or found
    return found[0] if len(found) == 1 else None


def pool_by_wildcard(pools: Sequence[Pool], name: str) -> Pool | None:
    """Of several aliases that match, the longest wins."""
    found = {alias: pool for pool in pools for alias in pool.wildcards if fnmatchcase(name, alias)}
    return found[max(found, key=len)] if found else None
