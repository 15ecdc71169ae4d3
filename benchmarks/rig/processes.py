"""Child processes, their CPU time and their memory. Linux only."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import psutil

from harness.gateway import clean_environment

ROOT = Path(__file__).parent.parent.parent


class Failure(Exception):
    """A workload has no figure: a process did not start, or a reply was wrong."""


class Process:
    def __init__(self, command, log, **environment):
        self._log = log
        self.started = time.perf_counter()
        with log.open("w") as output:
            self._child = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=log.parent,
                env=clean_environment(**{name: str(value) for name, value in environment.items()}),
                start_new_session=True,
            )
        self._root = psutil.Process(self._child.pid)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(15)
        # It leads a group of its own, which holds whatever it left behind.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()

    def cpu(self):
        """Seconds, with all descendants."""
        total = 0.0
        for process in self._tree():
            with contextlib.suppress(OSError, psutil.NoSuchProcess):
                times = process.cpu_times()
                total += _clock(process.pid) + times.children_user + times.children_system
        return total

    def own_cpu(self):
        return _clock(self._child.pid)

    def rss(self):
        """Bytes, with all descendants."""
        total = 0
        for process in self._tree():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total

    def reset_peak_rss(self):
        """Returns the bytes from which the peak starts again."""
        Path(f"/proc/{self._child.pid}/clear_refs").write_text("5")
        return self.peak_rss()

    def peak_rss(self):
        """Bytes, without descendants."""
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._child.pid}/status").read_text())[1])

    async def until(self, attempt, errors, seconds=300):
        """Repeats `attempt` while it raises one of `errors` and the process lives."""
        while True:
            try:
                return await attempt()
            except errors as error:
                if self._child.poll() is not None or time.perf_counter() > self.started + seconds:
                    raise Failure(f"{self._log.stem} did not start ({error}): {self._last_words()}") from None
            await asyncio.sleep(0.01)

    async def listening(self, port):
        _, writer = await self.until(lambda: asyncio.open_connection("127.0.0.1", port), OSError)
        writer.close()

    def _tree(self):
        if self._child.poll() is not None:
            raise Failure(f"{self._log.stem} has ended: {self._last_words()}")
        return [self._root, *self._root.children(recursive=True)]

    def _last_words(self):
        return self._log.read_text(errors="replace")[-1500:]


def _clock(pid):
    # The id that clock_getcpuclockid(3) gives. It counts nanoseconds, where /proc counts hundredths of a second.
    return time.clock_gettime((~pid << 3) | 2)
