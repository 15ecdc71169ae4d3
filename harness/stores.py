"""Gateways that share a store, and a look into that store from outside."""

import asyncio
import contextlib
from pathlib import Path

import sqlalchemy

from gateway.config import Settings
from gateway.store import tables
from gateway.store.store import Store
from harness.gateway import Gateway

SECRET = "the-secret-that-all-replicas-share-0123456789"


class Site:
    """One store, on SQLite or PostgreSQL, for which a test starts gateways."""

    def __init__(self, engine, location):
        self.engine = engine
        self.location = str(location)
        self.is_sqlite = isinstance(location, Path)
        url = f"sqlite:///{location}" if self.is_sqlite else location.replace("postgresql", "postgresql+psycopg", 1)
        self.database = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)

    def replica(self, *flags):
        secret = () if self.is_sqlite else ("--secret", SECRET)
        keys = ("--api-key", "any", "--api-key", "other")
        gateway = Gateway("--backend", self.engine.url, "--store", self.location, *secret, *keys, *flags)
        gateway.http.headers["authorization"] = "Bearer any"
        return gateway

    @contextlib.contextmanager
    def store(self, count_drops=lambda *_: None, **settings):
        """Opens the store in this process, as one more worker would."""
        store = Store(Settings(demo=True, store=self.location, secret=SECRET, **settings), count_drops)
        with contextlib.closing(store.database):
            yield store

    def with_store(self, job, **settings):
        with self.store(**settings) as store:
            return asyncio.run(job(store))

    @contextlib.contextmanager
    def locked(self, mode="EXCLUSIVE"):
        """Keeps every write waiting. On PostgreSQL, the mode ACCESS EXCLUSIVE stops reads too."""
        with self.database.connect() as blocker:
            names = ", ".join(sqlalchemy.inspect(blocker).get_table_names())
            blocker.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else f"LOCK {names} IN {mode} MODE")
            yield

    def execute(self, statement):
        with self.database.begin() as connection:
            result = connection.execute(statement)
            return result.all() if result.returns_rows else None

    def count(self, table):
        return len(self.execute(table.select()))

    def holds_only_usage(self):
        usage = {tables.daily_usage, tables.monthly_tokens, tables.usage_writers}
        return not any(map(self.count, set(tables.metadata.sorted_tables) - usage))

    def contents(self):
        """Returns every row, or for SQLite every byte of its files."""
        if self.is_sqlite:
            return b"".join(file.read_bytes() for file in Path(self.location).parent.iterdir())
        return repr([self.execute(table.select()) for table in tables.metadata.sorted_tables]).encode()


def as_other(gateway, method, path, **body):
    return gateway.http.request(method, f"/v1{path}", json=body or None, headers={"authorization": "Bearer other"})
