"""Copies a SQLite store while gateways write to it."""

import contextlib
import os
import sqlite3
import tempfile
from pathlib import Path

from gateway.config import Settings
from gateway.core.errors import StartError
from gateway.store.store import location_of, secret_file_of


def back_up(settings: Settings, copy: Path) -> None:
    """Writes the store as of one moment to `copy`, and the secret beside it. A failure leaves no half of a copy."""
    store = location_of(settings)
    if isinstance(store, str):
        raise StartError("this store is in PostgreSQL; back it up with pg_dump, as docs/operations.md shows")
    if not store.is_file():
        raise StartError(f"there is no store at {store}; give the --store or --config that the gateway has")
    # SQLite would take a log of that name for the copy's own.
    for file in (copy, secret_file_of(copy), Path(f"{copy}-wal")):
        if os.path.lexists(file):
            raise StartError(f"{file} exists already; choose a new name")
    try:
        secret = settings.secret or _stored_secret(store)
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=copy.parent) as folder:
            draft = Path(folder, "store")
            for file in (draft, secret_file_of(draft)):
                file.touch(0o600)
            with secret_file_of(draft).open("w") as output:
                print(secret, file=output, flush=True)
                os.fsync(output.fileno())
            _copy_database(store, draft)
            secret_file_of(draft).rename(secret_file_of(copy))
            draft.rename(copy)
    except (OSError, sqlite3.Error) as error:
        raise StartError(f"can't copy {store} to {copy}: {error}") from None


def _stored_secret(store: Path) -> str:
    file = secret_file_of(store)
    if not (secret := file.exists() and file.read_text().strip()):
        raise StartError(f"{file} holds no secret; give the secret that the gateway has (HARMONY_GATEWAY_SECRET)")
    return secret


def _copy_database(store: Path, copy: Path) -> None:
    with contextlib.closing(sqlite3.connect(store)) as source, contextlib.closing(sqlite3.connect(copy)) as target:
        # In one step, which is one read transaction: writers go on, and can't make it start again.
        source.backup(target)
        # So that the copy is one file, which can be read from anywhere.
        target.execute("PRAGMA journal_mode = DELETE").close()
