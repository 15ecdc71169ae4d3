"""All engines, in a pool for each model."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from gateway.config import Settings
from gateway.config.tables import EngineSettings
from gateway.core.counters import SharedCounters
from gateway.core.errors import EngineUnavailable, GatewayError
from gateway.engines.batching import LoadGauge
from gateway.engines.detection import spellings
from gateway.engines.timeouts import Clock, Timeouts
from gateway.routing.addresses import addresses_of
from gateway.routing.backend import Backend, any_answers
from gateway.routing.pool import Pool, pool_named
from gateway.routing.pooling import Source, pools_of
from gateway.routing.prefixes import PrefixIndex
from gateway.routing.quarantine import Quarantine
from gateway.routing.server import EngineServer

log = logging.getLogger(__name__)


# A server's settings as JSON, its address if its name has several, and its timeouts.
_Identity = tuple[str, str, Timeouts]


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
        self._known: dict[_Identity, EngineServer] = {}
        # For each rank of each server, the model that the settings ask of it.
        self.backends: list[Backend] = []
        # Names in all their spellings. No other model may answer for one of these after it has gone.
        self.ever_listed: set[str] = set()
        self._adapters: set[str] = set()
        self._prefixes = PrefixIndex()
        self._warnings: dict[str, None] = {}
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
        self._template = Pool("", [], quarantine=quarantine, timeouts=timeouts, clock=self._clock)
        self._find_sources()
        self._has_new_settings.set()

    def hold(self, pool: Pool, resources: contextlib.ExitStack) -> None:
        """Keeps the pool's engines open and watched until `resources` close, also if they leave the fleet meanwhile."""
        self._held[pool] += 1
        resources.callback(self._release, pool)

    def _release(self, pool: Pool) -> None:
        self._held[pool] -= 1
        if not self._held[pool]:
            del self._held[pool]

    def pools(self) -> list[Pool]:
        """One that the settings do not name is there from when an engine has first listed its model."""
        return self._pools

    async def discover(self, *, ask_all: bool = False) -> GatewayError | None:
        """Asks the engines that have never answered, or all that may. Returns why one of the former is of no use."""
        unknown = [backend for backend in self.backends if not backend.last_seen]
        known = {backend.server for backend in self.backends if ask_all and backend.server.answers}
        try:
            # One that is frozen must not hold up a gateway that has others.
            async with asyncio.timeout(self._timeouts.discovery if len(unknown) < len(self.backends) else None):
                troubles = await asyncio.gather(*(each.check() for each in unknown), *(each.check() for each in known))
        except TimeoutError:
            troubles = ["An engine has not answered yet."]
        return next((EngineUnavailable(trouble) for trouble in troubles[: len(unknown)] if trouble), None)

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
                await self._has_new_settings.wait()
                for task in following:
                    task.cancel()

    async def aclose(self) -> None:
        for server in self._known.values():
            await server.aclose()

    def _urls(self) -> set[str]:
        return {backend.settings.url for backend in self.backends}

    def _find_sources(self) -> None:
        settings = self._settings
        named: list[tuple[str | None, EngineSettings]] = [
            (name, settings.engine_at(engine.url, model, engine))
            for name, model in settings.models.items()
            for engine in model.backend
        ]
        engines = [self._own_engine] if self._own_engine else [settings.engine_at(url) for url in settings.backend]
        named += [(settings.model_name, engine) for engine in engines]
        self._sources = [
            Source(self._server(engine, address), engine, name)
            for (name, _), engine in {(name, engine.url): engine for name, engine in named}.items()
            for address in self._addresses.get(engine.url) or [""]
        ]
        for source in self._sources:
            source.server.wanted.add(source.name)
            source.server.tenants_are_apart = self._tenants_are_apart
        self._make_pools()
        self._has_changed.set()

    def _server(self, engine: EngineSettings, address: str) -> EngineServer:
        identity = (engine.model_dump_json(exclude={"context_length", "slots"}), address, self._timeouts)
        if identity not in self._known:
            self._known[identity] = EngineServer(
                engine, address, self._counters, self._load_gauge, self._timeouts, self._clock, self._make_pools
            )
        return self._known[identity]

    def _make_pools(self) -> None:
        for source in self._sources:
            for name, card in source.server.listing.cards.items():
                self.ever_listed.update(spellings(name))
                self._adapters.update(spellings(name) if card.parent else ())
        self.backends = [backend for source in self._sources for backend in source.backends(self._adapters)]
        prefixes = self._prefixes if len({backend.url for backend in self.backends}) > 1 else None
        self._pools = pools_of(self.backends, self._settings.models, replace(self._template, prefixes=prefixes))
        warned, self._warnings = self._warnings, dict.fromkeys(self._mistakes())
        for warning in self._warnings:
            if warning not in warned:
                log.warning(warning)

    def _mistakes(self) -> Iterator[str]:
        """Yields what the settings ask for and the engines do not have."""
        for backend in self.backends:
            if backend.trouble:
                yield f"{backend.trouble} It lists {', '.join(map(repr, backend.server.listing.cards))}."
        # The models' names may be known only once every engine has answered.
        if self._settings.demo or not all(source.name or source.server.listing.cards for source in self._sources):
            return
        served = ", ".join(name for pool in self._pools for name in pool.names)
        wanted = [("A [models] table", model) for model in self._settings.models]
        wanted += [
            (f"keys.{name}.models", model) for name, key in self._settings.keys.items() for model in key.models or ()
        ]
        for place, model in wanted:
            if not pool_named(self._pools, model):
                yield f"{place} names {model}, but the models are {served}."

    async def _follow_name(self, url: str) -> None:
        """A name with one address is left to the transport, which tries both families. A failed lookup keeps all."""
        while True:
            found, known = await addresses_of(url), self._addresses.get(url)
            if found and found != known and (known or len(found) > 1):
                self._addresses[url] = found
                self._find_sources()
            await asyncio.sleep(self._timeouts.resolve_again)

    async def _watch_engines(self, tasks: asyncio.TaskGroup) -> None:
        """Watches each engine from when it joins until it has left and no request holds it."""
        watchers: dict[EngineServer, asyncio.Task[None]] = {}
        while True:
            self._has_changed.clear()
            watchers |= {each: tasks.create_task(each.watch()) for each in self._known.values() if each not in watchers}
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._timeouts.check_while_down):
                    await self._has_changed.wait()
            # After a change, the checks that are under way get one more round to end.
            for server in [] if self._has_changed.is_set() else self._take_unused():
                watchers.pop(server).cancel()
                await server.aclose()

    def _take_unused(self) -> list[EngineServer]:
        in_use = {source.server for source in self._sources}
        if len(self._known) == len(in_use):
            return []
        in_use |= {backend.server for pool in self._held for backend in pool.backends}
        unused = [self._known.pop(identity) for identity, each in list(self._known.items()) if each not in in_use]
        for url in {server.url for server in unused} - {server.url for server in in_use}:
            log.info("Engine %s has left, and this worker has no more replies on it.", url)
        return unused
