"""The engine in a process of its own, so that it can be killed, frozen and wedged."""

import resource
import signal
import subprocess
import sys
from pathlib import Path


class SimulatedEngine:
    """Calls a tool when it is given a grammar, and answers otherwise. `options` are `python -m harness.engine`'s."""

    def __init__(self, **options):
        self._options = options
        self.start()

    def start(self):
        """After `kill`, on the same port and with an empty cache."""
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self._options.items()]
        command = [sys.executable, "-m", __package__, *flags]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2])
        with self._process.stdout as output:
            self.url = output.readline().strip()
        self._options["port"] = int(self.url.rpartition(":")[2])

    def kill(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def wedge(self):
        """It passes health checks and takes requests, but sends no token."""
        self._process.send_signal(signal.SIGUSR1)

    def recover(self):
        if self._process.poll() is not None:
            self.start()
        self._process.send_signal(signal.SIGCONT)
        self._process.send_signal(signal.SIGUSR2)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def allow_many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192 if hard < 0 else hard), hard))
