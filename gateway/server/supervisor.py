"""Starts the gateway. With several workers it forks them, replaces one that dies, and passes signals on."""

import asyncio
import contextlib
import ctypes
import gc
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

from gateway.config import Settings
from gateway.core.errors import StartError
from gateway.server.services import Job, Services
from gateway.server.worker import SIGNALS, work

log = logging.getLogger(__name__)

_RESTART_PAUSE_SECONDS = 0.5
# A worker that is still there this long after the drain is stuck.
_SECONDS_TO_EXIT = 8


def serve(settings: Settings) -> None:
    with contextlib.ExitStack() as stack:
        services = Services(settings, stack)
        _settle_memory()
        # Until there is someone to drain the requests.
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        services.announce()
        if settings.workers == 1:
            uvloop.run(work(services, [services.own_engine] if services.own_engine else []))
        else:
            _Supervisor(services).run()


def _settle_memory() -> None:
    # The collector need not look at what is loaded again, and forked workers then keep sharing its pages.
    gc.freeze()
    # Requests leave few cycles, so the default of 700 mostly rescans what is still in use.
    gc.set_threshold(10_000)
    # glibc would keep the 70 MB that loading the tokenizers has freed.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class _Supervisor:
    """It has no threads and no event loop, so it can fork at any time."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._workers: dict[int, BaseProcess] = {}
        self._is_stopping = False
        # Only this process keeps the second end, so the first becomes readable when it dies.
        self._lifeline, self._own_end = os.pipe()

    def run(self) -> None:
        own_engine = self._services.own_engine
        engines = [self._fork(partial(_until_terminated, own_engine))] if own_engine else []
        for number in range(self._services.settings.workers):
            self._start_worker(number)
        for each in SIGNALS:
            signal.signal(each, self._stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        engine_gave_up = False
        while self._workers:
            multiprocessing.connection.wait([process.sentinel for process in (*self._workers.values(), *engines)])
            if engines and not engines[0].is_alive():
                engines, engine_gave_up = [], True
                self._stop(signal.SIGTERM, None)
            self._replace_dead_workers()
        for engine in engines:
            engine.terminate()
            engine.join()
        if engine_gave_up:
            raise StartError("the gateway's own engine has ended; see above")

    def _replace_dead_workers(self) -> None:
        for number, process in list(self._workers.items()):
            if process.is_alive():
                continue
            del self._workers[number]
            self._services.counters.release_worker(number)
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
            signal.alarm(int(self._services.settings.drain_seconds) + _SECONDS_TO_EXIT)
        self._is_stopping = True
        for process in list(self._workers.values()):
            if process.pid and process.exitcode is None:
                os.kill(process.pid, number)
        # Or it would queue connections for nobody once the last worker has gone.
        self._services.listener.close()

    def _start_worker(self, number: int) -> None:
        self._services.counters.worker = number
        self._workers[number] = self._fork(partial(work, self._services))

    def _fork(self, job: Job) -> BaseProcess:
        process = multiprocessing.get_context("fork").Process(target=self._in_child, args=(job,))
        process.start()
        return process

    def _in_child(self, job: Job) -> None:
        # Ctrl-C reaches the supervisor alone, or each worker would count it twice.
        os.setpgrp()
        os.close(self._own_end)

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


async def _until_terminated(job: Job) -> None:
    task = asyncio.create_task(job())
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    with contextlib.suppress(asyncio.CancelledError):
        await task
