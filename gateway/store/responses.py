"""Stored responses. To the store a response is a JSON object with an `id`, a `status` and an `output` list."""

import asyncio
import time
from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, bindparam, exists, func, select

from gateway.core.errors import NotFound, StoreUnavailable
from gateway.store import chains, events, items
from gateway.store.calls import CallStore
from gateway.store.conversations import Conversations
from gateway.store.database import Database
from gateway.store.encryption import Cipher
from gateway.store.events import EventRun
from gateway.store.items import Json, PageRequest
from gateway.store.sql import has_id, in_batches, response_is_visible
from gateway.store.tables import call_records, captures, conversations, event_runs, list_items, responses

RUNNING = "in_progress"
DIED = {"code": "server_error", "message": "The gateway process that ran this response ended before it was complete."}
LEASE_SECONDS = 10
_GRACE_SECONDS = 3
# For this long after a commit, the store is taken to be writable without asking it.
_TRUST_SECONDS = 0.25
# How long a request waits for a store that is known to be in trouble.
_RECHECK_SECONDS = 1

_INSERT = responses.insert()
_END = responses.update().where(responses.c.id == bindparam("response_id"), responses.c.status == RUNNING)
_DELETE_PROBE = responses.delete().where(responses.c.id == bindparam("id"))
_PROBE = {"id": "", "owner": "", "status": "", "body": b"", "expires_at": 0}


class ResponseSource(Struct, frozen=True):
    """Says whose a response is, and what it was made from."""

    owner: str
    inputs: Sequence[Json]
    parent_id: str | None = None
    conversation_id: str | None = None
    # The place that the conversation had reached, and how many items it held there.
    conversation_length: int | None = None
    conversation_items: int | None = None


