"""The input and output files of batches. A file is kept in parts, so that none is ever in memory as a whole."""

import time
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, Row, exists, select

from gateway.core.errors import NotFound
from gateway.core.object_ids import new_id
from gateway.store.database import OUTAGE_SECONDS, Database, retry_during_outage
from gateway.store.items import PageRequest
from gateway.store.pages import page_of
from gateway.store.sql import has_id
from gateway.store.tables import batches, file_parts, files

PART_BYTES = 2**20
_PARTS_AT_ONCE = 4
# What an upload that broke off has left is purged after this long.
_UPLOAD_SECONDS = 3600


class File(Struct):
    """Describes a file, as OpenAI's API does."""

    id: str
    bytes: int
    created_at: int
    expires_at: int
    filename: str
    purpose: str
    object: str = "file"
    status: str = "processed"


class Files:
    """Stores files for their owners. One that is deleted or has expired is hidden, and kept while a batch reads it."""

    def __init__(self, database: Database, retention: float) -> None:
        self._database = database
        self._retention = retention

    def lifetime(self, wanted: int | None) -> float:
        return min(wanted or self._retention, self._retention)

    async def add(self, owner: str, filename: str, parts: AsyncIterator[bytes], seconds: int | None) -> File:
        file_id, size, position = new_id("file", "-"), 0, 0
        await self._execute(files.insert().values(file_row(file_id, owner, filename, "batch", None, _UPLOAD_SECONDS)))
        async for part in parts:
            await self._execute(file_parts.insert().values(file_id=file_id, position=position, body=part))
            size, position = size + len(part), position + 1
        whole = file_row(file_id, owner, filename, "batch", size, self.lifetime(seconds))
        await self._execute(files.update().where(files.c.id == file_id).values(whole))
        return await self.get(owner, file_id)

    async def get(self, owner: str, file_id: str) -> File:
        return await self._database.read(partial(find_file, owner=owner, file_id=file_id))

    async def page(self, owner: str, page: PageRequest, purpose: str | None) -> tuple[list[File], bool]:
        conditions = [_is_visible(owner), *([has_id(files.c.purpose, purpose)] if purpose else [])]
        rows, has_more = await self._database.read(lambda each: page_of(each, files, owner, page, conditions))
        return [*map(_file_of, rows)], has_more

    async def content(self, file_id: str, size: int, outage_seconds: float | None = None) -> AsyncIterator[bytes]:
        position = -1
        while size > 0:
            if not (parts := await retry_during_outage(partial(self._parts_after, file_id, position), outage_seconds)):
                raise NotFound("The file was deleted while it was read.")
            for part in parts:
                yield part.body
                position, size = part.position, size - len(part.body)

    async def delete(self, owner: str, file_id: str) -> None:
        def hide(connection: Connection) -> None:
            find_file(connection, owner, file_id, lock=True)
            connection.execute(files.update().where(files.c.id == file_id).values(expires_at=0, filename=""))

        await self._database.write(hide)
        # The row stays until the next purge: a client that deletes as it lists needs it for the next page.
        for unused in await self._unused(files.c.id == file_id):
            await self._erase_content(unused)

    async def purge(self) -> None:
        for file_id in await self._unused():
            await self._erase_content(file_id)
            await self._execute(files.delete().where(files.c.id == file_id))

    async def _unused(self, *conditions: ColumnElement[bool]) -> Sequence[str]:
        is_read = exists().where(batches.c.input_file_id == files.c.id, batches.c.lease_until.is_not(None))
        query = select(files.c.id).where(files.c.expires_at <= time.time(), ~is_read, *conditions)
        return await self._database.read(lambda connection: connection.scalars(query).all())

    async def _erase_content(self, file_id: str) -> None:
        """In steps, so that requests' writes get their turn in between."""
        while await self._database.erase(partial(_delete_last_parts, file_id), OUTAGE_SECONDS):
            pass

    async def _parts_after(self, file_id: str, position: int) -> Sequence[Row[int, bytes]]:
        """Returns the next few parts, each with its position. The first comes after -1."""
        query = (
            select(file_parts.c.position, file_parts.c.body)
            .where(file_parts.c.file_id == file_id, file_parts.c.position > position)
            .order_by(file_parts.c.position)
            .limit(_PARTS_AT_ONCE)
        )
        return await self._database.read(lambda connection: connection.execute(query).all())

    async def _execute(self, statement: Any) -> None:
        await self._database.write(lambda connection: connection.execute(statement).close())


def find_file(connection: Connection, owner: str, file_id: str, *, lock: bool = False) -> File:
    query = select(files).where(has_id(files.c.id, file_id), _is_visible(owner))
    if not (row := connection.execute(query.with_for_update() if lock else query).first()):
        raise NotFound(f"No file has the id {file_id[:200]!r}. It may have expired or been deleted.")
    return _file_of(row)


def file_row(file_id: str, owner: str, name: str, purpose: str, size: int | None, seconds: float) -> dict[str, Any]:
    now = time.time()
    row = {"id": file_id, "owner": owner, "filename": name, "purpose": purpose, "size": size}
    return row | {"created_at": now, "expires_at": now + seconds}


def _is_visible(owner: str) -> ColumnElement[bool]:
    return (files.c.owner == owner) & files.c.size.is_not(None) & (files.c.expires_at > time.time())


def _file_of(row: Row[Any]) -> File:
    return File(row.id, row.size, int(row.created_at), int(row.expires_at), row.filename, row.purpose)


def _delete_last_parts(file_id: str, connection: Connection) -> int:
    """From the end, so that a download that is under way breaks off and has no gap."""
    is_own = file_parts.c.file_id == file_id
    last = select(file_parts.c.position).where(is_own).order_by(file_parts.c.position.desc()).limit(16)
    return connection.execute(file_parts.delete().where(is_own, file_parts.c.position.in_(last))).rowcount
