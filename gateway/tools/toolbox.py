"""The configured MCP servers: what each offers, and the sessions in which one response calls them."""

import asyncio
import hashlib
import importlib
import logging
import time
from typing import TYPE_CHECKING, Any

from gateway.config.tables import McpSettings
from gateway.core.conversation import Tool
from gateway.core.errors import InvalidRequest
from gateway.harmony.developer import Developer
from gateway.tools.listing import Listing

if TYPE_CHECKING:
    from gateway.tools.session import McpSession

log = logging.getLogger(__name__)

_KEEP_LISTING_SECONDS, _KEEP_FAILURE_SECONDS = 60, 2
_LONGEST_LISTING_SECONDS, _LONGEST_CLOSING_SECONDS = 20, 5
# For each server and worker. With stdio, each session is a process.
_SESSIONS = 64


class Server:
    def __init__(self, name: str, settings: McpSettings) -> None:
        self.name = name
        self.settings = settings
        self._places = asyncio.Semaphore(_SESSIONS)
        self.links: set[McpSession] = set()
        self._listing: asyncio.Task[Listing] | None = None
        self._listing_expires = 0.0
        self._last_good: Listing | None = None
        # Now, and not while streams are open.
        importlib.import_module("gateway.tools.session")

    def open(self, *, for_listing: bool = False) -> "McpSession":
        from gateway.tools.session import McpSession

        link = McpSession(self.settings, asyncio.Semaphore() if for_listing else self._places, shows_errors=for_listing)
        self.links.add(link)
        link.task.add_done_callback(lambda _: self.links.discard(link))
        return link

    async def listing(self) -> Listing:
        """It comes from a session that nobody has used, so all keys can share it."""
        if self._listing is None or (self._listing.done() and time.monotonic() > self._listing_expires):
            self._listing = asyncio.create_task(self._list())
        # No request waits while it is renewed.
        return self._last_good or await asyncio.shield(self._listing)

    async def _list(self) -> Listing:
        link = self.open(for_listing=True)
        try:
            async with asyncio.timeout(min(self.settings.timeout_seconds, _LONGEST_LISTING_SECONDS)):
                listing = await link.listing()
            await asyncio.to_thread(self._mend_schemas, listing)
        except Exception as error:
            cause = _innermost(error)
            log.warning("The MCP server %s did not list its tools: %s %s", self.name, type(cause).__name__, cause)
            listing = Listing([], error=f"The MCP server {self.name!r} did not list its tools; see the gateway's log.")
        finally:
            link.close()
        self._listing_expires = time.monotonic() + (_KEEP_FAILURE_SECONDS if listing.error else _KEEP_LISTING_SECONDS)
        self._last_good = None if listing.error else listing
        return listing

    def _mend_schemas(self, listing: Listing) -> None:
        """One tool's schema must not cost a caller the whole server."""
        for tool in listing.tools:
            try:
                Developer("", (Tool(tool.name, parameters=tool.parameters),)).text()
            except InvalidRequest as error:
                log.warning("The MCP server %s has a tool that is shown without its schema: %s", self.name, error)
                tool.parameters = b'{"type":"object","additionalProperties":true}'


async def close_all(servers: dict[str, Server]) -> None:
    links = [link for server in servers.values() for link in server.links]
    for link in links:
        link.close()
    if links:
        await asyncio.wait([link.task for link in links], timeout=_LONGEST_CLOSING_SECONDS)


class Sessions:
    """Of one response. Each opens at its first call, and no other response ever uses it."""

    def __init__(self, servers: dict[str, Server], owner: str, thread: str) -> None:
        self._servers = servers
        self._client_id = hashlib.sha256(f"{owner}\0{thread}".encode()).hexdigest()
        self._links: dict[str, McpSession] = {}

    async def call(self, server_name: str, tool: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The result for the model, and whether it tells of a failure."""
        server = self._servers[server_name]
        seconds, most = server.settings.timeout_seconds, server.settings.max_result_chars
        if server_name not in self._links:
            self._links[server_name] = server.open()
        try:
            async with asyncio.timeout(seconds):
                text, failed = await self._links[server_name].call(tool, arguments, self._client_id)
        except Exception as error:
            # The next call gets a new session.
            self._links.pop(server_name).close()
            log.warning("A call to the MCP server %s failed: %s", server_name, type(_innermost(error)).__name__)
            if isinstance(error, TimeoutError):
                return f"The tool did not answer within {seconds:g} s.", True
            return "The tool could not be reached, or broke off.", True
        cut = f"\n[The result was cut after {most} of its {len(text)} characters.]" if len(text) > most else ""
        return text[:most].encode(errors="replace").decode() + cut, failed

    def close(self) -> None:
        while self._links:
            self._links.popitem()[1].close()


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
