"""Stored conversations. Each is kept for the retention period after its last change."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, and_, false, select

from gateway.core.errors import NotFound
from gateway.store import items as item_lists
from gateway.store.database import Database
from gateway.store.items import STORABLE_ID, Json, PageRequest, visible
from gateway.store.tables import conversations, items


class Conversations:
    def __init__(self, database: Database, retention_seconds: float) -> None:
        self._database = database
        self._retention = retention_seconds

    async def create(self, owner: str, body: Json, new: Sequence[Json]) -> None:
        def job(connection: Connection) -> None:
            row = {"id": body["id"], "owner": owner, "body": msgspec.json.encode(body), "length": len(new)}
            connection.execute(conversations.insert(), {**row, "expires_at": time.time() + self._retention})
            item_lists.insert(connection, body["id"], 0, new)

        await self._database.write(job)

    async def get(self, owner: str, conversation_id: str) -> Json:
        return await self._database.read(lambda connection: _body(connection, owner, conversation_id))

    async def update(self, owner: str, conversation_id: str, changes: Json) -> Json:
        def job(connection: Connection) -> Json:
            body = _body(connection, owner, conversation_id) | changes
            values = {"body": msgspec.json.encode(body), "expires_at": time.time() + self._retention}
            connection.execute(conversations.update().where(conversations.c.id == conversation_id).values(values))
            return body

        return await self._database.write(job)

    async def delete(self, owner: str, conversation_id: str) -> None:
        def job(connection: Connection) -> None:
            if not connection.execute(
                conversations.delete().where(visible(conversations, owner, conversation_id))
            ).rowcount:
                raise _missing(conversation_id)
            connection.execute(items.delete().where(items.c.holder_id == conversation_id))

        await self._database.erase(job)

    async def add_items(self, owner: str, conversation_id: str, new: Sequence[Json]) -> list[Json]:
        return await self._database.write(
            lambda connection: append(connection, owner, conversation_id, new, self._retention)
        )

    async def page(self, owner: str, conversation_id: str, request: PageRequest) -> tuple[list[Json], bool]:
        def job(connection: Connection) -> tuple[list[Json], bool]:
            _body(connection, owner, conversation_id)
            return item_lists.page(connection, conversation_id, request)

        return await self._database.read(job)

    async def get_item(self, owner: str, conversation_id: str, item_id: str) -> Json:
        def job(connection: Connection) -> Json:
            _body(connection, owner, conversation_id)
            rows = connection.execute(select(items.c.body).where(_item(conversation_id, item_id))).all()
            if not rows:
                raise _missing_item(item_id)
            return item_lists.decoded(rows)[0]

        return await self._database.read(job)

    async def delete_item(self, owner: str, conversation_id: str, item_id: str) -> Json:
        """Returns the conversation."""

        def job(connection: Connection) -> Json:
            body = _body(connection, owner, conversation_id)
            if not connection.execute(items.delete().where(_item(conversation_id, item_id))).rowcount:
                raise _missing_item(item_id)
            return body

        return await self._database.erase(job)

    async def history(self, owner: str, conversation_id: str) -> tuple[list[Json], int]:
        """Its items, and the length that marks this moment."""
        found = await self._database.read(
            lambda connection: items_of(connection, visible(conversations, owner, conversation_id))
        )
        if found is None:
            raise _missing(conversation_id)
        return found


def items_of(connection: Connection, which: Any, length: int | None = None) -> tuple[list[Json], int] | None:
    """One statement, so that a deletion can't fall between finding the conversation and reading it."""
    held = and_(
        items.c.holder_id == conversations.c.id,
        items.c.position < (conversations.c.length if length is None else length),
    )
    query = select(conversations.c.length, items.c.body).outerjoin(items, held).where(which).order_by(items.c.position)
    rows = connection.execute(query).all()
    return (item_lists.decoded(rows), rows[0].length) if rows else None


def append(
    connection: Connection, owner: str, conversation_id: str, new: Sequence[Json], retention: float
) -> list[Json]:
    """Returns the items as stored: one whose id the conversation already holds gets another."""
    # This also locks the row, so that turns that end together don't mix.
    growth = conversations.update().values(length=conversations.c.length + len(new), expires_at=time.time() + retention)
    length = connection.scalar(
        growth.where(visible(conversations, owner, conversation_id)).returning(conversations.c.length)
    )
    if length is None:
        raise _missing(conversation_id)
    taken: set[str] = set()
    for some in item_lists.in_batches([item["id"] for item in new]):
        taken.update(
            connection.scalars(select(items.c.id).where(items.c.holder_id == conversation_id, items.c.id.in_(some)))
        )
    stored = [
        item | {"id": f"{item['id'][:150]}_{secrets.token_hex(8)}"} if item["id"] in taken else item for item in new
    ]
    item_lists.insert(connection, conversation_id, length - len(new), stored)
    return stored


def _item(conversation_id: str, item_id: str) -> Any:
    return (
        and_(items.c.holder_id == conversation_id, items.c.id == item_id) if STORABLE_ID.fullmatch(item_id) else false()
    )


def _body(connection: Connection, owner: str, conversation_id: str) -> Json:
    body = connection.scalar(select(conversations.c.body).where(visible(conversations, owner, conversation_id)))
    if body is None:
        raise _missing(conversation_id)
    return msgspec.json.decode(body, type=Json)


def _missing(conversation_id: str) -> NotFound:
    return NotFound(f"Conversation {conversation_id[:200]!r} not found.")


def _missing_item(item_id: str) -> NotFound:
    return NotFound(f"Item {item_id[:200]!r} not found.")
