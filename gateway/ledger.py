"""Numbers that all workers of a gateway share. They are laid out before the workers are forked."""

import contextlib
import fcntl
import mmap
import tempfile
from collections.abc import Iterator


class Ledger:
    def __init__(self, workers: int = 1) -> None:
        self.workers = workers
        # Which of them this process is.
        self.worker = 0
        self._tallies: list[Tally] = []
        # The system frees a file lock when its holder dies.
        self._lock_file = tempfile.TemporaryFile() if workers > 1 else None  # noqa: SIM115

    @staticmethod
    def cells(count: int) -> "memoryview[float]":
        return memoryview(mmap.mmap(-1, 8 * count)).cast("d")

    def tally(self) -> "Tally":
        self._tallies.append(tally := Tally(self))
        return tally

    def write_off(self, worker: int) -> None:
        """Frees what a dead worker held."""
        for tally in self._tallies:
            tally.shares[worker] = 0

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Against other workers. Nothing may be awaited under it."""
        return _locked(self._lock_file.fileno()) if self._lock_file else contextlib.nullcontext()


@contextlib.contextmanager
def _locked(file: int) -> Iterator[None]:
    fcntl.lockf(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.lockf(file, fcntl.LOCK_UN)


class Tally:
    """How many of something are open. Each worker writes only its own share, which needs no lock."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.shares = ledger.cells(ledger.workers)

    def add(self, count: int) -> None:
        self.shares[self._ledger.worker] += count

    def total(self) -> int:
        return int(sum(self.shares))
