"""What is made once, before any worker starts: all that the workers must share or agree on."""

import contextlib
import logging
import os
import resource
import socket
import tempfile
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from gateway.config import NAME_AN_ENGINE, Settings
from gateway.core.counters import SharedCounters
from gateway.core.errors import StartError
from gateway.engines.batching import LoadGauge
from gateway.engines.local import LocalServer
from gateway.http.keys import Keys
from gateway.jobs.responses import RunningResponses
from gateway.limits.admission import Admission
from gateway.routing.fleet import Fleet
from gateway.server.runtime import build_runtime
from gateway.store.store import Store
from gateway.telemetry.metrics import Gauges, Metrics
from gateway.telemetry.observer import traces_are_on
from gateway.tools.toolbox import Server

log = logging.getLogger(__name__)

BACKLOG = 4096
# A client that takes no byte for this long is dropped, or it would hold its place and its engine for good.
_DEAF_CLIENT_SECONDS = 120

Job = Callable[[], Coroutine[Any, Any, None]]


class Services:
    """Holds what lasts as long as the gateway, and its current runtime.

    Nothing here starts a thread or opens a connection, so that the process can still be forked.
    """

    def __init__(self, settings: Settings, stack: contextlib.ExitStack) -> None:
        self.settings = settings
        self.traces = traces_are_on()
        _allow_many_files()
        self.counters = SharedCounters(settings.workers)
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
        elif not (settings.backend or settings.models):
            raise StartError(NAME_AN_ENGINE)
        self.listener = stack.enter_context(_listen(settings))
        self.store = Store(settings)
        keys = Keys(settings, self.store.cipher)
        load_gauge = LoadGauge()
        self.fleet = Fleet(
            settings, self.counters, engine, load_gauge=load_gauge, tenants_are_apart=keys.keeps_tenants_apart
        )
        self.mcp_servers = {name: Server(name, server) for name, server in settings.mcp.items()}
        self.admission = Admission(settings, self.counters, load_gauge)
        self.running = RunningResponses(self.store.responses)
        self.runtime = build_runtime(
            settings, keys, self.fleet, self.mcp_servers, self.store, self.admission, self.running
        )
        folder = None
        if settings.workers > 1:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="harmony-gateway-"))
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        gauges = Gauges(
            lambda: self.runtime.catalog.engine_states(), self.admission.running.total, self.admission.queued.total
        )
        self.metrics = Metrics(gauges, folder)

    def announce(self) -> None:
        host = f"[{self.settings.host}]" if ":" in self.settings.host else self.settings.host
        log.info("Listening on http://%s:%d/v1", host, self.listener.getsockname()[1])


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise StartError(f"can't listen on host {settings.host}, port {settings.port}: {error}") from None
    # Or making a copy of it would set it to block, under workers that are accepting already.
    listener.setblocking(False)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _DEAF_CLIENT_SECONDS * 1000)
    return listener


def _allow_many_files() -> None:
    """Each stream takes two, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2**16 if hard == resource.RLIM_INFINITY else hard
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
