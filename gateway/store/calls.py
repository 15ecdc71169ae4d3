"""Keeps what clients do not send back with a call: the reasoning before it, and the result of a hosted one.

A row's name and its key both derive from the call's id, so the database and the server secret together reveal nothing.
"""

import asyncio
import hashlib
import logging
import re
import secrets
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, select

from gateway.core.cache import Cache
from gateway.core.errors import StoreUnavailable, as_gateway_error
from gateway.core.object_ids import CALL_ID_DIGITS
from gateway.core.tasks import BackgroundTasks, TimeSlice
from gateway.store.database import TIMEOUT_SECONDS, Database, retry_during_outage
from gateway.store.drivers import insert_if_absent
from gateway.store.encryption import Cipher
from gateway.store.sql import delete_unreferenced, in_batches
from gateway.store.tables import call_records, list_items

log = logging.getLogger(__name__)

DropCause = Literal["read_failed", "write_late", "write_failed"]
Records = dict[str, list[str]]

_KEEP_SECONDS = 24 * 3600
_NEVER = 1e18
_MEMORY_MEGABYTES = 32
# How long a turn waits for the store, and how long once the store is known to be in trouble.
_WAIT_SECONDS, _SHORT_WAIT_SECONDS = 2.5, 0.25
_WARNING_SECONDS = 10
# While turns end together, a write waits this long for more of them. A commit costs as much as ten records.
_GATHERING_SECONDS = 0.005
_GROUP_RECORDS = 256
# The name of a result or sample is one of these and its call's id. Stored keys derive from it.
_RESULT, _SAMPLE = "result of ", "sample of "
_DATE = "date of "
# A hosted call's item has the digits of the call's id in its own.
_HOSTED_ITEM_ID = re.compile(rf"(?:ws|mcp)_({CALL_ID_DIGITS})")

_SELECT = select(call_records.c.lookup, call_records.c.ciphertext).where(
    call_records.c.lookup.in_(bindparam("lookups", expanding=True)), call_records.c.expires_at > bindparam("now")
)
_ATTACH = (
    call_records.update()
    .where(call_records.c.lookup == bindparam("wanted"), call_records.c.item_id.is_(None))
    .values(item_id=bindparam("item"), response_id=None, expires_at=_NEVER)
)


class _Record(NamedTuple):
    owner: str
    name: str
    data: bytes
    response_id: str | None
    expires_at: float


class _Group:
    """Holds records that are written together."""

    def __init__(self) -> None:
        self.records: list[_Record] = []
        self.is_open = True
        self.written: asyncio.Future[None] = asyncio.get_running_loop().create_future()


