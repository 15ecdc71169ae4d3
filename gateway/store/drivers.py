"""All that differs between SQLite and PostgreSQL."""

import contextlib
import functools
import os
import sqlite3
import time
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import Connection, Insert, Table, Text, bindparam, cast, func
from sqlalchemy.dialects import postgresql, sqlite

# How long a statement waits for a lock. It is less than a request waits, so that the error can name the lock.
_LOCK_MILLISECONDS = 3500
_ROWS_AT_ONCE = 32
_MIGRATION_LOCK = 0x6861726D6F6E79
_POSTGRES_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}


def create_engine(location: Path | str, connections: int) -> sqlalchemy.Engine:
    """Takes a SQLite file or a PostgreSQL URL, and does not connect yet."""
    options: dict[str, Any] = {"pool_size": connections, "hide_parameters": True}
    if isinstance(location, Path):
        url = sqlalchemy.URL.create("sqlite", database=str(location))
        return sqlalchemy.create_engine(url, creator=lambda: _connect_to_sqlite(location), **options)
    url = sqlalchemy.make_url(location)
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
    engine = sqlalchemy.create_engine(url, pool_pre_ping=True, **options)
    sqlalchemy.event.listen(engine, "connect", _set_up_postgres)
    return engine


def begin_writing(connection: Connection) -> None:
    if _is_sqlite(connection):
        # Taking the lock late could fail at once, without waiting for another process.
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def lock_for_migration(connection: Connection) -> None:
    """Makes replicas that start together take turns. On SQLite, `begin_writing` has done that."""
    if not _is_sqlite(connection):
        connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
        connection.execute(sqlalchemy.select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))


def insert_if_absent(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Inserts many rows with each statement, since a thread must win the interpreter back after every one."""
    whole = len(rows) - len(rows) % _ROWS_AT_ONCE
    for size, some in ((_ROWS_AT_ONCE, rows[:whole]), (1, rows[whole:])):
        if some:
            keys = tuple(some[0])
            values = [
                tuple(row[key] for row in some[start : start + size] for key in keys)
                for start in range(0, len(some), size)
            ]
            connection.exec_driver_sql(_insert_if_absent(table, keys, size, _is_sqlite(connection)), values)


def add_to_rows(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Inserts rows. Where one exists, its numbers outside the primary key grow by the new row's."""
    connection.execute(_insert_or_add(table, _is_sqlite(connection)), rows)


def json_object_rows(connection: Connection, parameter: str) -> sqlalchemy.TableValuedAlias:
    """A table with the `key` and `value` of each member of the JSON object in a text parameter."""
    text = bindparam(parameter, type_=Text)
    rows = func.json_each(text) if _is_sqlite(connection) else func.json_each_text(cast(text, postgresql.JSON))
    return rows.table_valued("key", "value")


def empty_sqlite_log(connection: Connection) -> bool:
    """Returns whether it could. Writers wait while this waits for readers, so it gives up soon."""
    connection.exec_driver_sql("PRAGMA busy_timeout = 50")
    try:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_LOCK_MILLISECONDS}")


@functools.cache
def _insert_if_absent(table: Table, keys: tuple[str, ...], rows: int, is_sqlite: bool) -> str:
    columns = ", ".join(f'"{table.c[key].name}"' for key in keys)
    row = "(" + ", ".join(["?" if is_sqlite else "%s"] * len(keys)) + ")"
    return f"INSERT INTO {table.name} ({columns}) VALUES {', '.join([row] * rows)} ON CONFLICT DO NOTHING"


@functools.cache
def _insert_or_add(table: Table, is_sqlite: bool) -> Insert:
    insert = sqlite.insert(table) if is_sqlite else postgresql.insert(table)
    sums = {column.key: column + insert.excluded[column.key] for column in table.c if not column.primary_key}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)


def _is_sqlite(connection: Connection) -> bool:
    return connection.dialect.name == "sqlite"


def _connect_to_sqlite(file: Path) -> sqlite3.Connection:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # SQLite gives its other files this one's mode. Closing an existing one would drop the process's locks.
    with contextlib.suppress(FileExistsError):
        os.close(os.open(file, os.O_CREAT | os.O_EXCL, 0o600))
    # Even a reader needs the log beside the file. Where there is none and none can be made, nobody is writing.
    is_frozen = not os.access(file.parent, os.W_OK) and not Path(f"{file}-wal").exists()
    connection = sqlite3.connect(
        f"{file.absolute().as_uri()}?immutable={int(is_frozen)}",
        uri=True,
        timeout=_LOCK_MILLISECONDS / 1000,
        isolation_level=None,
        check_same_thread=False,
    )
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")
    deadline = time.monotonic() + _LOCK_MILLISECONDS / 1000
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").close()
            return connection
        except sqlite3.OperationalError as error:
            # A copy made by VACUUM INTO has no log, and can be read without one.
            if error.sqlite_errorcode == sqlite3.SQLITE_READONLY:
                return connection
            # The switch does not wait for another process that is making it too.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                connection.close()
                raise
            time.sleep(0.01)


def _set_up_postgres(connection: Any, _: Any) -> None:
    connection.execute(f"SET lock_timeout = {_LOCK_MILLISECONDS}")
    connection.commit()
