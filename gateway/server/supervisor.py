"""Starts the gateway. With several workers it forks them, replaces one that dies, and passes signals on."""

import asyncio
import contextlib
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import time
from functools import partial
from multiprocessing.process import BaseProcess
from types import FrameType

import uvloop

from gateway.core.errors import StartError
from gateway.server.checks import check_can_start
from gateway.server.listener import Listener
from gateway.server.memory import settle_memory
from gateway.server.reloading import Reloader
from gateway.server.services import Job, Services
from gateway.server.worker import SIGNALS, STOP_SIGNALS, work

log = logging.getLogger(__name__)

# Between looks for a successor and at the config file, which must stay the same for as long before it is read.
_POLL_SECONDS = 0.25
# Between looks for the end of the drain, from when connections wait for nobody.
_DRAIN_POLL_SECONDS = 0.01

_RESTART_PAUSE_SECONDS = 0.5
# A worker that is still there this long after the drain is stuck.
_SECONDS_TO_EXIT = 8


def serve(reloader: Reloader, *, replace: bool) -> None:
    """Returns when the gateway has drained. With `replace`, it takes the port from a gateway that is running."""
    settings = reloader.settings
    check_can_start(settings)
    with contextlib.ExitStack() as stack:
        services = Services(settings, stack)
        settle_memory()
        # Last, since a gateway that has the port goes on serving until now.
        listener = stack.enter_context(contextlib.closing(Listener.open(settings, replace=replace)))
        # Until there is someone to drain the requests.
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        scheme, host = "https" if settings.ssl_certfile else "http", settings.host
        port = listener.socket.getsockname()[1]
        log.info("Listening on %s://%s:%d/v1", scheme, f"[{host}]" if ":" in host else host, port)
        if settings.workers == 1:
            poll = partial(_poll_in_worker, services, listener, reloader)
            uvloop.run(work(services, listener, [poll, services.own_engine] if services.own_engine else [poll]))
        else:
            _Supervisor(services, listener, reloader).run()
    log.info("The gateway has stopped.")


async def _poll_in_worker(services: Services, listener: Listener, reloader: Reloader) -> None:
    """A gateway of one worker has no supervisor to do this."""
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        listener.answer_successor(is_draining=services.admission.is_draining)
        await asyncio.to_thread(reloader.poll, services.shared_settings)


class _Supervisor:
    """Runs the workers. It has no threads and no event loop, so it can fork at any time."""

    def __init__(self, services: Services, listener: Listener, reloader: Reloader) -> None:
        self._services = services
        self._listener = listener
        self._reloader = reloader
        self._next_reload_check = 0.0
        self._workers: dict[int, BaseProcess] = {}
        self._is_stopping = False
        # Only this process keeps the second end, so the first becomes readable when it dies.
        self._lifeline, self._own_end = os.pipe()

    def run(self) -> None:
        own_engine = self._services.own_engine
        engines = [self._fork(partial(_until_terminated, own_engine, self._listener))] if own_engine else []
        for number in range(self._services.settings.workers):
            self._start_worker(number)
        for each in STOP_SIGNALS:
            signal.signal(each, self._stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        engine_gave_up = False
        while self._workers:
            sentinels = [process.sentinel for process in (*self._workers.values(), *engines)]
            multiprocessing.connection.wait(sentinels, _DRAIN_POLL_SECONDS if self._is_stopping else _POLL_SECONDS)
            self._poll()
            if engines and not engines[0].is_alive():
                engines, engine_gave_up = [], True
                self._stop(signal.SIGTERM, None)
            self._replace_dead_workers()
        for engine in engines:
            engine.terminate()
            engine.join()
        if engine_gave_up:
            raise StartError("the gateway's own engine has ended; see above")

    def _poll(self) -> None:
        if self._is_stopping and not self._services.listening_workers.total():
            self._listener.close()
        self._listener.answer_successor(is_draining=self._is_stopping)
        if self._listener.has_successor() and not self._is_stopping:
            self._stop(signal.SIGTERM, None)
        if time.monotonic() >= self._next_reload_check:
            self._next_reload_check = time.monotonic() + _POLL_SECONDS
            self._reloader.poll(self._services.shared_settings)

    def _replace_dead_workers(self) -> None:
        for number, process in list(self._workers.items()):
            if process.is_alive():
                continue
            del self._workers[number]
            self._services.counters.release_worker(number)
            if self._is_stopping and process.exitcode:
                log.warning("Worker %d ended with status %s, which cut its open requests.", number, process.exitcode)
            if not self._is_stopping:
                log.warning("Worker %d ended with status %s; starting another.", number, process.exitcode)
                time.sleep(_RESTART_PAUSE_SECONDS)
                signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
                if not self._is_stopping:
                    self._start_worker(number)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def _stop(self, number: int, _: FrameType | None) -> None:
        if not self._is_stopping:
            signal.signal(signal.SIGALRM, lambda *_: self._stop(signal.SIGKILL, None))
            signal.alarm(int(self._reloader.settings.drain_seconds) + _SECONDS_TO_EXIT)
        self._is_stopping = True
        for process in list(self._workers.values()):
            if process.pid and process.exitcode is None:
                os.kill(process.pid, number)

    def _start_worker(self, number: int) -> None:
        self._services.counters.worker = number
        self._workers[number] = self._fork(partial(work, self._services, self._listener))

    def _fork(self, job: Job) -> BaseProcess:
        process = multiprocessing.get_context("fork").Process(target=self._in_child, args=(job,))
        process.start()
        return process

    def _in_child(self, job: Job) -> None:
        # Ctrl-C reaches the supervisor alone, or each worker would count it twice.
        os.setpgrp()
        os.close(self._own_end)
        self._listener.close_handover()

        def on_orphaned() -> None:
            asyncio.get_running_loop().remove_reader(self._lifeline)
            os.kill(os.getpid(), signal.SIGTERM)

        async def with_lifeline() -> None:
            asyncio.get_running_loop().add_reader(self._lifeline, on_orphaned)
            await job()

        try:
            uvloop.run(with_lifeline())
        except StartError as error:
            log.error("%s", error)


async def _until_terminated(job: Job, listener: Listener) -> None:
    listener.close()
    task = asyncio.create_task(job())
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    with contextlib.suppress(asyncio.CancelledError):
        await task
