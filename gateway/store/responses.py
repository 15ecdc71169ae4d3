"""Stored responses. To the store a response is JSON with an `id`, a `status` and an `output` list."""

import asyncio
import time
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, func, literal_column, select

from gateway.core.errors import InvalidRequest, NotFound, PreviousResponseNotFound
from gateway.store import conversations as conversation_rows
from gateway.store import items as item_lists
from gateway.store.database import Database
from gateway.store.items import Json, PageRequest, visible
from gateway.store.tables import conversations, events, items, responses, sealed_reasoning

RUNNING = "in_progress"
LEASE_SECONDS = 10
_GRACE_SECONDS = 3

_DIED = {"code": "server_error", "message": "The gateway process that ran this response ended before it was complete."}
_EVENT_RUNS_AT_ONCE = 50


class Origin(Struct, frozen=True):
    """Whose a response is, and what it was made from."""

    owner: str
    inputs: Sequence[Json]
    parent_id: str | None = None
    conversation_id: str | None = None
    # The place that the conversation had reached, and how many items it held there.
    conversation_length: int | None = None
    conversation_items: int | None = None


class Responses:
    def __init__(self, database: Database, retention_seconds: float) -> None:
        self._database = database
        self._retention = retention_seconds

    async def add(self, origin: Origin, response: Json) -> None:
        """One that is still running must have its lease renewed, until `finish`."""

        def job(connection: Connection) -> None:
            row = {name: value for name, value in msgspec.structs.asdict(origin).items() if name != "inputs"}
            connection.execute(responses.insert(), {"id": response["id"], **row, **self._state(response)})
            item_lists.insert(connection, response["id"], 0, origin.inputs)
            self._add_output(connection, origin, response)

        await self._database.write(job)

    async def finish(self, origin: Origin, response: Json) -> bool:
        """False if it was cancelled, deleted or given up for dead in the meantime. After a failure, call again."""
        state = self._state(response)

        def job(connection: Connection) -> bool:
            if not connection.execute(_update_running(response["id"]).values(state)).rowcount:
                body = connection.scalar(select(responses.c.body).where(responses.c.id == response["id"]))
                if body is None:
                    # Its turn may have sealed reasoning after it was deleted.
                    remove(connection, [response["id"]])
                # The connection may have broken between an earlier commit and its confirmation.
                return bool(body == state["body"])
            self._add_output(connection, origin, response)
            return True

        return await self._database.write(job)

    async def renew(self, ids: Sequence[str]) -> set[str]:
        """Returns those that are still to run."""

        def job(connection: Connection) -> set[str]:
            renewal = (
                responses.update().where(responses.c.status == RUNNING).values(lease_until=time.time() + LEASE_SECONDS)
            )
            updates = (renewal.where(responses.c.id.in_(some)) for some in item_lists.in_batches(ids))
            return {running for update in updates for running in connection.scalars(update.returning(responses.c.id))}

        return await self._database.write(job)

    async def get(self, owner: str, response_id: str) -> Json:
        response, is_overdue = await self._database.read(lambda connection: _load(connection, owner, response_id))
        if not is_overdue:
            return response
        # If it was the database that was away, a live process renews the lease now.
        await asyncio.sleep(_GRACE_SECONDS)
        return await self._end(
            owner, response | {"status": "failed", "error": _DIED}, responses.c.lease_until < time.time()
        )

    async def cancel(self, owner: str, response: Json) -> Json:
        """Returns the response as it then stands. Its process notices at its next write."""
        return await self._end(owner, response | {"status": "cancelled"})

    async def delete(self, owner: str, response_id: str) -> None:
        def job(connection: Connection) -> None:
            _require(connection, owner, response_id)
            remove(connection, [response_id])

        await self._database.erase(job)

    async def inputs(self, owner: str, response_id: str, request: PageRequest) -> tuple[list[Json], bool]:
        def job(connection: Connection) -> tuple[list[Json], bool]:
            _require(connection, owner, response_id)
            return item_lists.page(connection, response_id, request)

        return await self._database.read(job)

    async def find_items(self, owner: str, ids: Collection[str]) -> dict[str, Json]:
        return await self._database.read(lambda connection: item_lists.find(connection, owner, ids))

    async def history(self, owner: str, response_id: str) -> list[Json]:
        """Every item of the chain that ends with this response. It is whole, or this raises."""
        return await self._database.read(lambda connection: _history(connection, owner, response_id))

    async def add_events(self, response_id: str, first: int, run: Sequence[Json]) -> bool:
        """False if the response is no longer to run. After a failure, call again with the same `first`."""

        def job(connection: Connection) -> bool:
            if not connection.execute(
                _update_running(response_id).values(lease_until=time.time() + LEASE_SECONDS)
            ).rowcount:
                return False
            connection.execute(events.delete().where(events.c.response_id == response_id, events.c.first == first))
            row = {"response_id": response_id, "first": first, "last": first + len(run) - 1}
            connection.execute(events.insert(), {**row, "body": msgspec.json.encode(run)})
            return True

        return await self._database.write(job)

    async def events_from(self, response_id: str, first: int) -> tuple[list[Json], int]:
        """Some of the events from number `first` on, and how many there are in all."""

        def job(connection: Connection) -> tuple[list[Json], int]:
            own = events.c.response_id == response_id
            last = connection.scalar(select(events.c.last).where(own).order_by(events.c.first.desc()).limit(1))
            start = (
                select(func.coalesce(func.max(events.c.first), 0)).where(own, events.c.first <= first).scalar_subquery()
            )
            query = select(events.c.first, events.c.body).where(own, events.c.first >= start, events.c.last >= first)
            runs = connection.execute(query.order_by(events.c.first).limit(_EVENT_RUNS_AT_ONCE))
            found = [event for begin, body in runs for event in msgspec.json.decode(body)[max(0, first - begin) :]]
            return found, 0 if last is None else last + 1

        return await self._database.read(job)

    async def _end(self, owner: str, ended: Json, *conditions: Any) -> Json:
        def job(connection: Connection) -> Json:
            if connection.execute(_update_running(ended["id"]).where(*conditions).values(self._state(ended))).rowcount:
                _keep_finished_items(connection, ended["id"])
            return _load(connection, owner, ended["id"])[0]

        return await self._database.write(job)

    def _state(self, response: Json) -> Json:
        now = time.time()
        return {
            "status": response["status"],
            "body": msgspec.json.encode(response | {"output": []}),
            "lease_until": now + LEASE_SECONDS if response["status"] == RUNNING else None,
            "expires_at": now + self._retention,
        }

    def _add_output(self, connection: Connection, origin: Origin, response: Json) -> None:
        item_lists.insert(connection, response["id"], len(origin.inputs), response["output"], is_output=True)
        if origin.conversation_id and response["status"] in ("completed", "incomplete"):
            turn = [*origin.inputs, *response["output"]]
            conversation_rows.append(connection, origin.owner, origin.conversation_id, turn, self._retention)


