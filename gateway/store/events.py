"""The stored streams of background responses. Events are numbered from 0, and read back as JSON objects."""

import itertools
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, Integer, and_, cast, func, select

from gateway.store.database import Database
from gateway.store.drivers import insert_if_absent, json_object_rows
from gateway.store.items import Json
from gateway.store.sql import in_batches
from gateway.store.tables import event_runs, responses

# Bounds what one read returns for a response, and how long decoding one run keeps other threads waiting.
_EVENTS_AT_ONCE = 1000


class EventRun(NamedTuple):
    """Holds consecutive events of one response, as any objects that msgspec encodes, and the first one's number."""

    first: int
    events: Sequence[object]


class Events:
    """Reads and writes the events of many responses at once, so that the cost does not grow by a query for each."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, by_response: Mapping[str, EventRun]) -> set[str]:
        """Stores events of the responses that still run, and returns those responses. It is safe to repeat."""

        def job(connection: Connection) -> set[str]:
            running = lock_running(connection, by_response)
            insert(connection, {response_id: by_response[response_id] for response_id in running})
            return running

        return await self._database.write(job)

    async def read(self, cursors: Mapping[str, int]) -> dict[str, list[Json]]:
        """Returns each response's next events, from the number that its cursor gives.

        A response is left out if it has none and is still running. So an empty list says that no more may come.
        """

        def job(connection: Connection) -> dict[str, list[Json]]:
            wanted = json_object_rows(connection, "cursors")
            cursor, runs = cast(wanted.c.value, Integer), event_runs.c
            is_next = and_(runs.response_id == wanted.c.key, runs.last >= cursor, runs.first < cursor + _EVENTS_AT_ONCE)
            lease = select(responses.c.lease_until).where(responses.c.id == wanted.c.key).scalar_subquery()
            query = (
                select(wanted.c.key, runs.body)
                .outerjoin_from(wanted, event_runs, is_next)
                .where(runs.last.is_not(None) | (func.coalesce(lease, 0) < time.time()))
                .order_by(runs.last)
            )
            bodies: dict[str, list[bytes | None]] = {}
            for response_id, body in connection.execute(query, {"cursors": msgspec.json.encode(cursors).decode()}):
                bodies.setdefault(response_id, []).append(body)
            return {each: _decode(filter(None, found), cursors[each]) for each, found in bodies.items()}

        return await self._database.read(job)

    async def count(self, response_id: str) -> int:
        query = select(func.max(event_runs.c.last) + 1).where(event_runs.c.response_id == response_id)
        return await self._database.read(lambda connection: connection.scalar(query) or 0)


def lock_running(connection: Connection, ids: Iterable[str]) -> set[str]:
    """Returns those of these responses that still run, and holds off their end on other replicas until the commit."""
    query = select(responses.c.id).where(responses.c.lease_until.is_not(None)).with_for_update(read=True)
    running: set[str] = set()
    for some in in_batches(ids):
        # They come back in one row, since SQLite's thread must win the interpreter back after each.
        joined = func.aggregate_strings(query.where(responses.c.id.in_(some)).subquery().c.id, " ")
        running.update((connection.scalar(select(joined)) or "").split())
    return running


def insert(connection: Connection, by_response: Mapping[str, EventRun]) -> None:
    rows = [
        {"response_id": response_id, "first": first, "last": first + len(some) - 1, "body": msgspec.json.encode(some)}
        for response_id, run in by_response.items()
        for first, some in zip(itertools.count(run.first, _EVENTS_AT_ONCE), in_batches(run.events, _EVENTS_AT_ONCE))
    ]
    insert_if_absent(connection, event_runs, rows)


def finished_items(connection: Connection, response_id: str) -> list[Json]:
    """Returns the items that a response's stream has announced as done."""
    query = select(event_runs.c.body).where(event_runs.c.response_id == response_id).order_by(event_runs.c.last)
    events = (event for body in connection.scalars(query) for event in msgspec.json.decode(body))
    done = {event["sequence_number"]: event["item"] for event in events if event["type"] == "response.output_item.done"}
    return list(done.values())


def _decode(runs: Iterable[bytes], first: int) -> list[Json]:
    """Returns each event from number `first` on once, even where runs overlap."""
    events: list[Json] = []
    for run in map(msgspec.json.decode, runs):
        events += run[first + len(events) - run[0]["sequence_number"] :]
    return events
