"""The models on offer, the names that they answer to, and who may use them."""

from collections import deque

from msgspec import Struct

from gateway.config import Settings
from gateway.config.values import DefaultEffort
from gateway.core.caller import Caller
from gateway.core.errors import ModelNotFound
from gateway.engines.detection import spellings
from gateway.routing.fleet import Fleet
from gateway.routing.pool import Pool, pool_by_wildcard, pool_named

_LONGEST_NAME = 1024


class Model(Struct, frozen=True):
    """A model that is ready to be asked, under one of its names."""

    name: str
    context_length: int
    pool: Pool
    # For requests that name none.
    effort: DefaultEffort | None = None


class Catalog:
    """Finds the pool that a caller means by a model's name."""

    def __init__(self, fleet: Fleet, settings: Settings) -> None:
        self._fleet = fleet
        self._is_demo = settings.demo
        self._names_are_set = bool(settings.model_name or (settings.models_with_engines and not settings.backend))
        self._effort = settings.reasoning_effort
        # The latest names that went to a wildcard. They need not be looked for on the engines again.
        self._matched_wildcard: deque[str | None] = deque(maxlen=256)

    async def resolve(self, caller: Caller, asked: str | None) -> Pool:
        """With no name, the first model that the caller may use."""
        return self._match(caller, asked) or await self._look_again(caller, asked)

    async def ready_model(self, pool: Pool) -> Model:
        """Raises unless one of its engines is known to be there."""
        await pool.wake()
        return self._model(pool.name, pool)

    async def listing(self, caller: Caller) -> list[Model]:
        """A model is listed, under each of its names, from when one of its engines has first answered."""
        pools = self._pools(caller)
        if not pools or not all(pool.context_length for pool in pools):
            trouble = await self._fleet.discover()
            pools = self._pools(caller)
            if trouble and not any(pool.context_length for pool in pools):
                raise trouble
        return [self._model(name, pool) for pool in pools if pool.context_length for name in pool.names]

    async def check_ready(self) -> None:
        await self._fleet.check()

    def engine_states(self) -> list[tuple[str, bool, int]]:
        """Each engine's URL, whether it takes requests, and its open replies."""
        return [(backend.url, backend.is_up, backend.traffic.load.total()) for backend in self._fleet.backends]

    def _model(self, name: str, pool: Pool) -> Model:
        return Model(name, pool.context_length, pool, pool.effort or self._effort)

    def _pools(self, caller: Caller) -> list[Pool]:
        return self._allowed(self._fleet.pools(), caller)

    def _allowed(self, pools: list[Pool], caller: Caller) -> list[Pool]:
        if caller.models is None:
            return pools
        named = [self._named(pools, name) for name in caller.models]
        return [pool for pool in pools if pool in named]

    def _match(self, caller: Caller, asked: str | None) -> Pool | None:
        pools = self._fleet.pools()
        allowed = self._allowed(pools, caller)
        if not asked:
            return allowed[0] if allowed else None
        pool = self._named(pools, asked)
        return pool if pool in allowed else None

    def _named(self, pools: list[Pool], name: str) -> Pool | None:
        # The demo stands in for any gpt-oss.
        return pools[0] if self._is_demo and "gpt-oss" in name and pools else pool_named(pools, name)

    async def _look_again(self, caller: Caller, asked: str | None) -> Pool:
        """An engine may have loaded an adapter since its last check."""
        trouble = None if asked in self._matched_wildcard else await self._fleet.discover(ask_all=True)
        if pool := self._match(caller, asked) or self._match_wildcard(caller, asked):
            return pool
        if trouble and not self._fleet.pools():
            raise trouble
        names = ", ".join(repr(name) for pool in self._pools(caller) for name in pool.names) or "no model to this key"
        unasked = " An engine has not answered yet, and may serve more." if trouble and not self._names_are_set else ""
        message = f"The model {(asked or '')[:200]!r} does not exist. This gateway serves {names}.{unasked}"
        error = ModelNotFound(message, param="model")
        error.retryable = bool(unasked)
        raise error

    def _match_wildcard(self, caller: Caller, asked: str | None) -> Pool | None:
        """A wildcard never stands in for a model that the caller may not use, or that has gone."""
        pools = self._fleet.pools()
        if not asked or len(asked) > _LONGEST_NAME or not (pool := pool_by_wildcard(pools, asked)):
            return None
        if asked in self._fleet.ever_listed or any(asked in spellings(name) for each in pools for name in each.names):
            return None
        if asked not in self._matched_wildcard:
            self._matched_wildcard.append(asked)
        return pool if pool in self._allowed(pools, caller) else None
