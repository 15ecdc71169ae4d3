"""Finds the batches that no worker runs, on any replica, and runs them here."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import Protocol

from gateway.core.errors import StoreUnavailable, as_gateway_error
from gateway.core.tasks import BackgroundTasks
from gateway.jobs.batch_run import BatchRun, LineReader
from gateway.store.batches import Batches, Lease, Waiting
from gateway.store.files import Files

SEARCH_SECONDS = 2
# In one worker. The second limit keeps one owner's many batches from holding up another's.
_MOST_BATCHES, _MOST_OF_ONE_OWNER = 32, 4


class LineService(Protocol):
    """Runs lines as requests."""

    def knows_key(self, owner: str, key: str) -> bool: ...

    def reader(self, lease: Lease) -> LineReader: ...


class RunningBatches:
    """Holds the batches that this worker runs."""

    def __init__(self, batches: Batches, files: Files, lines: LineService, is_draining: Callable[[], bool]) -> None:
        self._batches = batches
        self._files = files
        self._lines = lines
        self._is_draining = is_draining
        self._owners_by_batch: dict[str, str] = {}
        self._runs = BackgroundTasks()
        self._should_search = asyncio.Event()

    def search_now(self) -> None:
        self._should_search.set()

    async def maintain(self) -> None:
        """Runs until it is cancelled, and then hands its batches on."""
        try:
            while True:
                self._should_search.clear()
                with contextlib.suppress(StoreUnavailable):
                    for waiting in await self._batches.waiting():
                        if self._may_take(waiting) and (lease := await self._batches.lease(waiting.id)):
                            self._owners_by_batch[waiting.id] = waiting.owner
                            self._runs.start(self._run(lease))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(SEARCH_SECONDS):
                        await self._should_search.wait()
        finally:
            self._runs.cancel()
            await self._runs.wait()

    def _may_take(self, waiting: Waiting) -> bool:
        owners = list(self._owners_by_batch.values())
        if waiting.id in self._owners_by_batch or self._is_draining():
            return False
        if waiting.is_over:
            return len(owners) < 2 * _MOST_BATCHES
        has_room = len(owners) < _MOST_BATCHES and owners.count(waiting.owner) < _MOST_OF_ONE_OWNER
        return has_room and self._may_run(waiting.owner, waiting.key)

    def _may_run(self, owner: str, key: str) -> bool:
        """An unknown key only pauses its batch: this replica may not have had the new settings yet."""
        return not self._is_draining() and self._lines.knows_key(owner, key)

    async def _run(self, lease: Lease) -> None:
        new_reader, may_go_on = partial(self._lines.reader, lease), partial(self._may_run, lease.owner, lease.key)
        try:
            await BatchRun(self._batches, self._files, lease, new_reader, may_go_on).run()
        except Exception as error:
            # This logs it. The batch goes on when its lease has run out.
            as_gateway_error(error)
        finally:
            del self._owners_by_batch[lease.batch.id]
            self.search_now()
