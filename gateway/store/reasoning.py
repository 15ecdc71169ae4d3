"""The reasoning before each call, kept for a day under the call's id.

The row's name and its key both derive from that id, so the database and the server secret together reveal nothing.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Collection, Mapping
from typing import Any, TypeVar

import msgspec
from sqlalchemy import bindparam, select

from gateway.core.errors import StoreUnavailable
from gateway.store.database import Database
from gateway.store.encryption import Cipher
from gateway.store.tables import sealed_reasoning

log = logging.getLogger(__name__)

T = TypeVar("T")

_KEEP_SECONDS = 24 * 3600
# A request goes on without the store after this long, and so do all others for a while.
_PATIENCE_SECONDS, _PAUSE_SECONDS = 2, 5
_INSERT = sealed_reasoning.insert()
_SELECT = select(sealed_reasoning.c.lookup, sealed_reasoning.c.sealed).where(
    sealed_reasoning.c.lookup.in_(bindparam("lookups", expanding=True)),
    sealed_reasoning.c.expires_at > bindparam("now"),
)
_LOOKUPS_AT_ONCE = 5000


class ReasoningStore:
    """Neither method fails: without it the model only has to think again."""

    def __init__(self, database: Database, cipher: Cipher, retention_seconds: float) -> None:
        self._database = database
        self._cipher = cipher
        self._keep_seconds = min(_KEEP_SECONDS, retention_seconds)
        self._queue: list[tuple[list[dict[str, Any]], asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._paused_until = 0.0

    async def keep(self, owner: str, by_call: Mapping[str, list[str]], response_id: str | None) -> None:
        """Returns once any replica can restore it."""
        if time.monotonic() < self._paused_until:
            return
        rows = [
            {
                "lookup": self._cipher.derive("lookup", owner, call_id)[0],
                "response_id": response_id,
                "sealed": self._cipher.seal(msgspec.json.encode(texts), "call", owner, call_id),
                "expires_at": time.time() + self._keep_seconds,
            }
            for call_id, texts in by_call.items()
        ]
        written = asyncio.get_running_loop().create_future()
        self._queue.append((rows, written))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_queue())
        await written

    async def restore(self, owner: str, call_ids: Collection[str]) -> dict[str, list[str]]:
        if time.monotonic() < self._paused_until:
            return {}
        ids = {lookup: call_id for call_id in call_ids for lookup in self._cipher.derive("lookup", owner, call_id)}
        arguments = {"lookups": list(ids)[-_LOOKUPS_AT_ONCE:], "now": time.time()}
        rows = await self._patiently(
            self._database.read(lambda connection: connection.execute(_SELECT, arguments).all())
        )
        opened = {ids[lookup]: self._cipher.open(sealed, "call", owner, ids[lookup]) for lookup, sealed in rows or ()}
        return {call_id: msgspec.json.decode(texts) for call_id, texts in opened.items() if texts}

    async def _write_queue(self) -> None:
        """Turns that end during one write share the next."""
        while self._queue:
            group, self._queue = self._queue, []
            try:
                await self._insert([row for rows, _ in group for row in rows])
            finally:
                for _, written in group:
                    if not written.done():
                        written.set_result(None)

    async def _insert(self, rows: list[dict[str, Any]]) -> None:
        if time.monotonic() >= self._paused_until:
            await self._patiently(self._database.write(lambda connection: connection.execute(_INSERT, rows).close()))

    async def _patiently(self, job: Awaitable[T]) -> T | None:
        try:
            return await asyncio.wait_for(job, _PATIENCE_SECONDS)
        except (StoreUnavailable, TimeoutError) as error:
            if time.monotonic() >= self._paused_until:
                log.warning("Dropped reasoning is not being restored. %s", str(error) or "The store is too slow.")
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            return None