def remove(connection: Connection, ids: Sequence[str]) -> None:
    # The response goes first: that waits for a write that is still adding to it.
    for column in (responses.c.id, items.c.holder_id, events.c.response_id, sealed_reasoning.c.response_id):
        for some in item_lists.in_batches(ids):
            connection.execute(column.table.delete().where(column.in_(some)))


def _keep_finished_items(connection: Connection, response_id: str) -> None:
    """What a client may have seen in the stream of a response that someone else has ended."""
    runs = connection.scalars(
        select(events.c.body).where(events.c.response_id == response_id).order_by(events.c.first)
    ).all()
    done = [
        event["item"]
        for run in runs
        for event in msgspec.json.decode(run)
        if event["type"] == "response.output_item.done"
    ]
    inputs = connection.scalar(select(func.count()).where(items.c.holder_id == response_id))
    item_lists.insert(connection, response_id, inputs or 0, done, is_output=True)


def _update_running(response_id: str) -> Any:
    return responses.update().where(responses.c.id == response_id, responses.c.status == RUNNING)


def _missing(response_id: str) -> NotFound:
    return NotFound(f"Response {response_id[:200]!r} not found.")


def _require(connection: Connection, owner: str, response_id: str) -> None:
    if connection.scalar(select(responses.c.id).where(visible(responses, owner, response_id))) is None:
        raise _missing(response_id)


def _load(connection: Connection, owner: str, response_id: str) -> tuple[Json, bool]:
    """The response, and whether its lease has run out."""
    head = connection.execute(
        select(responses.c.body, responses.c.lease_until).where(visible(responses, owner, response_id))
    ).first()
    if head is None:
        raise _missing(response_id)
    response = msgspec.json.decode(head.body)
    if response["status"] != RUNNING:
        output = (
            select(items.c.body).where(items.c.holder_id == response_id, items.c.is_output).order_by(items.c.position)
        )
        response["output"] = item_lists.decoded(connection.execute(output).all())
    return response, head.lease_until is not None and head.lease_until < time.time()


def _history(connection: Connection, owner: str, response_id: str) -> list[Json]:
    names = ("id", "parent_id", "conversation_id", "conversation_length", "conversation_items", "lease_until")
    columns = [responses.c[name] for name in names]
    chain = (
        select(*columns, literal_column("0").label("depth"))
        .where(visible(responses, owner, response_id))
        .cte(recursive=True)
    )
    # Ancestors count even when they have expired: the purge spares them while a descendant lives.
    chain = chain.union_all(select(*columns, chain.c.depth + 1).join(chain, responses.c.id == chain.c.parent_id))
    query = select(chain, items.c.body).outerjoin(items, items.c.holder_id == chain.c.id)
    rows = connection.execute(query.order_by(chain.c.depth.desc(), items.c.position)).all()
    if not rows:
        raise PreviousResponseNotFound(f"Previous response {response_id[:200]!r} not found.")
    if (rows[-1].lease_until or 0) > time.time():
        raise InvalidRequest(f"Previous response {response_id!r} is still in progress.", param="previous_response_id")
    root, start = rows[0], None
    if root.conversation_id:
        which = conversations.c.id == root.conversation_id
        start = conversation_rows.items_of(connection, which, root.conversation_length)
    if start and len(start[0]) < root.conversation_items:
        raise PreviousResponseNotFound(
            f"Previous response {response_id!r} builds on items that were deleted from {root.conversation_id!r}."
        )
    if root.parent_id or (root.conversation_id and start is None):
        gone = root.parent_id or root.conversation_id
        raise PreviousResponseNotFound(f"Previous response {response_id!r} builds on {gone!r}, which was deleted.")
    return [*(start[0] if start else ()), *item_lists.decoded(rows)]
