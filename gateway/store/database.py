"""Transactions on worker threads, so that the event loop never waits for the database."""

import asyncio
import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from gateway.core.errors import StoreUnavailable

T = TypeVar("T")

_THREADS = 8
_MIGRATION_LOCK = 0x6861726D6F6E79
# How long a statement waits for a lock, and a request for the store.
_BUSY_SECONDS, _PATIENCE_SECONDS = 5, 20
# After a failure to connect, the jobs that queued up behind it fail at once.
_PAUSE_SECONDS = 0.5
# How long work that is under way waits for a store that is down.
OUTAGE_SECONDS = 60
_POSTGRES_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """Sits out a restart of the database. An attempt that failed may have been committed all the same."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            return await attempt()
        except StoreUnavailable:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(_PAUSE_SECONDS)


class Database:
    """Opens and migrates at first use, and tries again at the next if that fails."""

    def __init__(self, location: Path | str) -> None:
        self._file = location if isinstance(location, Path) else None
        self._engine = _sqlite(location) if isinstance(location, Path) else _postgres(location)
        self._readers = ThreadPoolExecutor(_THREADS, "store")
        # SQLite takes one writer at a time, and those that wait for its lock wait by sleeping.
        self._writers = ThreadPoolExecutor(1, "store-writer") if self._file else self._readers
        self._opening = threading.Lock()
        self._is_open = False
        self._emptying: asyncio.Task[None] | None = None
        self._last_failure = (0.0, "")

    async def read(self, job: Callable[[Connection], T], patience: float | None = _PATIENCE_SECONDS) -> T:
        return await self._submit(self._readers, job, False, patience)

    async def write(self, job: Callable[[Connection], T], patience: float | None = _PATIENCE_SECONDS) -> T:
        """Durable once it returns."""
        return await self._submit(self._writers, job, True, patience)

    async def erase(self, job: Callable[[Connection], T], patience: float | None = _PATIENCE_SECONDS) -> T:
        """A write after which SQLite's log no longer holds what was deleted, or won't once its readers let it."""
        result = await self.write(job, patience)
        if self._file and not await self._empty_log() and (self._emptying is None or self._emptying.done()):
            self._emptying = asyncio.create_task(self._empty_log_later())
        return result

    def close(self) -> None:
        for pool in (self._writers, self._readers):
            pool.shutdown(cancel_futures=True)
        self._engine.dispose()

    async def _empty_log(self) -> bool:
        with contextlib.suppress(StoreUnavailable):
            return await self._submit(self._writers, _checkpoint, False, _PATIENCE_SECONDS)
        return False

    async def _empty_log_later(self) -> None:
        await asyncio.sleep(1)
        while not await self._empty_log():
            await asyncio.sleep(1)

    async def _submit(
        self, pool: ThreadPoolExecutor, job: Callable[[Connection], T], writes: bool, patience: float | None
    ) -> T:
        try:
            async with asyncio.timeout(patience):
                return await asyncio.get_running_loop().run_in_executor(pool, self._run, job, writes)
        except TimeoutError:
            raise StoreUnavailable(f"it did not answer within {patience} s") from None

    def _run(self, job: Callable[[Connection], T], writes: bool) -> T:
        try:
            with self._connect() as connection:
                if not writes:
                    return job(connection)
                with self._transaction(connection):
                    return job(connection)
        except (SQLAlchemyError, OSError) as error:
            raise StoreUnavailable(_cause(error)) from error

    def _connect(self) -> Connection:
        failed_at, cause = self._last_failure
        if time.monotonic() - failed_at < _PAUSE_SECONDS:
            raise StoreUnavailable(cause)
        try:
            if not self._is_open:
                self._open()
            return self._engine.connect()
        except (SQLAlchemyError, OSError) as error:
            self._last_failure = (time.monotonic(), _cause(error))
            raise

    @contextlib.contextmanager
    def _transaction(self, connection: Connection) -> Iterator[None]:
        with connection.begin():
            if self._file:
                # Taking the lock late could fail at once, without waiting for another process.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield

    def _open(self) -> None:
        # Slow to import, and so kept off the gateway's start.
        from alembic import command, config, util

        with self._opening:
            if self._is_open:
                return
            if self._file:
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # SQLite gives its other files this one's mode. Closing an existing one would drop the process's locks.
                with contextlib.suppress(FileExistsError):
                    os.close(os.open(self._file, os.O_CREAT | os.O_EXCL, 0o600))
            with self._engine.connect() as connection, self._transaction(connection):
                if not self._file:
                    # Replicas that start together take turns.
                    connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                    connection.execute(sqlalchemy.select(sqlalchemy.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                setup = config.Config(attributes={"connection": connection})
                setup.set_main_option("script_location", "gateway.store:migrations")
                try:
                    command.upgrade(setup, "head")
                except util.CommandError as error:
                    raise StoreUnavailable(f"it has the format of a newer release ({error})") from error
            self._is_open = True


def _sqlite(file: Path) -> sqlalchemy.Engine:
    url = sqlalchemy.URL.create("sqlite", database=str(file))
    arguments = {"timeout": _BUSY_SECONDS, "isolation_level": None}
    engine = sqlalchemy.create_engine(url, connect_args=arguments, pool_size=_THREADS + 1, hide_parameters=True)
    sqlalchemy.event.listen(engine, "connect", _set_up_sqlite)
    return engine


def _set_up_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").close()
            return
        except sqlite3.OperationalError as error:
            # The switch does not wait for another process that is making it too.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _checkpoint(connection: Connection) -> bool:
    """Writers wait while this waits for readers, so it gives up soon."""
    connection.exec_driver_sql("PRAGMA busy_timeout = 50")
    try:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")


def _postgres(location: str) -> sqlalchemy.Engine:
    url = sqlalchemy.make_url(location)
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
    engine = sqlalchemy.create_engine(url, pool_size=_THREADS, pool_pre_ping=True, hide_parameters=True)
    sqlalchemy.event.listen(engine, "connect", _set_up_postgres)
    return engine


def _set_up_postgres(connection: Any, _: Any) -> None:
    connection.execute(f"SET lock_timeout = '{_BUSY_SECONDS}s'")
    connection.commit()


def _cause(error: Exception) -> str:
    """Later lines may quote data."""
    return str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
