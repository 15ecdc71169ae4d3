"""All engines, in a pool for each model."""

import asyncio
from collections.abc import Sequence

from gateway.config import Settings, short_name
from gateway.config.tables import EngineSettings
from gateway.core.counters import SharedCounters
from gateway.core.errors import EngineUnavailable, GatewayError
from gateway.engines.batching import LoadGauge
from gateway.engines.traffic import Traffic
from gateway.routing.backend import Backend
from gateway.routing.pool import Pool, Quarantine, first_to_answer

_SECONDS_FOR_STRANGERS = 1


class Fleet:
    def __init__(
        self,
        settings: Settings,
        counters: SharedCounters,
        own_engine: EngineSettings | None = None,
        *,
        tenants_are_apart: bool = False,
    ) -> None:
        """`own_engine` is one that the gateway runs itself."""
        self.crowd = LoadGauge()

        def backends(engines: Sequence[EngineSettings], name: str | None) -> list[Backend]:
            unique = {engine.url: engine for engine in engines}.values()
            return [
                Backend(
                    engine,
                    name,
                    Traffic(counters.counter(f"{name} at {engine.url}"), self.crowd),
                    settings.stall_seconds,
                    tenants_are_apart,
                )
                for engine in unique
            ]

        self._named = [
            Pool(
                name, backends([settings.engine_at(one.url, model, one) for one in model.backend], name), model.aliases
            )
            for name, model in settings.models.items()
        ]
        listed = backends(
            [own_engine] if own_engine else [*map(settings.engine_at, settings.backend)], settings.model_name
        )
        if settings.model_name:
            self._named.append(Pool(settings.model_name, listed))
        self.backends = [backend for pool in self._named for backend in pool.backends] or listed
        self.quarantine = Quarantine()

    def pools(self) -> list[Pool]:
        """Where the settings name no model, engines are pooled by the name that they report, once they have."""
        if self._named:
            return self._named
        pools: dict[str, Pool] = {}
        for backend in self.backends:
            if backend.last_seen:
                name = backend.last_seen.description.model
                pools.setdefault(short_name(name), Pool(name, [])).backends.append(backend)
        return list(pools.values())

    async def meet_strangers(self) -> GatewayError | None:
        """Asks the engines that have never answered. Returns why one of them still has not."""
        asking = [backend.engine() for backend in self.backends if not backend.last_seen]
        if not asking:
            return None
        # One that is frozen must not hold up a gateway that has others.
        has_others = len(asking) < len(self.backends)
        try:
            async with asyncio.timeout(_SECONDS_FOR_STRANGERS if has_others else None):
                results = await asyncio.gather(*asking, return_exceptions=True)
        except TimeoutError:
            return EngineUnavailable("An engine has not answered yet.")
        return next((result for result in results if isinstance(result, GatewayError)), None)

    async def check(self) -> None:
        """Raises unless some engine answers now."""
        await first_to_answer(self.backends, Backend.check)

    async def watch(self) -> None:
        await asyncio.gather(*(job for each in self.backends for job in (each.watch_health(), each.watch_replies())))

    async def aclose(self) -> None:
        for backend in self.backends:
            await backend.connection.aclose()