class CallStore:
    """Keeps reasoning and hosted calls' results by call id. A store in trouble fails no turn: drops are counted."""

    def __init__(
        self,
        database: Database,
        cipher: Cipher,
        retention_seconds: float,
        count_drops: Callable[[DropCause, int], None],
    ) -> None:
        self._database = database
        self._cipher = cipher
        self._keep_seconds = min(_KEEP_SECONDS, retention_seconds)
        self._count_drops = count_drops
        # What this worker wrote, as JSON with its expiry. A stored response's records are never here, since any
        # replica may delete them.
        self._memory: Cache[tuple[str, str], tuple[bytes, float]] = Cache(_MEMORY_MEGABYTES)
        # Records that come together share one statement. The first group is being written, and the last may still grow.
        self._groups: deque[_Group] = deque()
        self._writer = BackgroundTasks()
        self._was_busy = False
        self._warned_at = float("-inf")

    async def keep_reasoning(self, owner: str, by_call: Mapping[str, Sequence[str]], response_id: str | None) -> None:
        """Keeps the reasoning before each call for a day."""
        await self._keep(owner, by_call, response_id)

    async def reasoning(self, owner: str, call_ids: Collection[str]) -> Records:
        """Returns the reasoning before each of these calls, where there is any."""
        return await self._find(owner, call_ids, is_required=False)

    async def keep_results(self, owner: str, by_call: Mapping[str, Sequence[str]], response_id: str | None) -> None:
        """Keeps each hosted call's result for a day, and beyond that for as long as the call's item is stored."""
        await self._keep(owner, {_RESULT + call_id: fields for call_id, fields in by_call.items()}, response_id)

    async def results(self, owner: str, call_ids: Collection[str], *, is_required: bool = False) -> Records:
        """Returns the kept results of these calls. With `is_required`, a store that does not answer is an error."""
        found = await self._find(owner, [_RESULT + call_id for call_id in call_ids], is_required=is_required)
        return {name.removeprefix(_RESULT): fields for name, fields in found.items()}

    async def keep_sample(self, owner: str, call_id: str, sample: str, response_id: str | None) -> None:
        """Keeps a call as the model wrote it, for as long as its reasoning."""
        await self._keep(owner, {_SAMPLE + call_id: [sample]}, response_id)

    async def samples(self, owner: str, call_ids: Collection[str]) -> dict[str, str]:
        found = await self._find(owner, [_SAMPLE + call_id for call_id in call_ids], is_required=False)
        return {name.removeprefix(_SAMPLE): sample for name, (sample,) in found.items()}

    async def keep_date(self, owner: str, reply_name: str, fields: Sequence[str]) -> None:
        """Keeps the date that a reply's prompt had, for a day."""
        await self._keep(owner, {_DATE + reply_name: fields}, None)

    async def dates(self, owner: str, reply_names: Collection[str]) -> Records:
        return await self._find(owner, [_DATE + name for name in reply_names], is_required=False)

    async def claim(self, call_id: str, expires_at: float) -> bool:
        """Returns True to the first caller only, on any replica. Unlike the rest, it raises if the store is down."""
        # The name must outlast a change of the server secret. The token tells this claim from another's.
        lookup, token = hashlib.sha256(f"claim of {call_id}".encode()).digest(), secrets.token_bytes(16)

        def job(connection: Connection) -> bool:
            insert_if_absent(
                connection, call_records, [{"lookup": lookup, "ciphertext": token, "expires_at": expires_at}]
            )
            held = connection.scalar(select(call_records.c.ciphertext).where(call_records.c.lookup == lookup))
            return bool(held == token)

        return await self._database.write(job)

    async def wait_for_writes(self, response_id: str) -> None:
        """A response is stored only after its calls' records, so that it is whole and its deletion finds them."""
        if writes := [
            group.written for group in self._groups if any(each.response_id == response_id for each in group.records)
        ]:
            _, pending = await asyncio.wait(writes, timeout=TIMEOUT_SECONDS)
            if pending:
                raise StoreUnavailable(f"it is locked or too slow, and took no write for {TIMEOUT_SECONDS} s")

    async def _keep(self, owner: str, records: Mapping[str, Sequence[str]], response_id: str | None) -> None:
        """Returns once any replica can read the records. If the store is too slow, the write goes on behind."""
        if not records:
            return
        if not self._groups:
            self._writer.start(self._write_groups())
        if not (self._groups and self._groups[-1].is_open and len(self._groups[-1].records) < _GROUP_RECORDS):
            self._groups.append(_Group())
        group, expires_at = self._groups[-1], time.time() + self._keep_seconds
        for name, texts in records.items():
            data = msgspec.json.encode(texts)
            group.records.append(_Record(owner, name, data, response_id, expires_at))
            if response_id is None:
                self._memory.put((owner, name), (data, expires_at), len(data))
        # A stored response waits for the write at its end, in `wait_for_writes`.
        is_brief = response_id or self._database.writes_are_failing
        await asyncio.wait([group.written], timeout=_SHORT_WAIT_SECONDS if is_brief else _WAIT_SECONDS)
        if not group.written.done() and response_id is None:
            self._drop("write_late", len(records), "The store is too slow for other workers to restore it in time.")

    async def _write_groups(self) -> None:
        while self._groups:
            group = self._groups[0]
            if self._was_busy and len(self._groups) == 1:
                await asyncio.sleep(_GATHERING_SECONDS)
            group.is_open, self._was_busy = False, len(group.records) > 2
            try:
                await retry_during_outage(partial(self._database.write, partial(self._insert, group.records)))
            except Exception as error:
                self._drop("write_failed", len(group.records), as_gateway_error(error).message)
            self._groups.popleft().written.set_result(None)

    def _insert(self, records: list[_Record], connection: Connection) -> None:
        rows = [
            {
                "lookup": self._cipher.derive("lookup", record.owner, record.name)[0],
                "response_id": record.response_id,
                "ciphertext": self._cipher.encrypt(record.data, "call", record.owner, record.name),
                "expires_at": record.expires_at,
            }
            for record in records
        ]
        insert_if_absent(connection, call_records, rows)

    async def _find(self, owner: str, names: Collection[str], *, is_required: bool) -> Records:
        found: Records = {}
        now, time_slice = time.time(), TimeSlice()
        for name in names:
            if (remembered := self._memory.get((owner, name))) and remembered[1] > now:
                found[name] = msgspec.json.decode(remembered[0])
            await time_slice.pause_if_due()
        if missing := [name for name in names if name not in found]:
            wait = _SHORT_WAIT_SECONDS if self._database.reads_are_slow else _WAIT_SECONDS
            try:
                found |= await self._database.read(
                    lambda connection: self._read(connection, owner, missing), None if is_required else wait
                )
            except StoreUnavailable as error:
                if is_required:
                    raise
                self._drop("read_failed", len(missing), error.message)
        return found

    def _read(self, connection: Connection, owner: str, names: list[str]) -> Records:
        by_lookup = {lookup: name for name in names for lookup in self._cipher.derive("lookup", owner, name)}
        found: Records = {}
        for some in in_batches(by_lookup):
            for lookup, ciphertext in connection.execute(_SELECT, {"lookups": some, "now": time.time()}):
                if data := self._cipher.decrypt(ciphertext, "call", owner, by_lookup[lookup]):
                    found[by_lookup[lookup]] = msgspec.json.decode(data)
        return found

    def _drop(self, cause: DropCause, calls: int, reason: str) -> None:
        self._count_drops(cause, calls)
        if time.monotonic() - self._warned_at > _WARNING_SECONDS:
            self._warned_at = time.monotonic()
            log.warning("Some calls' reasoning or results may not be restored. %s", reason)


def attach_results(connection: Connection, cipher: Cipher, owner: str, item_ids: Iterable[str]) -> None:
    """Makes the results of the hosted calls among these items last until `release_results`."""
    rows = [
        {"wanted": lookup, "item": hosted[0]}
        for hosted in filter(None, map(_HOSTED_ITEM_ID.fullmatch, item_ids))
        for lookup in cipher.derive("lookup", owner, f"{_RESULT}call_{hosted[1]}")
    ]
    if rows:
        connection.execute(_ATTACH, rows)


def release_results(connection: Connection, item_ids: Iterable[str]) -> None:
    """Deletes the results of these deleted items, unless a copy of the item is still stored."""
    hosted = set(filter(_HOSTED_ITEM_ID.fullmatch, item_ids))
    delete_unreferenced(connection, call_records.c.item_id, hosted, by=list_items.c.id)
