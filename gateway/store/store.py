"""The store as the rest of the gateway meets it."""

import asyncio
import logging
import secrets
from pathlib import Path

import platformdirs

from gateway.config import Settings
from gateway.core.errors import StoreUnavailable
from gateway.store.conversations import Conversations
from gateway.store.database import Database
from gateway.store.encryption import Cipher, secret_in
from gateway.store.reasoning import ReasoningStore
from gateway.store.responses import Responses
from gateway.store.retention import purge

log = logging.getLogger(__name__)

_PURGE_SECONDS = 600


class Store:
    def __init__(self, settings: Settings) -> None:
        location = settings.store or platformdirs.user_data_path("harmony-gateway") / "store.sqlite"
        self._retention = settings.retention_days * 24 * 3600
        self.database = Database(location)
        self.cipher = Cipher([settings.secret or _secret_beside(Path(location)), *settings.old_secret])
        self.responses = Responses(self.database, self._retention)
        self.conversations = Conversations(self.database, self._retention)
        self.reasoning = ReasoningStore(self.database, self.cipher, self._retention)

    async def maintain(self) -> None:
        """Its first round opens the database, and so migrates it."""
        while True:
            try:
                await purge(self.database)
            except StoreUnavailable as error:
                log.warning("%s Requests that need no store still work.", error.message)
            await asyncio.sleep(max(1, min(_PURGE_SECONDS, self._retention / 2)))


def _secret_beside(database: Path) -> str:
    file = database.with_name(database.name + ".secret")
    try:
        if secret := secret_in(file):
            return secret
        problem = "it is empty"
    except OSError as error:
        problem = str(error)
    log.warning("Can't keep a server secret in %s (%s). Encrypted items will not outlast this process.", file, problem)
    return secrets.token_urlsafe(32)
