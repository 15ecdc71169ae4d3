"""Numbers that all workers of a gateway share, in memory that is mapped before the workers are forked."""

import contextlib
import fcntl
import hashlib
import mmap
import tempfile
from collections.abc import Iterator

from gateway.core.errors import StartError

# Each key takes up to three names, and each engine a few.
_NAMES = 2**17


def shared_floats(count: int) -> "memoryview[float]":
    """Zeroes that this process shares with those that it forks later."""
    return memoryview(mmap.mmap(-1, 8 * count)).cast("d")


class Counter:
    """Counts things that are open. Each worker writes only its own share, which needs no lock."""

    def __init__(self, counters: "SharedCounters", shares: "memoryview[float]") -> None:
        self._counters = counters
        self._shares = shares

    def add(self, count: int) -> None:
        self._shares[self._counters.worker] += count

    def total(self) -> int:
        return int(sum(self._shares))


class SharedCounters:
    """Hands out shared numbers by name, so that workers agree even on a key or an engine that came after the fork."""

    def __init__(self, workers: int = 1) -> None:
        self.workers = workers
        # Which of them this process is.
        self.worker = 0
        # The hash of each row's name. The first zero ends the list.
        self._names = mmap.mmap(-1, 8 * _NAMES)
        self._rows_by_name: dict[bytes, int] = {}
        # A row has a share for each worker, and then one value for all.
        self._values = shared_floats(_NAMES * (workers + 1))
        # The system frees a file lock when its holder dies.
        self._lock_file = tempfile.TemporaryFile() if workers > 1 else None  # noqa: SIM115

    def counter(self, name: str) -> Counter:
        return Counter(self, self._row(name)[:-1])

    def value(self, name: str) -> "memoryview[float]":
        """One number, at index 0. It outlives the worker that wrote it; change it under `lock`."""
        return self._row(name)[-1:]

    def release_worker(self, worker: int) -> None:
        """Frees what a dead worker held."""
        self._read_new_names()
        for row in self._rows_by_name.values():
            self._values[row * (self.workers + 1) + worker] = 0

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Keeps other workers out. It can't be nested, and nothing may be awaited under it."""
        return _locked(self._lock_file.fileno()) if self._lock_file else contextlib.nullcontext()

    def _row(self, name: str) -> "memoryview[float]":
        digest = hashlib.sha256(name.encode()).digest()[:8]
        if digest not in self._rows_by_name:
            with self.lock():
                self._read_new_names()
                if digest not in self._rows_by_name:
                    self._add_name(digest)
        start = self._rows_by_name[digest] * (self.workers + 1)
        return self._values[start : start + self.workers + 1]

    def _read_new_names(self) -> None:
        for row in range(len(self._rows_by_name), _NAMES):
            digest = self._names[8 * row : 8 * row + 8]
            if not any(digest):
                return
            self._rows_by_name[digest] = row

    def _add_name(self, digest: bytes) -> None:
        row = len(self._rows_by_name)
        if row == _NAMES:
            raise StartError("the gateway has seen too many different keys and engines; restart it")
        self._names[8 * row : 8 * row + 8] = digest
        self._rows_by_name[digest] = row


@contextlib.contextmanager
def _locked(file: int) -> Iterator[None]:
    fcntl.lockf(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.lockf(file, fcntl.LOCK_UN)
