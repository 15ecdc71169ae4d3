"""Keeps the prompt and the raw output of some requests, encrypted and for a short time, to trace a complaint."""

import secrets
import time
from collections.abc import Callable

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, func, select

from gateway.core.caller import Caller
from gateway.core.context import RequestContext
from gateway.core.errors import NotFound, StoreUnavailable
from gateway.core.events import Repair, Usage
from gateway.core.stats import RequestStats
from gateway.core.tasks import BackgroundTasks
from gateway.core.token_ids import PackedIds
from gateway.store.database import TIMEOUT_SECONDS, Database
from gateway.store.encryption import Cipher
from gateway.store.sql import has_id
from gateway.store.tables import captures, responses

MOST_WAITING_BYTES = 64 * 2**20
# About what a capture takes in memory beside its own bytes, while it waits.
_OVERHEAD_BYTES = 4096
_PURGED_AT_ONCE = 100


class CapturedTurn(Struct):
    """Holds what the model wrote in one turn."""

    # Its place among the capture's prompts.
    prompt: int
    output: list[int]
    repairs: list[tuple[int, Repair]]
    usage: Usage


class Capture(Struct):
    """Holds what is kept of one request. It has a turn for each choice, each retry and each summary."""

    request_id: str
    reply_id: str | None
    time: float
    key: str
    model: str | None
    status: int
    error: dict[str, str | None] | None
    prompts: list[PackedIds]
    turns: list[CapturedTurn]


class Captures:
    """Writes captures off the request's path. Clients choose request ids, so several captures may share one."""

    def __init__(self, database: Database, cipher: Cipher, seconds: float, count_drop: Callable[[], None]) -> None:
        self._database = database
        self._cipher = cipher
        self._seconds = seconds
        self._count_drop = count_drop
        self._writes = BackgroundTasks()
        self._waiting_bytes = 0

    def add(self, context: RequestContext, _: Usage) -> None:
        """Keeps the request if its caller's setting asks for that."""
        stats, caller = context.stats, context.caller
        if caller.capture == "off" or (caller.capture == "failed" and not stats.error):
            return
        # Of a refused request only the message is worth keeping, and not that of a limit, which may come in floods.
        if not (stats.turns or (stats.is_generation and stats.status not in (429, 499, 503))):
            return
        if self._waiting_bytes > MOST_WAITING_BYTES:
            self._count_drop()
            return
        data = msgspec.msgpack.encode(_capture_of(stats, caller))
        self._waiting_bytes += len(data) + _OVERHEAD_BYTES
        was_stored = stats.status == 200 and any(turn.options.response_id for turn in stats.turns)
        self._writes.start(self._write(caller, stats.id, stats.reply_id, data, was_stored=was_stored))

    async def flush(self) -> None:
        await self._writes.wait(TIMEOUT_SECONDS)

    async def find(self, caller: Caller, wanted_id: str, index: int) -> tuple[Capture, int]:
        """Returns one of the captures with this request's or reply's id, counting from the newest, and their number."""
        conditions = [
            has_id(captures.c.request_id, wanted_id) | has_id(captures.c.reply_id, wanted_id),
            captures.c.expires_at > time.time(),
            *(() if caller.is_operator else (captures.c.owner == caller.owner, captures.c.key == caller.name)),
        ]
        query = select(captures).where(*conditions).order_by(captures.c.expires_at.desc()).offset(index).limit(1)

        def job(connection: Connection) -> tuple[Capture, int]:
            row = connection.execute(query).first()
            if not (data := row and self._cipher.decrypt(row.ciphertext, "capture", row.owner, row.key)):
                raise NotFound(
                    "No capture has this id. It was never made, has expired, was deleted, or is another key's."
                )
            matches = connection.execute(select(func.count()).where(*conditions)).scalar_one()
            return msgspec.msgpack.decode(data, type=Capture), matches

        return await self._database.read(job)

    async def purge(self) -> None:
        some = select(captures.c.id).where(captures.c.expires_at <= time.time()).limit(_PURGED_AT_ONCE)
        delete = captures.delete().where(captures.c.id.in_(some))
        while await self._database.read(lambda connection: connection.scalar(some)):
            await self._database.erase(lambda connection: connection.execute(delete).rowcount)

    async def _write(
        self, caller: Caller, request_id: str, reply_id: str | None, data: bytes, *, was_stored: bool
    ) -> None:
        row = {"id": secrets.token_hex(16), "request_id": request_id, "reply_id": reply_id}
        row |= {"owner": caller.owner, "key": caller.name}

        def job(connection: Connection) -> None:
            # The client may have deleted the response already. The lock makes a deletion that comes now wait.
            response = select(responses.c.id).where(responses.c.id == reply_id).with_for_update(read=True)
            if not was_stored or connection.scalar(response):
                ciphertext = self._cipher.encrypt(data, "capture", caller.owner, caller.name)
                connection.execute(
                    captures.insert(), {**row, "ciphertext": ciphertext, "expires_at": time.time() + self._seconds}
                )

        try:
            await self._database.write(job)
        except StoreUnavailable:
            self._count_drop()
        finally:
            self._waiting_bytes -= len(data) + _OVERHEAD_BYTES


def _capture_of(stats: RequestStats, caller: Caller) -> Capture:
    prompts, error = list(dict.fromkeys(turn.prompt for turn in stats.turns)), stats.error
    return Capture(
        stats.id,
        stats.reply_id,
        time.time(),
        caller.name,
        stats.model,
        stats.status,
        {"code": error.code, "param": error.param, "message": error.message} if error else None,
        prompts,
        [
            CapturedTurn(prompts.index(each.prompt), list(each.log.ids), each.repairs, each.usage)
            for each in stats.turns
        ],
    )
