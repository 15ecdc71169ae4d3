"""Deletes what has expired, except what a live response still builds on."""

import functools
import time

from sqlalchemy import Connection, exists, select

from gateway.store import items as item_lists
from gateway.store.database import Database
from gateway.store.responses import remove
from gateway.store.tables import conversations, items, responses, sealed_reasoning

# So that no purge holds the writers up for long.
_AT_ONCE = 500


def _expired_responses(connection: Connection) -> list[list[str]]:
    now = time.time()
    needed = select(responses.c.parent_id.label("id")).where(responses.c.expires_at > now).cte(recursive=True)
    needed = needed.union(select(responses.c.parent_id).join(needed, responses.c.id == needed.c.id))
    expired = select(responses.c.id).where(responses.c.expires_at <= now)
    ids = connection.scalars(expired.except_(select(needed.c.id))).all()
    return item_lists.in_batches(ids, _AT_ONCE)


def _purge_others(connection: Connection) -> None:
    now = time.time()
    connection.execute(sealed_reasoning.delete().where(sealed_reasoning.c.expires_at <= now))
    is_needed = exists().where(responses.c.conversation_id == conversations.c.id)
    purge = conversations.delete().where(conversations.c.expires_at <= now, ~is_needed).returning(conversations.c.id)
    for some in item_lists.in_batches(connection.scalars(purge).all()):
        connection.execute(items.delete().where(items.c.holder_id.in_(some)))


async def purge(database: Database) -> None:
    for ids in await database.read(_expired_responses, patience=None):
        await database.write(functools.partial(remove, ids=ids))
    await database.erase(_purge_others, patience=None)
