"""How often things run, and what becomes of a workload that fails."""

import contextlib
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.rig.client import FAILURES


@dataclass(frozen=True)
class Options:
    command: list[str]
    quick: bool = False
    peers: Path | None = None
    baseline: list[str] | None = None

    @property
    def repeats(self):
        return 1 if self.quick else 3

    def times(self, count):
        return max(1, count // 10) if self.quick else count


@contextlib.contextmanager
def recorded(rows, **names):
    """Adds a row to fill in. A failure goes into the row, and the run goes on."""
    rows.append(row := dict(names))
    started = time.perf_counter()
    try:
        yield row
    except FAILURES as error:
        row["failed"] = str(error) or repr(error)
    outcome = f"FAILED: {row['failed']}" if "failed" in row else f"{time.perf_counter() - started:.1f} s"
    print(*names.values(), outcome, file=sys.stderr, flush=True)
