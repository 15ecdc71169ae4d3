"""Serves the app with uvicorn. No other module of the gateway's server knows uvicorn."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Awaitable

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from websockets import InvalidState

from gateway.core import bounds
from gateway.http.replies import end_open_streams
from gateway.server.listener import BACKLOG

# After the drain, for open replies to be told that it is over.
_SHUTDOWN_EVENT_SECONDS = 1
# uvloop accepts one connection for each descriptor and turn of the loop, and a busy loop turns a few times a second.
_LISTENER_COPIES = 32


class HttpServer:
    """Runs uvicorn, and offers the steps of a drain one by one."""

    def __init__(self, app: ASGIApp, tls: ssl.SSLContext | None) -> None:
        self.open_requests = 0
        # Once this is off, each reply tells its client to make a new connection for the next request.
        self.keeps_connections = True
        self._app = app
        config = uvicorn.Config(
            self._serve_request,
            interface="asgi3",
            http="httptools",
            ws="websockets-sansio",
            ws_max_size=bounds.BODY_BYTES,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            ssl_context_factory=(lambda *_: tls) if tls else None,
            # Longer than clients and proxies keep a connection, so that they never reuse a closed one.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_SHUTDOWN_EVENT_SECONDS,
        )
        self._server = uvicorn.Server(config)

    async def start(self, listener: socket.socket) -> None:
        """uvicorn puts in its own handlers for SIGINT and SIGTERM here."""
        copies = [listener.dup() for _ in range(_LISTENER_COPIES)]
        serving = self._serving = asyncio.create_task(self._server.serve(copies))
        while not self._server.started:
            await asyncio.sleep(0)
            if serving.done():
                serving.result()

    def stop_accepting(self) -> None:
        for each in self._server.servers:
            each.close()

    async def stop(self) -> None:
        """Ends the requests that are still open with an error, and closes all connections."""
        end_open_streams()
        self._server.should_exit = True
        try:
            await self._serving
        except InvalidState:
            # uvicorn trips over a WebSocket that its client is closing at that moment.
            await asyncio.sleep(0.1)
            with contextlib.suppress(InvalidState):
                await self._server.shutdown()

    async def _serve_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        def send_marked(message: Message) -> Awaitable[None]:
            if not self.keeps_connections and message["type"] == "http.response.start":
                others = [header for header in message.get("headers", ()) if header[0] != b"connection"]
                message["headers"] = [*others, (b"connection", b"close")]
            return send(message)

        # A WebSocket is work only while it has a response, which admission counts.
        count = scope["type"] == "http"
        self.open_requests += count
        try:
            await self._app(scope, receive, send if self.keeps_connections else send_marked)
        finally:
            self.open_requests -= count
