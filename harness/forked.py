"""Runs the command's own `main` in a fork of a process that has loaded everything. A real start takes seconds."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from unittest import mock

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["harness.warm"])


class Forked:
    """The part of `subprocess.Popen` that the tests use. `stdout` and `stderr` are open files.

    `constants` replaces values by their dotted names, so that a test need not sit out a long timeout.
    """

    def __init__(self, arguments, *, stdout, stderr, env, cwd=None, constants=None):
        self.args = arguments
        self._process = _context.Process(
            target=_run, args=(arguments, stdout.name, stderr.name, env, cwd or os.getcwd(), constants or {})
        )
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(arguments, stdout, stderr, environment, folder, constants):
    from gateway.cli import main

    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    # A test may shorten a wait that is no setting, such as {"gateway.core.bounds.KEEP_ALIVE_SECONDS": 0.05}.
    for name, value in json.loads(environment.get("TEST_CONSTANTS", "{}")).items():
        mock.patch(name, value).start()
    os.chdir(folder)
    for name, value in constants.items():
        mock.patch(name, value).start()
    sys.argv = arguments
    main()
