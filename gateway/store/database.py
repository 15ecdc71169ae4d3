"""Runs transactions on worker threads, so that the event loop never waits for the database."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import sqlalchemy
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, IntegrityError, SQLAlchemyError

from gateway.core.errors import StoreUnavailable
from gateway.store import drivers
from gateway.store.encryption import Cipher
from gateway.store.group_commit import GroupCommit, Job, WriteConflict
from gateway.store.tables import FORMAT

log = logging.getLogger(__name__)

T = TypeVar("T")

# How long a request waits for the store. The docs promise a 503 within 5 s.
TIMEOUT_SECONDS = 4
# It waits longer for a store that is only busy: one that is being migrated, or SQLite, which works in this process and
# so is slow whenever the process is. SQLite reports a lock by itself.
_BUSY_SECONDS = 20
# How long work that is under way waits for a store that is down.
OUTAGE_SECONDS = 60
# After a failure to connect, the jobs that queued up behind it fail at once.
_PAUSE_SECONDS = 0.5
_READERS = 8
_POSTGRES_DEADLOCK = "40P01"


async def retry_during_outage(attempt: Callable[[], Awaitable[T]], seconds: float | None = None) -> T:
    """Sits out a restart of the database. An attempt that failed may have been committed all the same."""
    deadline = time.monotonic() + (seconds or OUTAGE_SECONDS)
    while True:
        try:
            return await attempt()
        except StoreUnavailable:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(_PAUSE_SECONDS)


class Database:
    """Is one SQLite file or PostgreSQL database. It is opened and migrated at first use, or else at the next."""

    def __init__(self, location: Path | str, cipher: Cipher, *, may_migrate: bool = True) -> None:
        self._may_migrate = may_migrate
        self._is_sqlite = isinstance(location, Path)
        self._cipher = cipher
        self._engine = drivers.create_engine(location, _READERS + 1)
        self._readers = ThreadPoolExecutor(_READERS, "store")
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._commits = GroupCommit(lambda job: self._run_on(self._writer, lambda each: _in_transaction(each, job)))
        self._opening = threading.Lock()
        self._is_open = False
        self._busy_timeout: float = _BUSY_SECONDS
        self._emptying: asyncio.Task[None] | None = None
        self._last_failure = (float("-inf"), "")
        self.reads_are_slow = False

    @property
    def writes_are_failing(self) -> bool:
        return self._commits.is_failing

    @property
    def seconds_since_commit(self) -> float:
        return time.monotonic() - self._commits.last_commit

    async def read(self, job: Job[T], timeout: float | None = None) -> T:
        timeout = timeout or self._busy_timeout
        try:
            async with asyncio.timeout(timeout):
                result = await self._run_on(self._readers, job)
        except TimeoutError:
            self.reads_are_slow = True
            raise StoreUnavailable(f"it is locked or too slow, and did not answer within {timeout:g} s") from None
        self.reads_are_slow = False
        return result

    async def write(self, job: Job[T], timeout: float | None = None) -> T:
        """Returns once the write is durable. The job may be run again, so it must change nothing but the database."""
        return await self._commits.write(job, timeout or TIMEOUT_SECONDS, timeout or self._busy_timeout)

    async def erase(self, job: Job[T], timeout: float | None = None) -> T:
        """Writes, and then clears what was deleted from SQLite's log: at once, or as soon as its readers allow."""
        result = await self.write(job, timeout)
        if self._is_sqlite and not await self._empty_log() and (self._emptying is None or self._emptying.done()):
            self._emptying = asyncio.create_task(self._empty_log_later())
        return result

    def close(self) -> None:
        for pool in (self._writer, self._readers):
            pool.shutdown(cancel_futures=True)
        self._engine.dispose()

    async def _empty_log(self) -> bool:
        with contextlib.suppress(StoreUnavailable):
            return await self._run_on(self._writer, drivers.empty_sqlite_log)
        return False

    async def _empty_log_later(self) -> None:
        await asyncio.sleep(1)
        while not await self._empty_log():
            await asyncio.sleep(1)

    def _run_on(self, pool: ThreadPoolExecutor, job: Job[T]) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(pool, self._run, job)

    def _run(self, job: Job[T]) -> T:
        try:
            with self._connect() as connection:
                return job(connection)
        except (SQLAlchemyError, OSError) as error:
            raise _unavailable(error) from error

    def _connect(self) -> Connection:
        if not self._is_open:
            with self._opening:
                self._unless_it_just_failed(self._open)
        return self._unless_it_just_failed(self._engine.connect)

    def _unless_it_just_failed(self, attempt: Callable[[], T]) -> T:
        failed_at, cause = self._last_failure
        if time.monotonic() - failed_at < _PAUSE_SECONDS:
            raise StoreUnavailable(cause)
        try:
            return attempt()
        except (SQLAlchemyError, OSError) as error:
            self._last_failure = (time.monotonic(), _cause(error))
            raise
        finally:
            self._busy_timeout = _BUSY_SECONDS if self._is_sqlite else TIMEOUT_SECONDS

    def _open(self) -> None:
        with self._engine.connect() as connection:
            # Asking first takes no lock, so a store that is locked or read-only can still be read.
            if (found := _format_of(connection)) != FORMAT:
                if not self._may_migrate:
                    raise StoreUnavailable(f"its format is {found}, not {FORMAT}; use the release that serves from it")
                connection.rollback()
                _in_transaction(connection, lambda each: self._migrate(each, found))
            self._is_open = True

    def _migrate(self, connection: Connection, found: str | None) -> None:
        # It is slow to import, and most starts do not need it.
        from alembic import command, config, util

        drivers.lock_for_migration(connection)
        if found and found < FORMAT:
            log.info("Upgrading the store from format %s to %s. Requests that need it must wait.", found, FORMAT)
        setup = config.Config(attributes={"connection": connection, "cipher": self._cipher})
        setup.set_main_option("script_location", "gateway.store:migrations")
        try:
            command.upgrade(setup, "head")
        except util.CommandError as error:
            raise StoreUnavailable(f"it has the format of a newer release ({error})") from error


def _in_transaction(connection: Connection, job: Job[T]) -> T:
    with connection.begin():
        drivers.begin_writing(connection)
        return job(connection)


def _format_of(connection: Connection) -> str | None:
    if not sqlalchemy.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _unavailable(error: Exception) -> StoreUnavailable:
    is_deadlock = isinstance(error, DBAPIError) and getattr(error.orig, "sqlstate", None) == _POSTGRES_DEADLOCK
    return (WriteConflict if is_deadlock or isinstance(error, IntegrityError) else StoreUnavailable)(_cause(error))


def _cause(error: Exception) -> str:
    """Only the first line is safe to show, since later ones may quote data."""
    return str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
