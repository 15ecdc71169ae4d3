"""The results of a batch's lines, on their way into the store."""

import asyncio
import copy
import math
from functools import partial

from msgspec import Struct, field

from gateway.core.events import Usage
from gateway.store.batches import Batches, Checkpoint, Lease, ResultKind, Status
from gateway.store.database import retry_during_outage
from gateway.store.files import PART_BYTES
from gateway.store.items import Json


class Result(Struct, frozen=True):
    """Holds what became of one line."""

    kind: ResultKind
    # For the output or error file, with its line break.
    text: bytes
    usage: Usage = field(default_factory=Usage)
    model: str | None = None


class LeaseLost(Exception):
    """Another worker has taken the batch over, or it has ended."""


class Results:
    """Gathers results and writes them in checkpoints. A line counts as done only together with its result."""

    def __init__(self, batches: Batches, lease: Lease) -> None:
        self._batches = batches
        self._lease = lease
        self.batch = lease.batch
        self._progress = lease.progress
        self._gathered: dict[ResultKind, bytearray] = {}
        # It may or may not have been written, so it must be sent again as it is.
        self._unconfirmed: Checkpoint | None = None
        self.is_full = asyncio.Event()
        self.has_room = asyncio.Event()
        self.has_room.set()

    @property
    def total(self) -> int:
        return self._progress.counts.total

    def expect(self, total: int) -> None:
        self._progress.counts.total, self._progress.done = total, bytearray(total // 8 + 1)

    def has(self, index: int) -> bool:
        return bool(self._progress.done[index // 8] & 1 << index % 8)

    def add(self, index: int, result: Result) -> None:
        progress = self._progress
        progress.done[index // 8] |= 1 << index % 8
        progress.results[result.kind].size += len(result.text)
        progress.counts.completed += result.kind == "output"
        progress.counts.failed += result.kind == "error"
        progress.model = progress.model or result.model
        progress.usage += result.usage
        (gathered := self._gathered.setdefault(result.kind, bytearray())).extend(result.text)
        if len(gathered) >= PART_BYTES:
            self.is_full.set()
            self.has_room.clear()

    async def save(
        self, end: Status | None = None, errors: Json | None = None, *, gives_up_lease: bool = False
    ) -> None:
        """Sits out an outage of the store, however long."""
        await self._write_unconfirmed()
        self._progress.checkpoints += 1
        results = {kind: bytes(text) for kind, text in self._gathered.items()}
        self._unconfirmed = Checkpoint(copy.deepcopy(self._progress), results, gives_up_lease, end, errors)
        self._gathered = {}
        self.is_full.clear()
        self.has_room.set()
        await self._write_unconfirmed()

    async def _write_unconfirmed(self) -> None:
        if self._unconfirmed:
            batch = await retry_during_outage(partial(self._batches.save, self._lease, self._unconfirmed), math.inf)
            if batch is None:
                raise LeaseLost
            self.batch, self._unconfirmed = batch, None
