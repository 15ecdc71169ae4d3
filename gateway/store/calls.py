"""Keeps what clients do not send back with a call: the reasoning before it, and the result of a hosted one.

A row's name and its key both derive from the call's id, so the database and the server secret together reveal nothing.
"""

import asyncio
import hashlib
import logging
import re
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal

import msgspec
from sqlalchemy import Connection, bindparam, select

from gateway.core.cache import Cache
from gateway.core.errors import StoreUnavailable
from gateway.core.tasks import TimeSlice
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
# The name of a result or sample is one of these and its call's id. Stored keys derive from it.
_RESULT, _SAMPLE = "result of ", "sample of "
# A hosted call's item has the digits of the call's id in its own.
_HOSTED_ITEM_ID = re.compile(r"(?:ws|mcp)_([0-9a-f]{32})")

_SELECT = select(call_records.c.lookup, call_records.c.ciphertext).where(
    call_records.c.lookup.in_(bindparam("lookups", expanding=True)), call_records.c.expires_at > bindparam("now")
)
_ATTACH = (
    call_records.update()
    .where(call_records.c.lookup == bindparam("wanted"), call_records.c.item_id.is_(None))
    .values(item_id=bindparam("item"), response_id=None, expires_at=_NEVER)
)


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
        # The writes that are under way, each with its response's id.
        self._writes: dict[asyncio.Task[None], str | None] = {}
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
        if writes := [write for write, held_by in self._writes.items() if held_by == response_id]:
            _, pending = await asyncio.wait(writes, timeout=TIMEOUT_SECONDS)
            if pending:
                raise StoreUnavailable(f"it is locked or too slow, and took no write for {TIMEOUT_SECONDS} s")

    async def _keep(self, owner: str, records: Mapping[str, Sequence[str]], response_id: str | None) -> None:
        """Returns once any replica can read the records. If the store is too slow, the write goes on behind."""
        if not records:
            return
        encoded = {name: msgspec.json.encode(texts) for name, texts in records.items()}
        expires_at = time.time() + self._keep_seconds
        if response_id is None:
            for name, data in encoded.items():
                self._memory.put((owner, name), (data, expires_at), len(data))
        write = asyncio.create_task(self._write(owner, encoded, response_id, expires_at))
        self._writes[write] = response_id
        write.add_done_callback(self._writes.pop)
        # A stored response waits for the write at its end, in `wait_for_writes`.
        is_brief = response_id or self._database.writes_are_failing
        await asyncio.wait([write], timeout=_SHORT_WAIT_SECONDS if is_brief else _WAIT_SECONDS)
        if not write.done() and response_id is None:
            self._drop("write_late", len(encoded), "The store is too slow for other workers to restore it in time.")

    async def _write(self, owner: str, encoded: dict[str, bytes], response_id: str | None, expires_at: float) -> None:
        def job(connection: Connection) -> None:
            rows = [
                {
                    "lookup": self._cipher.derive("lookup", owner, name)[0],
                    "response_id": response_id,
                    "ciphertext": self._cipher.encrypt(data, "call", owner, name),
                    "expires_at": expires_at,
                }
                for name, data in encoded.items()
            ]
            insert_if_absent(connection, call_records, rows)

        try:
            await retry_during_outage(lambda: self._database.write(job))
        except StoreUnavailable as error:
            self._drop("write_failed", len(encoded), error.message)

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
