"""The store as the rest of the gateway meets it."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from pathlib import Path

import platformdirs

from gateway.config import Settings
from gateway.core.errors import StoreUnavailable
from gateway.store.batches import Batches
from gateway.store.calls import CallStore
from gateway.store.captures import Captures
from gateway.store.conversations import Conversations
from gateway.store.database import Database
from gateway.store.encryption import Cipher, secret_in
from gateway.store.events import Events
from gateway.store.files import Files
from gateway.store.responses import Responses
from gateway.store.retention import purge
from gateway.store.usage import UsageRecord, purge_writers

log = logging.getLogger(__name__)

_DAY = 24 * 3600
_PURGE_SECONDS = 600


class Store:
    """Holds the parts of the store, which share one database and one cipher."""

    def __init__(self, settings: Settings, count_failures: Callable[[str, int], None] = lambda *_: None) -> None:
        """`count_failures` is told the cause and the number of those failures that no client hears of."""
        location = location_of(settings)
        retention = settings.retention_days * _DAY
        conversation_retention = settings.conversation_retention_days and settings.conversation_retention_days * _DAY
        capture_retention = settings.capture_minutes * 60
        shortest = min(retention, conversation_retention or retention, capture_retention)
        self._purge_seconds = max(1, min(_PURGE_SECONDS, shortest / 2))
        self.cipher = Cipher([settings.secret or _secret_beside(Path(location)), *settings.old_secret])
        self.database = Database(location, self.cipher)
        self.calls = CallStore(self.database, self.cipher, retention, count_failures)
        self.conversations = Conversations(self.database, self.cipher, conversation_retention)
        self.responses = Responses(self.database, self.cipher, self.conversations, self.calls, retention)
        self.events = Events(self.database)
        self.files = Files(self.database, retention)
        self.batches = Batches(self.database, self.files, retention)
        self.usage = UsageRecord(self.database, lambda: count_failures("usage_delayed", 1))
        self.captures = Captures(
            self.database, self.cipher, capture_retention, lambda: count_failures("capture_dropped", 1)
        )

    async def flush(self) -> None:
        """Writes what is still in memory. It must come after the last request, and before the database is closed."""
        await asyncio.gather(self.usage.flush(), self.captures.flush())

    async def purge(self) -> None:
        await purge(self.database, self.conversations.expired())
        await self.captures.purge()
        await self.batches.purge()
        await self.files.purge()
        await self.database.write(purge_writers)

    async def maintain(self) -> None:
        """Purges for ever. The first round opens the database, and so migrates it."""
        while True:
            try:
                await self.purge()
            except StoreUnavailable as error:
                log.warning("%s Requests that need no store still work.", error.message)
            await asyncio.sleep(self._purge_seconds)


def location_of(settings: Settings) -> Path | str:
    return settings.store or platformdirs.user_data_path("harmony-gateway") / "store.sqlite"


def secret_file_of(database: Path) -> Path:
    return Path(f"{database}.secret")


def _secret_beside(database: Path) -> str:
    file = secret_file_of(database)
    try:
        if secret := secret_in(file):
            return secret
        problem = "it is empty"
    except OSError as error:
        problem = str(error)
    log.warning("Can't keep a server secret in %s (%s). Encrypted items will not outlast this process.", file, problem)
    return secrets.token_urlsafe(32)
