"""One session with an MCP server. The SDK is slow to import, so this is loaded only where a server is set up."""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import AsyncIterator
from typing import Any

import anyio
import httpx2
import msgspec
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from gateway.config.tables import McpSettings
from gateway.core import bounds
from gateway.tools.listing import ListedTool, Listing

# Its messages quote what was sent and received.
logging.getLogger("mcp").setLevel(logging.CRITICAL)

_CLOSING_SECONDS = 3
# Left to itself, each session's client would read the trusted certificates again, on the event loop.
_TLS = httpx2.create_ssl_context(trust_env=False)


class McpSession:
    """The SDK must open and close a session in one task, so the session has a task of its own."""

    def __init__(self, settings: McpSettings, slots: asyncio.Semaphore, *, shows_errors: bool = False) -> None:
        self._settings = settings
        self._shows_errors = shows_errors
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        # Cancelling the task itself would also cancel the SDK's killing of a stdio server.
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._hold_open(slots))

    def close(self) -> None:
        self._closing.set()
        is_open = self._client.done() and not self._client.cancelled()
        # An orderly end tells the server to free the session. One that never opened, or hangs, is cut.
        asyncio.get_running_loop().call_later(_CLOSING_SECONDS if is_open else 0, self._scope.cancel)

    async def listing(self) -> Listing:
        client, cursor = await self._client, None
        tools: list[ListedTool] = []
        while len(tools) <= bounds.TOOLS:
            page = await client.list_tools(cursor=cursor)
            tools += [_listed(tool) for tool in page.tools]
            if not (cursor := page.next_cursor):
                break
        return Listing(tools, client.instructions or "")

    async def call(self, name: str, arguments: dict[str, Any], client_id: str) -> tuple[str, bool]:
        """Returns the result, and whether it tells of a failure."""
        client = await self._client
        # The browser of openai/gpt-oss keeps its pages by this id, and without one shares them among all callers.
        meta: Any = {"client_id": client_id}
        try:
            result = await client.call_tool(name, arguments, meta=meta)
        except MCPError as error:
            if error.code == types.CONNECTION_CLOSED:
                raise
            return error.message, True
        texts = [_text_of(block) for block in result.content]
        if not texts and result.structured_content is not None:
            texts = [msgspec.json.encode(result.structured_content).decode()]
        return "\n".join(texts), result.is_error

    async def _hold_open(self, slots: asyncio.Semaphore) -> None:
        try:
            with self._scope:
                async with slots, Client(self._transport(), validate_tool_results=False, cache=None) as client:
                    if not self._client.done():
                        self._client.set_result(client)
                    await self._closing.wait()
        except Exception as error:
            if not self._client.done():
                self._client.set_exception(error)

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        settings = self._settings
        if settings.url:
            # The caller keeps the time.
            http = httpx2.AsyncClient(headers=settings.headers, timeout=None, verify=_TLS, trust_env=False)
            async with http, streamable_http_client(settings.url, http_client=http) as streams:
                yield streams
            return
        program = StdioServerParameters(command=settings.command[0], args=settings.command[1:], env=settings.env)
        # What a server writes while it runs a call may quote the call.
        with open(os.devnull, "w") as nowhere:
            async with stdio_client(program, sys.stderr if self._shows_errors else nowhere) as streams:
                yield streams


def _listed(tool: types.Tool) -> ListedTool:
    annotations = tool.annotations.model_dump(by_alias=True, exclude_none=True) if tool.annotations else None
    return ListedTool(
        tool.name, tool.description or "", tool.input_schema, annotations, msgspec.json.encode(tool.input_schema)
    )


def _text_of(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"{block.name}: {block.uri}"
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[The tool returned {block.type} data, which could not be read: this model takes text only.]"
