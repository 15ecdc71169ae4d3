"""Deletes what has expired, except what a live response still builds on."""

import time
from collections.abc import Sequence
from functools import partial

from sqlalchemy import ColumnElement, Connection, exists, select

from gateway.store.conversations import remove as remove_conversations
from gateway.store.database import OUTAGE_SECONDS, Database
from gateway.store.responses import remove as remove_responses
from gateway.store.sql import in_batches
from gateway.store.tables import call_records, conversations, responses

# Each transaction deletes this little, so that requests' writes get their turn in between.
_HOLDERS_AT_ONCE, _CALLS_AT_ONCE = 25, 1000
# The first search of a process also waits for the migration.
_SEARCH_SECONDS = 3600


async def purge(database: Database, is_expired_conversation: ColumnElement[bool]) -> None:
    for ids in in_batches(await database.read(_expired_responses, _SEARCH_SECONDS), _HOLDERS_AT_ONCE):
        await database.write(partial(remove_responses, ids=ids), OUTAGE_SECONDS)

    is_needed = exists().where(responses.c.conversation_id == conversations.c.id)
    some = select(conversations.c.id).where(is_expired_conversation, ~is_needed).limit(_HOLDERS_AT_ONCE)

    def purge_conversations(connection: Connection) -> int:
        # The condition is repeated for a conversation that another replica changes at this moment.
        is_chosen = conversations.c.id.in_(connection.scalars(some).all())
        return remove_conversations(connection, is_chosen, is_expired_conversation)

    while await database.write(purge_conversations, OUTAGE_SECONDS):
        pass
    while await database.erase(_purge_calls, OUTAGE_SECONDS) == _CALLS_AT_ONCE:
        pass


def _expired_responses(connection: Connection) -> Sequence[str]:
    now = time.time()
    needed = select(responses.c.parent_id.label("id")).where(responses.c.expires_at > now).cte(recursive=True)
    needed = needed.union(select(responses.c.parent_id).join(needed, responses.c.id == needed.c.id))
    expired = select(responses.c.id).where(responses.c.expires_at <= now)
    return connection.scalars(expired.except_(select(needed.c.id))).all()


def _purge_calls(connection: Connection) -> int:
    # A response that runs for longer than its calls' records last still needs them.
    is_running = exists().where(responses.c.id == call_records.c.response_id, responses.c.lease_until > time.time())
    is_expired = call_records.c.expires_at <= time.time()
    some = connection.scalars(select(call_records.c.lookup).where(is_expired, ~is_running).limit(_CALLS_AT_ONCE)).all()
    return connection.execute(call_records.delete().where(call_records.c.lookup.in_(some), is_expired)).rowcount
