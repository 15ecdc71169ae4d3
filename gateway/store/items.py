"""Lists of items, which responses and conversations both hold. To the store an item is a JSON object with an `id`.

Agents resend their history with every turn, so a list holds only each item's id and a digest of the rest.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, FromClause, Result, Select, bindparam, func, select

from gateway.core import bounds
from gateway.core.errors import InvalidRequest
from gateway.store import calls
from gateway.store.drivers import insert_if_absent
from gateway.store.encryption import Cipher
from gateway.store.sql import STORABLE_ID, delete_unreferenced, has_id, in_batches
from gateway.store.tables import item_bodies, list_items

Json = dict[str, Any]

# What `decode` needs of an item, at the end of each row. Names would take longer to look up than the decoding.
COLUMNS = (list_items.c.id, item_bodies.c.body)

_ITEMS = select(*COLUMNS).join_from(list_items, item_bodies)
_KNOWN = select(item_bodies.c.digest).where(item_bodies.c.digest.in_(bindparam("digests", expanding=True)))


class PageRequest(msgspec.Struct, frozen=True):
    """Names one page of a list: up to `limit` items that follow the one with the id `after`."""

    after: str | None
    limit: int
    ascending: bool


def insert(
    connection: Connection,
    cipher: Cipher,
    owner: str,
    holder_id: str,
    start: int,
    inputs: Sequence[Json] = (),
    outputs: Sequence[Json] = (),
) -> None:
    """Adds the inputs and then the outputs to a list, from position `start` on."""
    bodies: dict[bytes, bytes] = {}
    rows = []
    for offset, item in enumerate([*inputs, *outputs]):
        body = msgspec.json.encode(item | {"id": None})
        bodies[digest := _digest(owner, body)] = body
        place = {"holder_id": holder_id, "position": start + offset, "is_output": offset >= len(inputs)}
        rows.append({**place, "id": item["id"], "digest": digest})
    if not rows:
        return
    known = {digest for some in in_batches(bodies) for digest in connection.scalars(_KNOWN, {"digests": some})}
    new = [{"digest": digest, "body": bodies[digest]} for digest in sorted(bodies.keys() - known)]
    insert_if_absent(connection, item_bodies, new)
    # If another replica has just deleted a known body, the foreign key fails and the write is run again.
    insert_if_absent(connection, list_items, rows)
    calls.attach_results(connection, cipher, owner, (row["id"] for row in rows))


def delete(connection: Connection, which: ColumnElement[bool]) -> int:
    """Removes items from their lists, with all that no other list needs. Returns how many there were."""
    rows = connection.execute(list_items.delete().where(which).returning(list_items.c.id, list_items.c.digest)).all()
    delete_unreferenced(connection, item_bodies.c.digest, {row.digest for row in rows}, by=list_items.c.digest)
    calls.release_results(connection, (row.id for row in rows))
    return len(rows)


def load(connection: Connection, *conditions: ColumnElement[bool]) -> list[Json]:
    return decode(connection.execute(_ITEMS.where(*conditions).order_by(list_items.c.position)))


def joined_to(holders: FromClause, holds: ColumnElement[bool]) -> FromClause:
    """Joins holders with their items. A holder without items keeps one row."""
    return holders.outerjoin(list_items, holds).outerjoin(item_bodies, item_bodies.c.digest == list_items.c.digest)


def decode(rows: Iterable[Any]) -> list[Json]:
    """Skips the one row without a body that an outer join gives a holder without items."""
    return [msgspec.json.decode(row[-1]) | {"id": row[-2]} for row in rows if row[-1] is not None]


def page(connection: Connection, holder_id: str, request: PageRequest) -> tuple[list[Json], bool]:
    """Returns items that are not a response's output, and whether there are more."""
    held, position = list_items.c.holder_id == holder_id, list_items.c.position
    query = _ITEMS.where(held, ~list_items.c.is_output)
    if request.after is not None:
        cursor = connection.scalar(select(position).where(held, has_id(list_items.c.id, request.after)))
        if cursor is None:
            raise InvalidRequest(f"The list has no item {request.after[:200]!r}.", param="after")
        query = query.where(position > cursor if request.ascending else position < cursor)
    query = query.order_by(position if request.ascending else position.desc())
    rows = connection.execute(query.limit(request.limit + 1)).all()
    return decode(rows[: request.limit]), len(rows) > request.limit


def find(connection: Connection, ids: Collection[str], is_visible: ColumnElement[bool]) -> dict[str, Json]:
    """Looks items up by id. An id that a client gave to two different items is refused."""
    found: dict[str, Json] = {}
    # The gateway chose each output's id, so the output itself outranks the copies that clients sent back.
    for is_output in (True, False):
        for some in in_batches(each for each in ids if each not in found and STORABLE_ID.fullmatch(each)):
            named = (list_items.c.id.in_(some), list_items.c.is_output == is_output, is_visible)
            versions = select(list_items.c.id, list_items.c.digest).where(*named).distinct().subquery()
            query = select(versions.c.id, item_bodies.c.body).join(
                item_bodies, item_bodies.c.digest == versions.c.digest
            )
            check_size(connection.execute(size_query(query)), "What the input refers to", "input")
            for item in decode(connection.execute(query)):
                if found.setdefault(item["id"], item) != item:
                    raise InvalidRequest(
                        f"The reference to {item['id']!r} is ambiguous: different items were stored under that id. "
                        "Send the item itself, or give each item an id of its own.",
                        param="input",
                    )
    return found


def size_query(query: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    """Counts the items of a query and their bytes, without loading them."""
    totals = (func.count(), func.sum(func.length(item_bodies.c.body)))
    return query.with_only_columns(*totals, maintain_column_froms=True).order_by(None)


def check_size(totals: Result[*tuple[Any, ...]], what: str, param: str) -> None:
    """Takes the result of a `size_query`, and refuses more than one request may load."""
    count, size = totals.one()
    if count > bounds.STORED_ITEMS or (size or 0) > bounds.STORED_BYTES:
        raise InvalidRequest(
            f"{what} holds {count:,} items in {size or 0:,} bytes, and a request can load at most "
            f"{bounds.STORED_ITEMS:,} stored items in {bounds.STORED_BYTES:,} bytes. "
            "Start anew with the items that still matter as the input.",
            param=param,
        )


def _digest(owner: str, body: bytes) -> bytes:
    """Includes the owner, so that no key can tell from timing or deletion what another has stored."""
    state = hashlib.sha256(owner.encode() + b"\0")
    state.update(body)
    return state.digest()[:16]
