"""All engines, in a pool for each model."""

import asyncio
import logging
import time
from collections.abc import Sequence
from functools import partial

from gateway.config import Settings
from gateway.config.tables import EngineSettings
from gateway.core.counters import SharedCounters
from gateway.core.errors import EngineUnavailable, GatewayError
from gateway.engines.batching import LoadGauge
from gateway.engines.timeouts import Clock, Timeouts
from gateway.routing.backend import Backend, any_answers
from gateway.routing.pool import Pool, pool_named
from gateway.routing.quarantine import Quarantine

log = logging.getLogger(__name__)


class Fleet:
    """Holds the engines that one reading of the settings names.

    All that workers share is in `counters`, by name. So a fleet that is made later, in each worker, goes on with the
    same loads and quarantine.
    """

    def __init__(
        self,
        settings: Settings,
        counters: SharedCounters,
        own_engine: EngineSettings | None = None,
        *,
        load_gauge: LoadGauge | None = None,
        tenants_are_apart: bool = False,
        timeouts: Timeouts | None = None,
        clock: Clock = time.monotonic,
    ) -> None:
        """`own_engine` is one that the gateway runs itself."""
        gauge = load_gauge or LoadGauge()
        self._keys = {} if settings.demo else settings.keys
        self._timeouts = timeouts = timeouts or Timeouts(stall=settings.stall_seconds)
        self._new_pool = partial(Pool, quarantine=Quarantine(counters, timeouts, clock), timeouts=timeouts, clock=clock)

        def backends(engines: Sequence[EngineSettings], name: str | None) -> list[Backend]:
            return [
                Backend(engine, name, counters, gauge, timeouts, clock, tenants_are_apart=tenants_are_apart)
                for engine in {engine.url: engine for engine in engines}.values()
            ]

        self._named = []
        for name, model in settings.models.items():
            engines = [settings.engine_at(engine.url, model, engine) for engine in model.backend]
            self._named.append(self._new_pool(name, backends(engines, name), model.aliases))
        engines = [own_engine] if own_engine else [settings.engine_at(url) for url in settings.backend]
        listed = backends(engines, settings.model_name)
        if settings.model_name:
            self._named.append(self._new_pool(settings.model_name, listed))
        self.backends = [backend for pool in self._named for backend in pool.backends] or listed

    def pools(self) -> list[Pool]:
        """Where the settings name no model, engines are pooled by the full name that they report, once they have."""
        if self._named:
            return self._named
        by_name: dict[str, list[Backend]] = {}
        for backend in self.backends:
            if backend.last_seen:
                by_name.setdefault(backend.last_seen.description.model, []).append(backend)
        return [self._new_pool(name, backends, is_discovered=True) for name, backends in by_name.items()]

    async def discover(self) -> GatewayError | None:
        """Asks the engines that have never answered. Returns why one of them still has not."""
        checks = [backend.check() for backend in self.backends if not backend.last_seen]
        try:
            # One that is frozen must not hold up a gateway that has others.
            async with asyncio.timeout(self._timeouts.discovery if len(checks) < len(self.backends) else None):
                troubles = await asyncio.gather(*checks)
        except TimeoutError:
            troubles = ["An engine has not answered yet."]
        return next((EngineUnavailable(trouble) for trouble in troubles if trouble), None)

    async def check(self) -> None:
        """Raises unless some engine answers now."""
        await any_answers(self.backends)

    async def watch(self) -> None:
        await asyncio.gather(self._check_keys(), *(backend.watch() for backend in self.backends))

    async def aclose(self) -> None:
        for backend in self.backends:
            await backend.aclose()

    async def _check_keys(self) -> None:
        """The models' names may be known only once every engine has answered."""
        while not (self._named or all(backend.last_seen for backend in self.backends)):
            await asyncio.sleep(self._timeouts.check_while_down)
        pools = self.pools()
        served = ", ".join(name for pool in pools for name in pool.names)
        for name, key in self._keys.items():
            for model in key.models or ():
                if not pool_named(pools, model):
                    log.warning("keys.%s.models names %s, but the models are %s.", name, model, served)
