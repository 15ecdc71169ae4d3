"""HTTP to an engine, and what its failures mean."""

import re
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, cast

import aiohttp
import httpx
import msgspec
from httpx_aiohttp import AiohttpTransport
from httpx_aiohttp.transport import AiohttpResponseStream

from gateway.core.errors import (
    ContextOverflow,
    EngineBusy,
    EngineFailure,
    EngineHungUp,
    EngineLost,
    EngineRefusal,
    EngineUnavailable,
    GatewayError,
    InvalidText,
)

# What aiohttp buffers anyway. The transport's own 16 KiB would cut a long prompt's echo into twenty reads.
FULL_READ = 2**16

# Engines drop an idle connection after 5 s, so ours must expire sooner.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=2)
# No read timeout for generation: a long prompt or a queue may hold the first token back for minutes.
_GENERATING = {"timeout": {"connect": 5.0}}
_ASKING = {"timeout": {"connect": 3.0, "read": 10.0}}
# aiohttp puts this into its messages even for plain HTTP.
_SSL_CONTEXT = re.compile(r" ssl:<[^>]*>")
_OVERFLOW = re.compile("maximum context length|exceeds the available context size|maximum allowed length")


class Connection:
    def __init__(self, url: str, key: str | None = None, ca_file: Path | None = None) -> None:
        self.url = url
        self._headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        # The transport is used without httpx's client, whose cookies, redirects and hooks only cost time here.
        # Loading the system's certificates takes 30 ms for each engine.
        verify = (
            ssl.create_default_context(cafile=ca_file)
            if url.lower().startswith("https")
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
        self._transport = AiohttpTransport(verify=verify, limits=_LIMITS)
        self._urls: dict[str, httpx.URL] = {}

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def post(self, path: str, body: bytes, *, reuse: bool) -> httpx.Response:
        """The caller closes the response."""
        headers = self._headers if reuse else {**self._headers, "connection": "close"}
        response = await self._send("POST", path, body, headers, _GENERATING)
        if response.status_code != 200:
            raise error_from(await self.read(response), response.status_code)
        return response

    async def ask(self, path: str, body: dict[str, Any] | None = None, fails_from: int = 502) -> dict[str, Any] | None:
        """A JSON object from a route that describes the engine, or None if it has no such route."""
        content = msgspec.json.encode(body) if body else None
        response = await self._send("POST" if body else "GET", path, content, self._headers, _ASKING)
        raw = await self.read(response)
        if response.status_code in (401, 403) or response.status_code >= fails_from:
            raise EngineUnavailable(error_from(raw, response.status_code).message)
        return (_as_object(raw) or {}) if response.status_code == 200 else None

    async def check_health(self, path: str) -> bool:
        """Raises if the engine is unwell. False if it has no such route."""
        return await self.ask(path, fails_from=500) is not None

    @staticmethod
    def chunks(response: httpx.Response) -> AsyncIterator[bytes]:
        stream = cast(AiohttpResponseStream, response.stream)
        stream.CHUNK_SIZE = FULL_READ
        return aiter(stream)

    async def read(self, response: httpx.Response) -> bytes:
        try:
            return b"".join([chunk async for chunk in self.chunks(response)])
        except httpx.TransportError as error:
            raise broken(error) from error
        finally:
            await response.aclose()

    async def _send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], extensions: dict[str, Any]
    ) -> httpx.Response:
        if path not in self._urls:
            self._urls[path] = httpx.URL(self.url + path)
        request = httpx.Request(method, self._urls[path], headers=headers, content=body, extensions=extensions)
        try:
            return await self._transport.handle_async_request(request)
        except (httpx.TransportError, aiohttp.ClientError) as error:
            cause = _SSL_CONTEXT.sub("", str(error)) or type(error).__name__
            never_sent = isinstance(error.__cause__, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            failure = EngineUnavailable if never_sent else EngineHungUp
            raise failure(f"The engine at {self.url} does not answer ({cause}).") from error


def broken(error: Exception) -> GatewayError:
    return EngineLost(f"The connection to the engine broke ({str(error) or type(error).__name__}).")


def error_from(raw: bytes, status: int | None = None) -> GatewayError:
    """From an error reply or, with no `status`, an error frame. Between them the engines use four shapes."""
    body = _as_object(raw) or {"message": raw.decode(errors="replace")}
    details = body.get("error", body)
    if not isinstance(details, dict):
        details = {"message": details}
    return engine_error(str(details.get("message") or details), status or details.get("code"))


def engine_error(message: str, status: object) -> GatewayError:
    message = message[:1000]
    if status in (401, 403):
        return EngineUnavailable("The engine refused the gateway's key; set the right one with --backend-key.")
    if _OVERFLOW.search(message):
        return ContextOverflow(message)
    if message.startswith("Failed to parse input"):
        # The rest of the message quotes the output.
        return InvalidText("The engine gave up because the model keeps writing invalid UTF-8.")
    if status in (400, 413, 422):
        return EngineRefusal(f"The engine refused the request: {message}")
    if status in (404, 429, 502, 503, 504):
        refusal = EngineBusy if status in (429, 503) else EngineUnavailable
        return refusal(f"The engine is not ready (status {status}): {message}")
    return EngineFailure(f"The engine failed: {message}")


def _as_object(raw: bytes) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(raw, type=dict[str, Any])
    except ValueError:
        return None
