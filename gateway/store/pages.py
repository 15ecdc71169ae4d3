"""Pages of an owner's files or batches, in the order of their creation."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Table, select, tuple_

from gateway.core.errors import InvalidRequest
from gateway.store.items import PageRequest
from gateway.store.sql import has_id


def page_of(
    connection: Connection, table: Table, owner: str, page: PageRequest, conditions: Sequence[ColumnElement[bool]]
) -> tuple[Sequence[Row[Any]], bool]:
    """Returns the page's rows, and whether more follow."""
    order = (table.c.created_at, table.c.id)
    query = select(table).where(*conditions).order_by(*(each if page.ascending else each.desc() for each in order))
    if page.after:
        last = connection.execute(select(*order).where(has_id(table.c.id, page.after), table.c.owner == owner)).first()
        if last is None:
            raise InvalidRequest(f"'after' names none of this key's {table.name}.", param="after")
        query = query.where(tuple_(*order) > tuple(last) if page.ascending else tuple_(*order) < tuple(last))
    rows = connection.execute(query.limit(page.limit + 1)).all()
    return rows[: page.limit], len(rows) > page.limit
