"""Three engines and two replicas on PostgreSQL, all on loopback."""

import contextlib
import re

import psutil

from harness.engine import SimulatedEngine
from harness.gateway import Gateway, wait_for
from harness.stores import SECRET

_ENGINES = 3
_DRAIN_SECONDS = 120


class Cluster(contextlib.ExitStack):
    def __init__(self, postgres, scale, figures):
        super().__init__()
        self.postgres = postgres
        self._scale = scale
        self._figures = figures

    def start(self):
        scale = self._scale
        self.engines = [
            self.enter_context(SimulatedEngine(words=scale.words, seconds_a_token=scale.seconds_a_token))
            for _ in range(_ENGINES)
        ]
        self._flags = [
            *(flag for engine in self.engines for flag in ("--backend", engine.url)),
            *("--store", self.postgres.new_database(), "--secret", SECRET, "--date", "2026-03-14"),
            *("--stall-seconds", scale.stall_seconds, "--drain-seconds", _DRAIN_SECONDS),
        ]
        # Those that get requests.
        self.in_service = []
        self._running = []
        self.callback(self._retire_all)
        # It lives throughout, so that its memory shows.
        self.steady = self._add_replica()
        self._other = self._add_replica()

    def replace_replica(self):
        """It gets requests until it turns one away. Returns how many replies it had open."""
        old = self._other
        open_replies = old.metric("running_replies")
        old.is_draining = True
        old.process.terminate()
        old.process.wait(_DRAIN_SECONDS + 30)
        self.take_out(old)
        self._retire(old)
        self._other = self._add_replica()
        return int(open_replies)

    def take_out(self, replica):
        self.in_service = [each for each in self.in_service if each is not replica]

    def open_replies(self, engine):
        """Of the steady replica."""
        return int(self.steady.metric("engine_open_replies", engine=engine.url))

    def megabytes(self):
        return psutil.Process(self.steady.process.pid).memory_info().rss / 2**20

    def _add_replica(self):
        self._running.append(replica := Gateway(*self._flags))
        replica.is_draining = False
        wait_for(lambda: replica.metric("engine_up") >= _ENGINES - 1, 120)
        self.in_service = [*self.in_service, replica]
        return replica

    def _retire(self, replica):
        self._running.remove(replica)
        self._figures.failovers += sum(map(int, re.findall(r'"failovers":(\d+)', replica.log())))
        try:
            replica.__exit__()
        except AssertionError as error:
            self._figures.errors[
                "a replica logged " + re.search("(Traceback|Unexpected).{0,2000}", str(error), re.S)[0]
            ] += 1
        if replica.process.poll():
            self._figures.errors[f"a replica ended with status {replica.process.poll()}"] += 1

    def _retire_all(self):
        with contextlib.ExitStack() as stack:
            for replica in self._running:
                stack.callback(self._retire, replica)
