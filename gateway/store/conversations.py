"""Stored conversations. To the store a conversation is a JSON object with an `id`, and a list of items."""

import secrets
import time
from collections.abc import Sequence

import msgspec
from sqlalchemy import ColumnElement, Connection, and_, select

from gateway.core.errors import NotFound
from gateway.store import items
from gateway.store.database import Database
from gateway.store.encryption import Cipher
from gateway.store.items import Json, PageRequest
from gateway.store.sql import has_id, in_batches
from gateway.store.tables import conversations, list_items


class Conversations:
    """Keeps each conversation until it is deleted, or for `retention_seconds` after its last change if that is set."""

    def __init__(self, database: Database, cipher: Cipher, retention_seconds: float | None) -> None:
        self._database = database
        self._cipher = cipher
        self._retention = retention_seconds

    async def create(self, owner: str, body: Json, new: Sequence[Json]) -> None:
        def job(connection: Connection) -> None:
            row = {"id": body["id"], "owner": owner, "body": msgspec.json.encode(body), "length": len(new)}
            connection.execute(conversations.insert(), {**row, "changed_at": time.time()})
            items.insert(connection, self._cipher, owner, body["id"], 0, new)

        await self._database.write(job)

    async def get(self, owner: str, conversation_id: str) -> Json:
        return await self._database.read(lambda connection: self._body(connection, owner, conversation_id))

    async def update(self, owner: str, conversation_id: str, changes: Json) -> Json:
        def job(connection: Connection) -> Json:
            body = self._body(connection, owner, conversation_id) | changes
            values = {"body": msgspec.json.encode(body), "changed_at": time.time()}
            connection.execute(conversations.update().where(conversations.c.id == conversation_id).values(values))
            return body

        return await self._database.write(job)

    async def delete(self, owner: str, conversation_id: str) -> None:
        """Also deletes an expired conversation that is still kept for a chain."""

        def job(connection: Connection) -> None:
            if not remove(connection, has_id(conversations.c.id, conversation_id), conversations.c.owner == owner):
                raise _missing(conversation_id)

        await self._database.erase(job)

    async def add_items(self, owner: str, conversation_id: str, new: Sequence[Json]) -> list[Json]:
        return await self._database.write(lambda connection: self.append(connection, owner, conversation_id, new))

    async def page(self, owner: str, conversation_id: str, request: PageRequest) -> tuple[list[Json], bool]:
        def job(connection: Connection) -> tuple[list[Json], bool]:
            self._body(connection, owner, conversation_id)
            return items.page(connection, conversation_id, request)

        return await self._database.read(job)

    async def get_item(self, owner: str, conversation_id: str, item_id: str) -> Json:
        def job(connection: Connection) -> Json:
            self._body(connection, owner, conversation_id)
            if not (found := items.load(connection, _item(conversation_id, item_id))):
                raise _missing_item(item_id)
            return found[0]

        return await self._database.read(job)

    async def delete_item(self, owner: str, conversation_id: str, item_id: str) -> Json:
        """Returns the conversation."""

        def job(connection: Connection) -> Json:
            body = self._body(connection, owner, conversation_id)
            if not items.delete(connection, _item(conversation_id, item_id)):
                raise _missing_item(item_id)
            return body

        return await self._database.erase(job)

    async def history(self, owner: str, conversation_id: str) -> tuple[list[Json], int]:
        """Returns the conversation's items, and the length that marks this moment."""
        which = self._visible(owner, conversation_id)
        found = await self._database.read(lambda connection: items_of(connection, which, "conversation"))
        if found is None:
            raise _missing(conversation_id)
        return found

    def append(self, connection: Connection, owner: str, conversation_id: str, new: Sequence[Json]) -> list[Json]:
        """Returns the items as stored: one whose id the conversation already holds gets another."""
        # This also locks the row, so that turns that end together don't mix.
        growth = conversations.update().values(length=conversations.c.length + len(new), changed_at=time.time())
        length = connection.scalar(
            growth.where(self._visible(owner, conversation_id)).returning(conversations.c.length)
        )
        if length is None:
            raise _missing(conversation_id)
        held = select(list_items.c.id).where(list_items.c.holder_id == conversation_id)
        taken: set[str] = set()
        for some in in_batches(item["id"] for item in new):
            taken.update(connection.scalars(held.where(list_items.c.id.in_(some))))
        stored = [
            item | {"id": f"{item['id'][:150]}_{secrets.token_hex(8)}"} if item["id"] in taken else item for item in new
        ]
        items.insert(connection, self._cipher, owner, conversation_id, length - len(new), stored)
        return stored

    def expired(self) -> ColumnElement[bool]:
        return conversations.c.changed_at < (time.time() - self._retention if self._retention else 0)

    def visible_to(self, owner: str) -> ColumnElement[bool]:
        """The condition on every access: another owner's conversation, or an expired one, does not exist."""
        return and_(conversations.c.owner == owner, ~self.expired())

    def _visible(self, owner: str, conversation_id: str) -> ColumnElement[bool]:
        return and_(has_id(conversations.c.id, conversation_id), self.visible_to(owner))

    def _body(self, connection: Connection, owner: str, conversation_id: str) -> Json:
        body = connection.scalar(select(conversations.c.body).where(self._visible(owner, conversation_id)))
        if body is None:
            raise _missing(conversation_id)
        return msgspec.json.decode(body, type=Json)


def items_of(
    connection: Connection, which: ColumnElement[bool], param: str, length: int | None = None
) -> tuple[list[Json], int] | None:
    """Returns a conversation's first `length` items, or all of them, and its present length."""
    held = and_(
        list_items.c.holder_id == conversations.c.id,
        list_items.c.position < (conversations.c.length if length is None else length),
    )
    # One statement loads it, so that a deletion can't fall between finding the conversation and reading it.
    query = (
        select(conversations.c.length, *items.COLUMNS).select_from(items.joined_to(conversations, held)).where(which)
    )
    items.check_size(connection.execute(items.size_query(query)), "The conversation", param)
    rows = connection.execute(query.order_by(list_items.c.position)).all()
    return (items.decode(rows), rows[0].length) if rows else None


def remove(connection: Connection, *conditions: ColumnElement[bool]) -> int:
    """Deletes conversations with their items, and returns how many there were."""
    ids = connection.scalars(conversations.delete().where(*conditions).returning(conversations.c.id)).all()
    items.delete(connection, list_items.c.holder_id.in_(ids))
    return len(ids)


def _item(conversation_id: str, item_id: str) -> ColumnElement[bool]:
    return and_(list_items.c.holder_id == conversation_id, has_id(list_items.c.id, item_id))


def _missing(conversation_id: str) -> NotFound:
    return NotFound(f"Conversation {conversation_id[:200]!r} not found.")


def _missing_item(item_id: str) -> NotFound:
    return NotFound(f"Item {item_id[:200]!r} not found.")
