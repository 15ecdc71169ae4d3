"""Gateways that share a store, and a look into that store from outside."""

from pathlib import Path

import sqlalchemy

from gateway.store import tables
from harness.gateway import Gateway

SECRET = "the-secret-that-all-replicas-share-0123456789"


class Site:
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

    def execute(self, statement):
        with self.database.begin() as connection:
            result = connection.execute(statement)
            return result.all() if result.returns_rows else None

    def count(self, table):
        return len(self.execute(table.select()))

    def contents(self):
        """For SQLite, every byte of its files."""
        if self.is_sqlite:
            return b"".join(file.read_bytes() for file in Path(self.location).parent.iterdir())
        return repr([self.execute(table.select()) for table in tables.metadata.sorted_tables]).encode()


def as_other(gateway, method, path, **body):
    return gateway.http.request(method, f"/v1{path}", json=body or None, headers={"authorization": "Bearer other"})
