"""Stores each distinct item once, keeps conversations, and ties hosted calls' results to their items.

The tables that change get new names. So a replica of 0.2.0 that is still running fails on them, and can neither read
half an item nor delete one.
"""

import hashlib
import itertools
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from alembic import context, op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    Table,
    Text,
    text,
)

revision = "0002"
down_revision = "0001"

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1000, 4 * 2**20
_HOSTED_ITEM_ID = re.compile(r"(?:ws|mcp)_([0-9a-f]{32})")
_NEVER = 1e18

_SIZES = text("""
    SELECT length(body) FROM items WHERE (holder_id, position) > (:holder_id, :position)
    ORDER BY holder_id, position LIMIT :rows
""")
_ITEMS = text("""
    SELECT holder_id, position, id, is_output, body, coalesce(
        (SELECT owner FROM responses WHERE responses.id = holder_id),
        (SELECT owner FROM conversations WHERE conversations.id = holder_id)
    ) AS owner
    FROM items WHERE (holder_id, position) > (:holder_id, :position) ORDER BY holder_id, position LIMIT :rows
""")
_ADD_BODY = text("INSERT INTO item_bodies (digest, body) VALUES (:digest, :body) ON CONFLICT DO NOTHING")
_ATTACH_RESULT = text(
    "UPDATE sealed_reasoning SET item_id = :item_id, response_id = NULL, expires_at = :never WHERE lookup = :lookup"
)


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        # Nothing may be written behind the copy.
        op.execute("LOCK TABLE responses, conversations, items, events, sealed_reasoning")
    op.add_column("sealed_reasoning", Column("item_id", Text))
    op.create_index("ix_sealed_reasoning_item_id", "sealed_reasoning", ["item_id"])
    _keep_conversations()
    _key_events_by_their_end()
    _share_items(connection)


def _keep_conversations() -> None:
    """The time of the last change was not stored, so a limit counts from now."""
    op.drop_index("ix_conversations_expires_at")
    op.alter_column("conversations", "expires_at", new_column_name="changed_at", existing_type=Double)
    op.execute(text("UPDATE conversations SET changed_at = :now").bindparams(now=time.time()))
    op.create_index("ix_conversations_changed_at", "conversations", ["changed_at"])


def _key_events_by_their_end() -> None:
    op.create_table(
        "event_runs",
        Column("response_id", Text, primary_key=True),
        Column("last", Integer, primary_key=True),
        Column("first", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.execute('INSERT INTO event_runs SELECT response_id, "last", "first", body FROM events')
    op.drop_table("events")


def _share_items(connection: Connection) -> None:
    op.create_table(
        "item_bodies", Column("digest", LargeBinary, primary_key=True), Column("body", LargeBinary, nullable=False)
    )
    list_items = op.create_table(
        "list_items",
        Column("holder_id", Text, primary_key=True),
        Column("position", BigInteger, primary_key=True),
        Column("id", Text, nullable=False),
        Column("is_output", Boolean, nullable=False),
        Column("digest", LargeBinary, ForeignKey("item_bodies.digest"), nullable=False),
    )
    for rows in _old_items(connection):
        # An item without an owner has no holder either, so nothing could reach it.
        if owned := [row for row in rows if row.owner is not None]:
            _copy(connection, list_items, owned)
            _attach_results(connection, owned)
    op.drop_table("items")
    op.create_index("ix_list_items_id", "list_items", ["id", "is_output"])
    op.create_index("ix_list_items_digest", "list_items", ["digest"])


def _old_items(connection: Connection) -> Iterator[Sequence[Any]]:
    """Yields the rows in batches that are bounded in bytes too, since one item may have 32 MB."""
    after = {"holder_id": "", "position": 0}
    while sizes := connection.scalars(_SIZES, {**after, "rows": _ROWS_AT_ONCE}).all():
        fitting = sum(total <= _BYTES_AT_ONCE for total in itertools.accumulate(sizes))
        rows = connection.execute(_ITEMS, {**after, "rows": max(1, fitting)}).all()
        yield rows
        after = {"holder_id": rows[-1].holder_id, "position": rows[-1].position}


def _copy(connection: Connection, list_items: Table, rows: Sequence[Any]) -> None:
    bodies, listed = {}, []
    for row in rows:
        body = msgspec.json.encode(msgspec.json.decode(row.body) | {"id": None})
        digest = hashlib.sha256(row.owner.encode() + b"\0" + body).digest()[:16]
        bodies[digest] = body
        place = {"holder_id": row.holder_id, "position": row.position, "is_output": bool(row.is_output)}
        listed.append({**place, "id": row.id, "digest": digest})
    connection.execute(_ADD_BODY, [{"digest": digest, "body": body} for digest, body in bodies.items()])
    connection.execute(list_items.insert(), listed)


def _attach_results(connection: Connection, rows: Sequence[Any]) -> None:
    cipher = context.config.attributes["cipher"]
    results = [
        {"item_id": row.id, "never": _NEVER, "lookup": lookup}
        for row in rows
        if (hosted := _HOSTED_ITEM_ID.fullmatch(row.id))
        for lookup in cipher.derive("lookup", row.owner, f"result of call_{hosted[1]}")
    ]
    if results:
        connection.execute(_ATTACH_RESULT, results)
