"""Batches, and how far each has come.

One worker at a time holds a batch's lease. It writes results and marks their lines as done in one transaction, which
fails if the lease has passed to another worker. So each line is reported once, whatever is killed when.
"""

import secrets
import time
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from sqlalchemy import ColumnElement, Connection, Row, func, select

from gateway.core import bounds
from gateway.core.caller import Caller
from gateway.core.errors import Conflict, InvalidRequest, NotFound, RateLimited
from gateway.core.events import Usage
from gateway.core.object_ids import new_id
from gateway.store.database import Database
from gateway.store.drivers import insert_if_absent
from gateway.store.files import Files, file_row, find_file
from gateway.store.items import Json, PageRequest
from gateway.store.pages import page_of
from gateway.store.sql import has_id
from gateway.store.tables import batches, file_parts, files

LEASE_SECONDS = 10

Status = Literal["validating", "in_progress", "cancelling", "completed", "failed", "expired", "cancelled"]
ResultKind = Literal["output", "error"]


class Counts(Struct):
    """Counts a batch's lines."""

    total: int = 0
    completed: int = 0
    failed: int = 0


class Batch(Struct, kw_only=True):
    """Describes a batch, as OpenAI's API does."""

    id: str
    object: str = "batch"
    endpoint: str
    input_file_id: str
    completion_window: str = "24h"
    metadata: dict[str, str] | None
    status: Status = "validating"
    errors: Json | None = None
    model: str | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    request_counts: Counts = field(default_factory=Counts)
    usage: Json | None = None
    created_at: int
    expires_at: int
    in_progress_at: int | None = None
    finalizing_at: int | None = None
    completed_at: int | None = None
    failed_at: int | None = None
    expired_at: int | None = None
    cancelling_at: int | None = None
    cancelled_at: int | None = None

    def move_to(self, status: Status) -> None:
        self.status = status
        setattr(self, f"{status}_at", int(time.time()))


class ResultFile(Struct):
    """Describes the output file or the error file of a batch, which is hidden until the batch ends."""

    id: str = field(default_factory=lambda: new_id("file", "-"))
    size: int = 0


class Progress(Struct):
    """Holds all that a worker needs to go on with a batch. It is stored as MessagePack."""

    input_size: int
    result_seconds: float
    end_user: str | None
    results: dict[ResultKind, ResultFile] = field(
        default_factory=lambda: {"output": ResultFile(), "error": ResultFile()}
    )
    counts: Counts = field(default_factory=Counts)
    usage: Usage = field(default_factory=Usage)
    model: str | None = None
    # A bit for each line that has been reported.
    done: bytearray = field(default_factory=bytearray)
    # How many checkpoints there have been. Each adds its results as one part, at this position.
    checkpoints: int = 0


class Checkpoint(Struct, frozen=True):
    """Holds new results, and the progress that includes them. Writing it twice is the same as writing it once."""

    progress: Progress
    results: dict[ResultKind, bytes]
    gives_up_lease: bool = False
    end: Status | None = None
    errors: Json | None = None


class Lease(Struct, frozen=True):
    """Gives one worker the right to run a batch."""

    token: str
    owner: str
    key: str
    batch: Batch
    progress: Progress


class Waiting(Struct, frozen=True):
    """Names an unfinished batch that no worker runs."""

    id: str
    owner: str
    key: str
    # It was cancelled or has expired, and only its remaining lines are still to be reported.
    is_over: bool


