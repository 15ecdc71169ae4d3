"""Loads the history of a response that continues others, each of which holds only its own items."""

import time
from typing import Any

from sqlalchemy import Connection, Select, bindparam, literal_column, select

from gateway.core.errors import InvalidRequest, PreviousResponseNotFound
from gateway.store import items
from gateway.store.conversations import items_of
from gateway.store.items import Json
from gateway.store.sql import STORABLE_ID, response_is_visible
from gateway.store.tables import conversations, list_items, responses

_PARAM = "previous_response_id"
_COLUMNS = (
    responses.c.id.label("response_id"),
    *responses.c["parent_id", "conversation_id", "conversation_length", "conversation_items", "lease_until"],
)


def _chain_query() -> Select[*tuple[Any, ...]]:
    is_visible = response_is_visible(bindparam("owner"), bindparam("now"))
    last = select(*_COLUMNS, literal_column("0").label("depth")).where(responses.c.id == bindparam("id"), is_visible)
    chain = last.cte(recursive=True)
    # Ancestors count even when they have expired: the purge spares them while a descendant lives.
    chain = chain.union_all(select(*_COLUMNS, chain.c.depth + 1).join(chain, responses.c.id == chain.c.parent_id))
    held = items.joined_to(chain, list_items.c.holder_id == chain.c.response_id)
    return select(chain, *items.COLUMNS).select_from(held).order_by(chain.c.depth.desc(), list_items.c.position)


# Building these takes longer than running them on a short chain.
_CHAIN = _chain_query()
_SIZE = items.size_query(_CHAIN)


def history(connection: Connection, owner: str, response_id: str) -> list[Json]:
    """Returns every item of the chain that ends with this response, or raises: a chain is never shortened."""
    wanted = {"id": response_id if STORABLE_ID.fullmatch(response_id) else None, "owner": owner, "now": time.time()}
    items.check_size(connection.execute(_SIZE, wanted), "The chain of previous responses", _PARAM)
    rows = connection.execute(_CHAIN, wanted).all()
    if not rows:
        raise PreviousResponseNotFound(f"Previous response {response_id[:200]!r} not found.")
    if (rows[-1].lease_until or 0) > time.time():
        raise InvalidRequest(f"Previous response {response_id!r} is still in progress.", param=_PARAM)
    root, start = rows[0], None
    if root.conversation_id:
        start = items_of(connection, conversations.c.id == root.conversation_id, _PARAM, root.conversation_length)
    if start and len(start[0]) < root.conversation_items:
        raise PreviousResponseNotFound(
            f"Previous response {response_id!r} builds on items that were deleted from {root.conversation_id!r}."
        )
    if root.parent_id or (root.conversation_id and start is None):
        gone = root.parent_id or root.conversation_id
        raise PreviousResponseNotFound(f"Previous response {response_id!r} builds on {gone!r}, which was deleted.")
    return [*(start[0] if start else ()), *items.decode(rows)]
