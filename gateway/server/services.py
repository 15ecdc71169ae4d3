"""Builds all that lasts as long as the gateway, and from the settings the runtime that requests run on."""

import contextlib
import logging
import resource
import socket
import tempfile
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from gateway.api.dialects import all_dialects
from gateway.api.pipeline import Pipeline
from gateway.config import Settings
from gateway.core.context import RequestContext
from gateway.core.counters import SharedCounters
from gateway.engines.batching import LoadGauge
from gateway.engines.local import LocalServer
from gateway.http.authentication import Authenticator
from gateway.http.keys import Keys
from gateway.http.runtime import Runtime
from gateway.jobs.responses import RunningResponses
from gateway.limits.admission import Admission
from gateway.limits.budget import MonthlyBudgets
from gateway.routing.catalog import Catalog, Model
from gateway.routing.fleet import Fleet
from gateway.server.certificate import tls_context
from gateway.server.listener import BACKLOG
from gateway.server.reloading import SharedSettings
from gateway.store.store import Store
from gateway.telemetry.metrics import Gauges, Metrics
from gateway.telemetry.observer import traces_are_on
from gateway.tools.servers import McpServer, close_all
from gateway.turn.service import TurnService
from gateway.turn.warming.warmer import Warmer

log = logging.getLogger(__name__)

Job = Callable[[], Coroutine[Any, Any, None]]


class Services:
    """Holds what lasts as long as the gateway, and its current runtime. Each worker gets a copy by the fork.

    Making it neither starts a thread nor opens a connection, so that the process can still be forked.
    """

    def __init__(self, settings: Settings, stack: contextlib.ExitStack) -> None:
        self.traces = traces_are_on()
        # Loaded before the fork, so that a worker can start while the files are being replaced.
        self.tls = tls_context(settings)
        _allow_many_files()
        self.counters = SharedCounters(settings.workers)
        self.listening_workers = self.counters.counter("listening workers")
        self.shared_settings = SharedSettings(self.counters)
        self._settings_version = 0
        # Runs the engine, where that is the gateway's own.
        self.own_engine: Job | None = None
        engine = None
        if settings.model:
            local = LocalServer(settings)
            engine, self.own_engine = local.engine, local.supervise
        elif settings.demo:
            from gateway.engines.demo.server import serve_demo

            demo = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=BACKLOG))
            engine = settings.engine_at(f"http://127.0.0.1:{demo.getsockname()[1]}")
            self.own_engine = partial(serve_demo, demo)
        self.store = Store(settings, lambda cause, amount: self.metrics.count_store_failure(cause, amount))
        load_gauge = LoadGauge()
        self.fleet = Fleet(settings, self.counters, engine, load_gauge=load_gauge)
        self.admission = Admission(settings, self.counters, load_gauge, MonthlyBudgets(self.store.usage))
        self.running = RunningResponses(self.store.responses, self.store.events)
        self._warmer = Warmer(self.counters, lambda kind, tokens: self.metrics.count_warming(kind, tokens))
        # It owns the caches of prompts, grammars and schemas, which each runtime gets.
        self._turns = TurnService(settings, self.store.calls, {}, self._warmer)
        # By name and settings. Open responses may still be using one that the settings no longer have.
        self._mcp_servers: dict[str, McpServer] = {}
        self._apply(settings)
        folder = None
        if settings.workers > 1:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="harmony-gateway-"))
        gauges = Gauges(
            lambda: self._catalog.engine_states(), self.admission.running.total, self.admission.queued.total
        )
        self.metrics = Metrics(gauges, folder)

    def runtime(self) -> Runtime:
        """Catches up first, so that after a reload no worker serves a request by the old settings."""
        if (version := self.shared_settings.version) != self._settings_version:
            self._settings_version = version
            try:
                self._apply(self.shared_settings.latest())
            except Exception:
                log.exception("This worker could not apply the new settings, and keeps those that it has.")
        return self._runtime

    async def aclose(self) -> None:
        await self._warmer.aclose()
        await close_all(self._mcp_servers)
        await self.fleet.aclose()

    def _apply(self, settings: Settings) -> None:
        keys = Keys(settings, self.store.cipher)
        servers = {
            name: self._mcp_servers.setdefault(name + server.model_dump_json(), McpServer(name, server))
            for name, server in settings.mcp.items()
        }
        pipeline = Pipeline(self._find_model, self.admission, self._turns.with_settings(settings, servers))
        dialects = all_dialects(settings, self.store, servers, self.running)
        self.fleet.update(settings, tenants_are_apart=keys.keeps_tenants_apart)
        self.admission.set_limits(settings)
        self._catalog = Catalog(self.fleet, settings)
        self._runtime = Runtime(Authenticator(settings, keys), self._catalog, pipeline, dialects)
        self.settings = settings

    async def _find_model(self, context: RequestContext, name: str | None) -> Model:
        pool = await self._catalog.resolve(context.caller, name)
        self.fleet.hold(pool, context.resources)
        context.stats.model = pool.name
        return await self._catalog.ready_model(pool)


def _allow_many_files() -> None:
    """Each stream takes two, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2**16 if hard == resource.RLIM_INFINITY else hard
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
