"""Lets writes that arrive together share one transaction, since a commit costs more than most writes do."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection

from gateway.core.errors import StoreUnavailable

T = TypeVar("T")
Job = Callable[[Connection], T]

# The first write of a group waits for the last.
_GROUP_SIZE = 64
_RECHECK_SECONDS = 0.1


class WriteConflict(StoreUnavailable):
    """A transaction clashed with another process's, and is likely to succeed if it is run again."""


class _TimedOut(Exception):
    """Rolls back a write whose caller has already been told that it failed."""


@dataclass(eq=False)
class _Write:
    job: Job[Any]
    result: asyncio.Future[Any]
    timed_out: bool = False


class GroupCommit:
    """Runs writes in the order of their arrival, one transaction at a time. A write may be rolled back and rerun."""

    def __init__(self, run_transaction: Callable[[Job[list[Any]]], Awaitable[list[Any]]]) -> None:
        self._run_transaction = run_transaction
        # A dict keeps the order, and lets a write leave from the middle.
        self._queue: dict[_Write, None] = {}
        self._worker: asyncio.Task[None] | None = None
        self.last_commit = float("-inf")
        self.is_failing = False

    async def write(self, job: Job[T], timeout: float, busy_timeout: float) -> T:
        """Returns the job's result once it is durable.

        It fails after `timeout` seconds without a commit if writes are failing, and otherwise after `busy_timeout`.
        """
        arrival = time.monotonic()
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        write = _Write(job, result)
        self._queue[write] = None
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work_through_queue())
        try:
            while not result.done():
                waited = time.monotonic() - max(arrival, self.last_commit)
                if waited >= (timeout if self.is_failing else busy_timeout):
                    write.timed_out = self.is_failing = True
                    raise StoreUnavailable(f"it is locked or too slow, and took no write for {waited:.0f} s")
                await asyncio.wait([result], timeout=max(timeout - waited, _RECHECK_SECONDS))
            return result.result()
        finally:
            self._queue.pop(write, None)
            result.cancel()

    async def _work_through_queue(self) -> None:
        while self._queue:
            group = list(itertools.islice(self._queue, _GROUP_SIZE))
            for write in group:
                del self._queue[write]
            try:
                await self._commit(group)
            except Exception as error:
                if _is_outage(error):
                    self._fail(group, error)
                else:
                    await self._commit_one_by_one(group)

    async def _commit_one_by_one(self, group: list[_Write]) -> None:
        """Keeps one write's own failure, such as a missing row, from failing the others."""
        for write in group:
            try:
                if not write.result.done():
                    await self._commit([write])
            except Exception as error:
                self._fail([write], error)

    async def _commit(self, group: list[_Write]) -> None:
        def run_all(connection: Connection) -> list[Any]:
            results = [write.job(connection) for write in group]
            if any(write.timed_out for write in group):
                raise _TimedOut
            return results

        results = await self._run_transaction(run_all)
        self.last_commit, self.is_failing = time.monotonic(), False
        for write, result in zip(group, results, strict=True):
            if not write.result.done():
                write.result.set_result(result)

    def _fail(self, group: list[_Write], error: Exception) -> None:
        self.is_failing |= _is_outage(error)
        for write in group:
            if not write.result.done():
                write.result.set_exception(error)


def _is_outage(error: Exception) -> bool:
    return isinstance(error, StoreUnavailable) and not isinstance(error, WriteConflict)
