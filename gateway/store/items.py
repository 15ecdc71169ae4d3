"""Lists of items, which responses and conversations both hold. To the store an item is JSON with an `id`."""

import re
import time
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, Table, and_, exists, false, or_, select

from gateway.core.errors import InvalidRequest
from gateway.store.tables import conversations, items, responses

Json = dict[str, Any]

# Anything else is no id of ours, and may be more than a database can hold or index.
STORABLE_ID = re.compile(r"[!-~]{1,200}")
# Below each database's limit on the parameters of a statement.
_IDS_AT_ONCE = 5000


class PageRequest(msgspec.Struct, frozen=True):
    after: str | None
    limit: int
    ascending: bool


def visible(holders: Table, owner: str, holder_id: Any) -> Any:
    """The condition on every access by id: another owner's row, or an expired one, does not exist."""
    if isinstance(holder_id, str) and not STORABLE_ID.fullmatch(holder_id):
        return false()
    return and_(holders.c.id == holder_id, holders.c.owner == owner, holders.c.expires_at > time.time())


def insert(connection: Connection, holder_id: str, start: int, new: Sequence[Json], *, is_output: bool = False) -> None:
    rows = [
        {
            "holder_id": holder_id,
            "position": at,
            "id": item["id"],
            "is_output": is_output,
            "body": msgspec.json.encode(item),
        }
        for at, item in enumerate(new, start)
    ]
    if rows:
        connection.execute(items.insert(), rows)


def decoded(rows: Sequence[Any]) -> list[Json]:
    """An outer join gives a holder without items one row without a body."""
    return [msgspec.json.decode(row.body) for row in rows if row.body is not None]


def page(connection: Connection, holder_id: str, request: PageRequest) -> tuple[list[Json], bool]:
    """Items that are not a response's output, and whether there are more."""
    query = select(items.c.body).where(items.c.holder_id == holder_id, ~items.c.is_output)
    if request.after is not None:
        cursor = select(items.c.position).where(items.c.holder_id == holder_id, items.c.id == request.after)
        position = connection.scalar(cursor) if STORABLE_ID.fullmatch(request.after) else None
        if position is None:
            raise InvalidRequest(f"The list has no item {request.after[:200]!r}.", param="after")
        query = query.where(items.c.position > position if request.ascending else items.c.position < position)
    order = items.c.position if request.ascending else items.c.position.desc()
    rows = connection.execute(query.order_by(order).limit(request.limit + 1)).all()
    return decoded(rows[: request.limit]), len(rows) > request.limit


def find(connection: Connection, owner: str, ids: Collection[str]) -> dict[str, Json]:
    """By id, among everything that the owner has stored."""
    owned = or_(*(exists().where(visible(holders, owner, items.c.holder_id)) for holders in (responses, conversations)))
    found: dict[str, Json] = {}
    # Clients send outputs again and again, so those are looked for first: there is only one of each.
    for is_output in (True, False):
        missing = [item_id for item_id in ids if item_id not in found]
        for some in in_batches(missing):
            query = select(items.c.id, items.c.body).where(items.c.id.in_(some), items.c.is_output == is_output)
            rows = connection.execute(query.where(owned))
            found.update({item_id: msgspec.json.decode(body) for item_id, body in dict(rows.tuples().all()).items()})
    return found


def in_batches(ids: Sequence[str], size: int = _IDS_AT_ONCE) -> list[list[str]]:
    storable = [each for each in ids if STORABLE_ID.fullmatch(each)]
    return [storable[start : start + size] for start in range(0, len(storable), size)]