class Batches:
    """Stores batches for their owners, and lends them to workers."""

    def __init__(self, database: Database, stored_files: Files, retention: float) -> None:
        self._database = database
        self._files = stored_files
        self._retention = retention

    async def create(self, caller: Caller, batch: Batch, end_user: str | None, result_seconds: int | None) -> None:
        def job(connection: Connection) -> None:
            file = find_file(connection, caller.owner, batch.input_file_id, lock=True)
            if file.purpose != "batch":
                raise InvalidRequest("The input file must have the purpose 'batch'.", param="input_file_id")
            unfinished = select(func.count()).where(batches.c.owner == caller.owner, batches.c.lease_until.is_not(None))
            if connection.execute(unfinished).scalar_one() >= bounds.OPEN_BATCHES:
                raise RateLimited(f"This key has {bounds.OPEN_BATCHES} unfinished batches, which is the limit.")
            progress = Progress(file.bytes, self._files.lifetime(result_seconds), end_user)
            row = {"id": batch.id, "owner": caller.owner, "key": caller.name, "input_file_id": file.id}
            connection.execute(
                batches.insert().values(
                    **row,
                    **_columns_of(batch),
                    progress=msgspec.msgpack.encode(progress),
                    created_at=time.time(),
                    expires_at=batch.expires_at,
                    lease_until=0,
                )
            )

        await self._database.write(job)

    async def get(self, owner: str, batch_id: str) -> Batch:
        query = select(batches.c.body).where(has_id(batches.c.id, batch_id), _is_visible(owner))
        return _batch_in(await self._database.read(lambda connection: connection.execute(query).first()))

    async def page(self, owner: str, page: PageRequest) -> tuple[list[Batch], bool]:
        rows, has_more = await self._database.read(
            lambda each: page_of(each, batches, owner, page, [_is_visible(owner)])
        )
        return [*map(_batch_in, rows)], has_more

    async def cancel(self, owner: str, batch_id: str) -> Batch:
        def job(connection: Connection) -> Batch:
            batch = _batch_in(_locked_row(connection, has_id(batches.c.id, batch_id), _is_visible(owner)))
            if batch.status in ("validating", "in_progress"):
                batch.move_to("cancelling")
                connection.execute(batches.update().where(batches.c.id == batch.id).values(_columns_of(batch)))
            elif batch.status not in ("cancelling", "cancelled"):
                raise Conflict(f"The batch can't be cancelled, since its status is {batch.status!r}.")
            return batch

        return await self._database.write(job)

    async def waiting(self) -> list[Waiting]:
        """Oldest first."""
        now = time.time()
        is_over = (batches.c.status == "cancelling") | (batches.c.expires_at <= now)
        query = select(batches.c.id, batches.c.owner, batches.c.key, is_over).where(batches.c.lease_until < now)
        rows = await self._database.read(
            lambda connection: connection.execute(query.order_by(batches.c.created_at)).all()
        )
        return [Waiting(*row) for row in rows]

    async def lease(self, batch_id: str) -> Lease | None:
        """Returns None if another worker came first."""
        token = secrets.token_hex(16)

        def job(connection: Connection) -> Lease | None:
            if not (row := _locked_row(connection, batches.c.id == batch_id, batches.c.lease_until < time.time())):
                return None
            held = {"lease_token": token, "lease_until": time.time() + LEASE_SECONDS}
            connection.execute(batches.update().where(batches.c.id == batch_id).values(held))
            return Lease(token, row.owner, row.key, _batch_in(row), msgspec.msgpack.decode(row.progress, type=Progress))

        return await self._database.write(job)

    async def save(self, lease: Lease, checkpoint: Checkpoint) -> Batch | None:
        """Renews the lease. Returns the batch as it now stands, or None if the lease is lost."""
        progress, is_own = checkpoint.progress, batches.c.id == lease.batch.id
        parts = [
            {"file_id": progress.results[kind].id, "position": progress.checkpoints, "body": body}
            for kind, body in checkpoint.results.items()
        ]

        def job(connection: Connection) -> Batch | None:
            if not (row := _locked_row(connection, is_own, batches.c.lease_token == lease.token)):
                return None
            batch = _batch_in(row)
            batch.request_counts, batch.usage, batch.model = progress.counts, _usage_of(progress.usage), progress.model
            if batch.status == "validating" and progress.counts.total:
                batch.move_to("in_progress")
            insert_if_absent(connection, file_parts, parts)
            changes: Json = {"progress": msgspec.msgpack.encode(progress), "lease_until": time.time() + LEASE_SECONDS}
            if checkpoint.end:
                _end(connection, lease.owner, batch, checkpoint)
                kept_until = time.time() + self._retention
                changes = {"progress": b"", "lease_token": None, "lease_until": None, "expires_at": kept_until}
            elif checkpoint.gives_up_lease:
                changes |= {"lease_token": None, "lease_until": 0}
            connection.execute(batches.update().where(is_own).values(changes | _columns_of(batch)))
            return batch

        return await self._database.write(job)

    async def purge(self) -> None:
        expired = batches.delete().where(batches.c.lease_until.is_(None), batches.c.expires_at <= time.time())
        await self._database.write(lambda connection: connection.execute(expired).close())


def _end(connection: Connection, owner: str, batch: Batch, checkpoint: Checkpoint) -> None:
    assert checkpoint.end is not None
    batch.move_to("cancelled" if batch.status == "cancelling" else checkpoint.end)
    batch.errors, batch.finalizing_at = checkpoint.errors, batch.completed_at
    for kind, file in checkpoint.progress.results.items():
        if file.size:
            name, seconds = f"{batch.id}_{kind}.jsonl", checkpoint.progress.result_seconds
            connection.execute(
                files.insert().values(file_row(file.id, owner, name, "batch_output", file.size, seconds))
            )
            setattr(batch, f"{kind}_file_id", file.id)


def _locked_row(connection: Connection, *conditions: ColumnElement[bool]) -> Row[Any] | None:
    return connection.execute(select(batches).where(*conditions).with_for_update()).first()


def _is_visible(owner: str) -> ColumnElement[bool]:
    return (batches.c.owner == owner) & (batches.c.lease_until.is_not(None) | (batches.c.expires_at > time.time()))


def _batch_in(row: Row[Any] | None) -> Batch:
    if row is None:
        raise NotFound("No batch has this id. It may have expired.")
    return msgspec.json.decode(row.body, type=Batch)


def _columns_of(batch: Batch) -> Json:
    return {"status": batch.status, "body": msgspec.json.encode(batch)}


def _usage_of(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }
