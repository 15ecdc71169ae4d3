"""All engines, in a pool for each model."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from gateway.config import Settings
from gateway.config.tables import EngineSettings
from gateway.core.counters import SharedCounters
from gateway.core.errors import EngineUnavailable, GatewayError
from gateway.engines.batching import LoadGauge
from gateway.engines.timeouts import Clock, Timeouts
from gateway.routing.addresses import addresses_of
from gateway.routing.backend import Backend, any_answers
from gateway.routing.pool import Pool, pool_named
from gateway.routing.quarantine import Quarantine

log = logging.getLogger(__name__)


# An engine's model name, its settings as JSON, its address if its name has several, and its timeouts.
_Identity = tuple[str | None, str, str, Timeouts]


class Fleet:
    """Holds the engines that the settings name now, and those that open requests may still use.

    All that workers share is in `counters`, by name, so they agree on an engine that each has added by itself.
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
        self._counters = counters
        self._own_engine = own_engine
        self._load_gauge = load_gauge or LoadGauge()
        self._given_timeouts = timeouts
        self._clock = clock
        self._known: dict[_Identity, Backend] = {}
        # By URL, for the names that have ever had more than one.
        self._addresses: dict[str, list[str]] = {}
        self._held: Counter[Pool] = Counter()
        self._has_changed = asyncio.Event()
        self._has_new_settings = asyncio.Event()
        self.update(settings, tenants_are_apart=tenants_are_apart)

    def update(self, settings: Settings, *, tenants_are_apart: bool = False) -> None:
        """An engine whose settings are the same keeps its connections and its health."""
        self._settings = settings
        self._tenants_are_apart = tenants_are_apart
        self._timeouts = timeouts = self._given_timeouts or Timeouts(stall=settings.stall_seconds)
        quarantine = Quarantine(self._counters, timeouts, self._clock)
        self._new_pool = partial(Pool, quarantine=quarantine, timeouts=timeouts, clock=self._clock)
        self._make_pools()
        self._has_new_settings.set()

    @contextlib.contextmanager
    def holding(self, pool: Pool) -> Iterator[None]:
        """Keeps the pool's engines open and watched, also if they leave the fleet meanwhile."""
        self._held[pool] += 1
        try:
            yield
        finally:
            self._held[pool] -= 1
            if not self._held[pool]:
                del self._held[pool]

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
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch_engines(tasks))
            while True:
                self._has_new_settings.clear()
                following = [tasks.create_task(self._follow_name(url)) for url in self._urls()]
                following.append(tasks.create_task(self._check_keys()))
                await self._has_new_settings.wait()
                for task in following:
                    task.cancel()

    async def aclose(self) -> None:
        for backend in self._known.values():
            await backend.aclose()

    def _urls(self) -> set[str]:
        return {backend.settings.url for backend in self.backends}

    def _make_pools(self) -> None:
        settings, named = self._settings, []
        for name, model in settings.models.items():
            engines = [settings.engine_at(engine.url, model, engine) for engine in model.backend]
            named.append(self._new_pool(name, self._backends_for(engines, name), model.aliases))
        engines = [self._own_engine] if self._own_engine else [settings.engine_at(url) for url in settings.backend]
        listed = self._backends_for(engines, settings.model_name)
        if settings.model_name:
            named.append(self._new_pool(settings.model_name, listed))
        self._named = named
        self.backends = [backend for pool in named for backend in pool.backends] or listed
        self._has_changed.set()

    def _backends_for(self, engines: Sequence[EngineSettings], name: str | None) -> list[Backend]:
        return [
            self._backend(engine, name, address)
            for engine in {engine.url: engine for engine in engines}.values()
            for address in self._addresses.get(engine.url) or [""]
        ]

    def _backend(self, engine: EngineSettings, name: str | None, address: str) -> Backend:
        identity = (name, engine.model_dump_json(), address, self._timeouts)
        if identity not in self._known:
            self._known[identity] = Backend(
                engine, name, self._counters, self._load_gauge, self._timeouts, self._clock, address
            )
        backend = self._known[identity]
        backend.tenants_are_apart = self._tenants_are_apart
        return backend

    async def _follow_name(self, url: str) -> None:
        """A name with one address is left to the transport, which tries both families. A failed lookup keeps all."""
        while True:
            found, known = await addresses_of(url), self._addresses.get(url)
            if found and found != known and (known or len(found) > 1):
                self._addresses[url] = found
                self._make_pools()
            await asyncio.sleep(self._timeouts.resolve_again)

    async def _watch_engines(self, tasks: asyncio.TaskGroup) -> None:
        """Watches each engine from when it joins until it has left and no request holds it."""
        watchers: dict[Backend, asyncio.Task[None]] = {}
        while True:
            self._has_changed.clear()
            watchers |= {each: tasks.create_task(each.watch()) for each in self._known.values() if each not in watchers}
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._timeouts.check_while_down):
                    await self._has_changed.wait()
            # After a change, the checks that are under way get one more round to end.
            for backend in [] if self._has_changed.is_set() else self._take_unused():
                watchers.pop(backend).cancel()
                await backend.aclose()

    def _take_unused(self) -> list[Backend]:
        if len(self._known) == len(self.backends):
            return []
        in_use = {*self.backends, *(backend for pool in self._held for backend in pool.backends)}
        unused = [self._known.pop(identity) for identity, each in list(self._known.items()) if each not in in_use]
        for url in {backend.url for backend in unused} - {backend.url for backend in in_use}:
            log.info("Engine %s has left, and this worker has no more replies on it.", url)
        return unused

    async def _check_keys(self) -> None:
        """The models' names may be known only once every engine has answered."""
        while not (self._named or all(backend.last_seen for backend in self.backends)):
            await asyncio.sleep(self._timeouts.check_while_down)
        pools = self.pools()
        served = ", ".join(name for pool in pools for name in pool.names)
        for name, key in () if self._settings.demo else self._settings.keys.items():
            for model in key.models or ():
                if not pool_named(pools, model):
                    log.warning("keys.%s.models names %s, but the models are %s.", name, model, served)