class Responses:
    """Keeps each response for `retention_seconds`, with its input and output items."""

    def __init__(
        self,
        database: Database,
        cipher: Cipher,
        conversations: Conversations,
        calls: CallStore,
        retention_seconds: float,
    ) -> None:
        self._database = database
        self._cipher = cipher
        self._conversations = conversations
        self._calls = calls
        self._retention = retention_seconds

    async def require_writable(self) -> None:
        """Raises if a response could not be stored now, so that none is generated in vain."""
        has_failed = self._database.writes_are_failing

        def probe(connection: Connection) -> None:
            # Deleting nothing meets a lock and costs no flush. Only a real write shows that a full disk has room again.
            if has_failed:
                connection.execute(_INSERT, _PROBE)
            connection.execute(_DELETE_PROBE, {"id": _PROBE["id"]})

        if has_failed or self._database.seconds_since_commit > _TRUST_SECONDS:
            is_suspect = has_failed or self._database.reads_are_slow
            await self._database.write(probe, _RECHECK_SECONDS if is_suspect else None)

    async def add(self, source: ResponseSource, response: Json, first_events: EventRun | None = None) -> None:
        """Stores a new response. One that is still running must have its lease renewed, until `finish`."""

        def job(connection: Connection) -> None:
            row = {name: value for name, value in msgspec.structs.asdict(source).items() if name != "inputs"}
            connection.execute(_INSERT, {"id": response["id"], **row, **self._state(response)})
            items.insert(connection, self._cipher, source.owner, response["id"], 0, source.inputs, response["output"])
            events.insert(connection, {response["id"]: first_events} if first_events else {})
            self._add_to_conversation(connection, source, response)

        await self._calls.wait_for_writes(response["id"])
        await self._database.write(job)

    async def finish(self, source: ResponseSource, response: Json, last_events: EventRun | None = None) -> bool:
        """Stores a response's end, unless it was cancelled, deleted or given up for dead. It is safe to repeat."""
        response_id = response["id"]

        def job(connection: Connection) -> bool:
            state = self._state(response)
            if not connection.execute(_END, {"response_id": response_id, **state}).rowcount:
                body = connection.scalar(select(responses.c.body).where(responses.c.id == response_id))
                if body is None:
                    # Its turn may have kept reasoning after it was deleted.
                    remove(connection, [response_id])
                # The connection may have broken between an earlier commit and its confirmation.
                return bool(body == state["body"])
            start = len(source.inputs)
            items.insert(connection, self._cipher, source.owner, response_id, start, outputs=response["output"])
            events.insert(connection, {response_id: last_events} if last_events else {})
            self._add_to_conversation(connection, source, response)
            return True

        await self._calls.wait_for_writes(response_id)
        return await self._database.write(job)

    async def renew(self, ids: Collection[str]) -> set[str]:
        """Extends the leases of these responses, and returns those that are still to run."""

        def job(connection: Connection) -> set[str]:
            renewal = responses.update().where(responses.c.status == RUNNING)
            for some in in_batches(ids):
                connection.execute(
                    renewal.where(responses.c.id.in_(some)), {"lease_until": time.time() + LEASE_SECONDS}
                )
            return events.lock_running(connection, ids)

        return await self._database.write(job)

    async def get(self, owner: str, response_id: str) -> Json:
        """Returns a response. One whose process has died is marked as failed here."""
        response, is_overdue = await self._database.read(lambda connection: _load(connection, owner, response_id))
        if not is_overdue:
            return response
        # If it was the database that was away, a live process renews the lease now.
        await asyncio.sleep(_GRACE_SECONDS)
        try:
            failed = response | {"status": "failed", "error": DIED}
            return await self._end(owner, failed, responses.c.lease_until < time.time())
        except StoreUnavailable:
            # A store that takes no writes takes no renewals either, so the process may well be alive.
            return response

    async def cancel(self, owner: str, response: Json) -> Json:
        """Returns the response as it then stands. Its process notices at its next write."""
        return await self._end(owner, response | {"status": "cancelled"})

    async def delete(self, owner: str, response_id: str) -> None:
        """Also deletes an expired response that is still kept for a chain."""

        def job(connection: Connection) -> None:
            _require(connection, response_id, responses.c.owner == owner)
            remove(connection, [response_id])

        await self._database.erase(job)

    async def inputs(self, owner: str, response_id: str, request: PageRequest) -> tuple[list[Json], bool]:
        def job(connection: Connection) -> tuple[list[Json], bool]:
            _require(connection, response_id, _visible_to(owner))
            return items.page(connection, response_id, request)

        return await self._database.read(job)

    async def find_items(self, owner: str, ids: Collection[str]) -> dict[str, Json]:
        """Looks items up by id, among everything that the owner has stored."""
        holder = list_items.c.holder_id
        in_response = exists().where(responses.c.id == holder, _visible_to(owner))
        in_conversation = exists().where(conversations.c.id == holder, self._conversations.visible_to(owner))
        return await self._database.read(lambda connection: items.find(connection, ids, in_response | in_conversation))

    async def history(self, owner: str, response_id: str) -> list[Json]:
        """Returns every item of the chain that ends with this response."""
        return await self._database.read(lambda connection: chains.history(connection, owner, response_id))

    async def _end(self, owner: str, ended: Json, *conditions: ColumnElement[bool]) -> Json:
        """Ends a response from outside its process. It keeps the items that a client may have seen as done."""
        response_id = ended["id"]

        def job(connection: Connection) -> Json:
            if connection.execute(_END.where(*conditions), {"response_id": response_id, **self._state(ended)}).rowcount:
                start = connection.scalar(select(func.count()).where(list_items.c.holder_id == response_id)) or 0
                done = events.finished_items(connection, response_id)
                items.insert(connection, self._cipher, owner, response_id, start, outputs=done)
            return _load(connection, owner, response_id)[0]

        return await self._database.write(job)

    def _state(self, response: Json) -> Json:
        now = time.time()
        return {
            "status": response["status"],
            "body": msgspec.json.encode(response | {"output": []}),
            "lease_until": now + LEASE_SECONDS if response["status"] == RUNNING else None,
            "expires_at": now + self._retention,
        }

    def _add_to_conversation(self, connection: Connection, source: ResponseSource, response: Json) -> None:
        if source.conversation_id and response["status"] in ("completed", "incomplete"):
            turn = [*source.inputs, *response["output"]]
            self._conversations.append(connection, source.owner, source.conversation_id, turn)


def remove(connection: Connection, ids: Sequence[str]) -> None:
    """Deletes responses with all that they hold."""
    # The response goes first: that waits for a write that is still adding to it.
    for column in (responses.c.id, event_runs.c.response_id, call_records.c.response_id, captures.c.reply_id):
        connection.execute(column.table.delete().where(column.in_(ids)))
    items.delete(connection, list_items.c.holder_id.in_(ids))


def _visible_to(owner: str) -> ColumnElement[bool]:
    return response_is_visible(owner, time.time())


def _missing(response_id: str) -> NotFound:
    return NotFound(f"Response {response_id[:200]!r} not found.")


def _require(connection: Connection, response_id: str, condition: ColumnElement[bool]) -> None:
    if connection.scalar(select(responses.c.id).where(has_id(responses.c.id, response_id), condition)) is None:
        raise _missing(response_id)


def _load(connection: Connection, owner: str, response_id: str) -> tuple[Json, bool]:
    """Returns the response, and whether its lease has run out."""
    query = select(responses.c.body, responses.c.lease_until).where(has_id(responses.c.id, response_id))
    head = connection.execute(query.where(_visible_to(owner))).first()
    if head is None:
        raise _missing(response_id)
    response = msgspec.json.decode(head.body)
    if response["status"] != RUNNING:
        response["output"] = items.load(
            connection, list_items.c.holder_id == response_id, list_items.c.is_output.is_(True)
        )
    return response, head.lease_until is not None and head.lease_until < time.time()
