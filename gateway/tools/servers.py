"""The configured MCP servers: what each offers, and the sessions in which one response calls them."""

import asyncio
import hashlib
import importlib
import logging
import time
from typing import TYPE_CHECKING, Any

from gateway.config.tables import McpSettings
from gateway.core.tasks import SingleFlight
from gateway.tools.listing import Listing

if TYPE_CHECKING:
    from gateway.tools.session import McpSession

log = logging.getLogger(__name__)

_KEEP_LISTING_SECONDS, _KEEP_FAILURE_SECONDS = 60, 2
_LONGEST_LISTING_SECONDS, _LONGEST_CLOSING_SECONDS = 20, 5
# For each server and worker. With stdio, each session is a process.
_SESSIONS = 64


class McpServer:
    """Opens sessions with one configured MCP server, and remembers the tools that it lists."""

    def __init__(self, name: str, settings: McpSettings) -> None:
        self.name = name
        self.settings = settings
        self._slots = asyncio.Semaphore(_SESSIONS)
        self.sessions: set[McpSession] = set()
        self._lister: SingleFlight[Listing] = SingleFlight()
        self._listing_expires = 0.0
        self._listing: Listing | None = None
        # Now, and not while streams are open.
        importlib.import_module("gateway.tools.session")

    def open(self, *, for_listing: bool = False) -> "McpSession":
        from gateway.tools.session import McpSession

        session = McpSession(
            self.settings, asyncio.Semaphore() if for_listing else self._slots, shows_errors=for_listing
        )
        self.sessions.add(session)
        session.task.add_done_callback(lambda _: self.sessions.discard(session))
        return session

    async def listing(self) -> Listing:
        """It comes from a session that nobody has used, so all keys can share it."""
        if time.monotonic() > self._listing_expires:
            renewed = self._lister.run(self._list)
            # No request waits while a good one is renewed.
            if self._listing is None or self._listing.error:
                return await renewed
        assert self._listing is not None
        return self._listing

    async def _list(self) -> Listing:
        session = self.open(for_listing=True)
        try:
            async with asyncio.timeout(min(self.settings.timeout_seconds, _LONGEST_LISTING_SECONDS)):
                listing = await session.listing()
        except Exception as error:
            cause = _innermost(error)
            log.warning("The MCP server %s did not list its tools: %s %s", self.name, type(cause).__name__, cause)
            listing = Listing([], error=f"The MCP server {self.name!r} did not list its tools; see the gateway's log.")
        finally:
            session.close()
        self._listing_expires = time.monotonic() + (_KEEP_FAILURE_SECONDS if listing.error else _KEEP_LISTING_SECONDS)
        self._listing = listing
        return listing


async def close_all(servers: dict[str, McpServer]) -> None:
    sessions = [session for server in servers.values() for session in server.sessions]
    for session in sessions:
        session.close()
    if sessions:
        await asyncio.wait([session.task for session in sessions], timeout=_LONGEST_CLOSING_SECONDS)


class ToolSessions:
    """Holds one response's sessions. Each opens at its first call, and no other response ever uses it."""

    def __init__(self, servers: dict[str, McpServer], owner: str, thread: str) -> None:
        self._servers = servers
        self._client_id = hashlib.sha256(f"{owner}\0{thread}".encode()).hexdigest()
        self._sessions: dict[str, McpSession] = {}

    async def call(self, server_name: str, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """Returns the result for the model, and whether it tells of a failure."""
        server = self._servers[server_name]
        seconds, most = server.settings.timeout_seconds, server.settings.max_result_chars
        if server_name not in self._sessions:
            self._sessions[server_name] = server.open()
        try:
            async with asyncio.timeout(seconds):
                text, failed = await self._sessions[server_name].call(tool, arguments, self._client_id)
        except Exception as error:
            # The next call gets a new session.
            self._sessions.pop(server_name).close()
            log.warning("A call to the MCP server %s failed: %s", server_name, type(_innermost(error)).__name__)
            if isinstance(error, TimeoutError):
                return f"The tool did not answer within {seconds:g} s.", True
            return "The tool could not be reached, or broke off.", True
        cut = f"\n[The result was cut after {most} of its {len(text)} characters.]" if len(text) > most else ""
        return text[:most].encode(errors="replace").decode() + cut, failed

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
