"""Pieces of SQL that several parts of the store need."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

from sqlalchemy import BindParameter, Column, ColumnElement, Connection, exists, false, select

from gateway.store.tables import responses

T = TypeVar("T")

# Anything else is no id of ours, and may be more than a database can hold or index.
STORABLE_ID = re.compile(r"[!-~]{1,200}")
# Below each database's limit on the parameters of a statement.
_VALUES_AT_ONCE = 5000


def has_id(column: Column[str], given: str) -> ColumnElement[bool]:
    """Compares a column with an id that a client sent, which may be any text."""
    return column == given if STORABLE_ID.fullmatch(given) else false()


def response_is_visible(owner: str | BindParameter[str], now: float | BindParameter[float]) -> ColumnElement[bool]:
    """The condition on every access: another owner's response, or an expired one, does not exist."""
    return (responses.c.owner == owner) & (responses.c.expires_at > now)


def in_batches(values: Iterable[T], size: int = _VALUES_AT_ONCE) -> list[list[T]]:
    listed = list(values)
    return [listed[start : start + size] for start in range(0, len(listed), size)]


def delete_unreferenced(connection: Connection, key: Column[Any], values: Iterable[Any], by: Column[Any]) -> None:
    """Deletes the rows whose `key` is among `values`, unless the column `by` of another table still names them."""
    for some in in_batches(sorted(values)):
        # The lock waits for other replicas that are adding or removing a reference, and the next statement sees theirs.
        if found := connection.scalars(select(key).where(key.in_(some)).order_by(key).with_for_update()).all():
            connection.execute(key.table.delete().where(key.in_(found), ~exists().where(by == key)))
