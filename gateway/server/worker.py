"""One process that serves requests."""

import asyncio
import contextlib
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from types import FrameType

import uvicorn
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets import State

from gateway.core import bounds
from gateway.http.app import create_app
from gateway.jobs.responses import RunningResponses
from gateway.limits.admission import Admission
from gateway.server.services import BACKLOG, Job, Services
from gateway.telemetry.observer import Observer
from gateway.tools.toolbox import close_all

SIGNALS = (signal.SIGINT, signal.SIGTERM)
# After the drain, for open replies to be told that it is over.
_SHUTDOWN_EVENT_SECONDS = 1
# Long enough for a busy proxy to get a 503 and turn elsewhere. It can't safely resend what it sends as the port closes.
_SHORTEST_DRAIN_SECONDS = 0.1
# uvloop accepts one connection for each descriptor and turn of the loop, and a busy loop turns a few times a second.
_LISTENER_COPIES = 31


class _WebSocket(WebSocketsSansIOProtocol):
    def shutdown(self) -> None:
        """uvicorn's own raises if the client is closing the socket at that moment."""
        if self.conn.state >= State.CLOSING:
            self.transport.close()
        else:
            super().shutdown()


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, admission: Admission, running: RunningResponses, drain_seconds: float
    ) -> None:
        super().__init__(config)
        self._admission = admission
        self._running = running
        self._drain_seconds = drain_seconds
        self._earliest_exit = self._deadline = 0.0

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """It goes on listening while it drains, so that probes and late requests get a clear answer."""
        if not self._admission.is_draining:
            self._admission.is_draining = True
            self._earliest_exit = time.monotonic() + _SHORTEST_DRAIN_SECONDS
            self._deadline = time.monotonic() + self._drain_seconds
        elif sig == signal.SIGINT:
            self._deadline = 0.0

    async def on_tick(self, counter: int) -> bool:
        exit_at = self._deadline if self._admission.open_here else self._earliest_exit
        if self._admission.is_draining and time.monotonic() > exit_at:
            self.should_exit = True
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._running.stop_all()
        await super().shutdown(sockets)
        await self._running.settle()

    def take_signals(self) -> None:
        """Before any thread or program is started, since those inherit which signals are blocked."""
        for number in SIGNALS:
            signal.signal(number, self.handle_exit)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        # uvicorn's own raises the signal again afterwards, which would end the process before its engine.
        yield


async def work(services: Services, beside: Sequence[Job] = ()) -> None:
    settings, store = services.settings, services.store
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(services.fleet.aclose)
        stack.push_async_callback(close_all, services.mcp_servers)
        stack.callback(store.database.close)
        observer = Observer(services.metrics, quiet=settings.quiet, traces=services.traces)
        stack.callback(observer.close)
        config = uvicorn.Config(
            create_app(
                lambda: services.runtime, store, services.running, services.admission, observer, settings.cors_origin
            ),
            http="httptools",
            ws=_WebSocket,
            ws_max_size=bounds.BODY_BYTES,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            # Longer than clients and proxies keep a connection, so that they never reuse a closed one.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_SHUTDOWN_EVENT_SECONDS,
        )
        server = _Server(config, services.admission, services.running, settings.drain_seconds)
        server.take_signals()
        listeners = [services.listener, *(services.listener.dup() for _ in range(_LISTENER_COPIES))]
        jobs = [server.serve(listeners), services.fleet.watch(), store.maintain(), services.running.keep_leases()]
        tasks = [asyncio.create_task(job) for job in (*(job() for job in beside), *jobs)]
        done, running = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in running:
            task.cancel()
        await asyncio.wait(running)
        for task in done:
            task.result()
