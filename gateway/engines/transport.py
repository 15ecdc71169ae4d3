"""HTTP to an engine. Its callers see bytes and the gateway's own errors, and nothing of the libraries that speak it."""

import asyncio
import email.utils
import os
import re
import ssl
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Self, cast

import aiohttp
import httpx
import msgspec

from gateway.core.errors import EngineHungUp, EngineLost, EngineUnavailable, GatewayError
from gateway.engines.connections import AiohttpTransport
from gateway.engines.errors import as_object, error_from
from gateway.engines.timeouts import Timeouts

_NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)


class Transport:
    """Holds the connections to one engine. They are opened when first needed, so a process may fork until then."""

    def __init__(
        self, url: str, timeouts: Timeouts, key: str | None = None, ca_file: Path | None = None, address: str = ""
    ) -> None:
        """With an `address` it connects there, and still names the URL's host in `Host` and in TLS."""
        self.url = url
        self.name = f"{url} ({address})" if address else url
        self._address = address
        self._timeouts = timeouts
        self._urls: dict[str, httpx.URL] = {}
        self._is_closed = False
        # A proxy that compresses a stream also holds it back.
        headers = {"content-type": "application/json", "accept-encoding": "identity"}
        headers |= {"authorization": f"Bearer {key}"} if key else {}
        headers |= {"host": httpx.URL(url).netloc.decode()} if address else {}
        # Loading the system's certificates takes 30 ms for each engine.
        tls = url.lower().startswith("https") and ssl.create_default_context(cafile=ca_file)
        tls_name = httpx.URL(url).raw_host.decode() if tls and address else None
        # It is used without httpx's client, whose cookies, redirects and hooks only cost time here.
        self._http = AiohttpTransport(headers, tls or True, tls_name)

    async def aclose(self) -> None:
        self._is_closed = True
        await self._http.aclose()

    def post(self, path: str, body: dict[str, Any], headers: dict[str, str]) -> "Exchange":
        """The reply may take any time."""
        return self._exchange(path, body, headers, None)

    async def ask(self, path: str, body: dict[str, Any] | None = None, fails_from: int = 502) -> dict[str, Any] | None:
        """Returns the JSON object of a route that describes the engine, or None if it has no such route."""
        async with self._exchange(path, body, {}, self._timeouts.answer) as reply:
            raw = await reply.read()
        if reply.status in (401, 403) or reply.status >= fails_from:
            raise EngineUnavailable(error_from(raw, reply.status).message)
        return (as_object(raw) or {}) if reply.status == 200 else None

    async def ask_optional(self, path: str, body: dict[str, Any] | None = None) -> dict[str, Any] | None:
        """Like `ask`, for a route that may be slow or closed. It is empty if refused, and None if no answer came."""
        try:
            async with self._exchange(path, body, {}, self._timeouts.optional_answer) as reply:
                raw = await reply.read()
        except GatewayError:
            return None
        return (as_object(raw) or {}) if reply.status == 200 else {}

    async def ask_for_error(self, path: str, body: dict[str, Any], headers: dict[str, str]) -> GatewayError | None:
        """Sends a request that is meant to be refused, and returns the refusal. It is None if no answer came."""
        try:
            async with self._exchange(path, body, headers, self._timeouts.optional_answer) as reply:
                return await reply.error()
        except GatewayError:
            return None

    def _exchange(
        self, path: str, body: dict[str, Any] | None, headers: dict[str, str], read_timeout: float | None
    ) -> "Exchange":
        if self._is_closed:
            # The library would open new connections, which nobody would close.
            raise EngineUnavailable(f"The engine at {self.url} is no longer in use.")
        if path not in self._urls:
            url = httpx.URL(self.url + path)
            self._urls[path] = url.copy_with(host=self._address) if self._address else url
        request = httpx.Request(
            "POST" if body else "GET",
            self._urls[path],
            headers=headers,
            stream=httpx.ByteStream(msgspec.json.encode(body) if body else b""),
            extensions={"timeout": {"connect": self._timeouts.connect, "read": read_timeout}},
        )
        return Exchange(self._http, request, self.url)


class Exchange:
    """Is one request and its reply. Entering sends it. Leaving early closes the connection, which stops the engine."""

    def __init__(self, http: httpx.AsyncBaseTransport, request: httpx.Request, url: str) -> None:
        self._http, self._request, self._url = http, request, url
        self._deadline: asyncio.Timeout | None = None
        self._abort_reason: GatewayError | None = None
        # Zero until the reply's head has come.
        self.status = 0

    async def __aenter__(self) -> Self:
        try:
            async with asyncio.timeout(None) as self._deadline:
                response = await self._http.handle_async_request(self._request)
        except _NETWORK_ERRORS as error:
            raise self._abort_reason or _no_answer(self._url, error) from error
        finally:
            self._deadline = None
            # It holds the prompt, and the reply may take minutes.
            del self._request
        self.status, self._headers = response.status_code, response.headers
        self._body = cast(httpx.AsyncByteStream, response.stream)
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        await self._body.aclose()
        if isinstance(error, _NETWORK_ERRORS):
            raise self._abort_reason or EngineLost("The connection to the engine broke during its reply.") from error

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._body)

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self])

    async def error(self) -> GatewayError:
        """Reads a reply whose status is not 200."""
        error = error_from(await self.read(), self.status)
        error.retry_after = _seconds_until(self._headers.get("retry-after", "")) or error.retry_after
        return error

    async def abort(self, reason: GatewayError) -> None:
        """Makes the task that waits for this reply raise `reason`."""
        self._abort_reason = reason
        if self.status:
            await self._body.aclose()
        elif self._deadline:
            self._deadline.reschedule(0)


def _no_answer(url: str, error: BaseException) -> GatewayError:
    """Clients read this message, and the library's own would show them Python's names for things."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            cause = f"its certificate is not trusted: {getattr(error.certificate_error, 'verify_message', '')}"
        case aiohttp.ClientSSLError():
            cause = "the TLS handshake failed"
        case aiohttp.ClientConnectorDNSError():
            cause = "its name can't be resolved"
        case aiohttp.ClientConnectorError():
            cause = os.strerror(error.errno).lower() if error.errno else "no connection can be made"
        case TimeoutError():
            cause = "timed out"
        case aiohttp.ClientResponseError():
            cause = "its reply is not HTTP"
        case _:
            cause = "it closed the connection"
    was_never_sent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
    return (EngineUnavailable if was_never_sent else EngineHungUp)(f"The engine at {url} does not answer ({cause}).")


def _seconds_until(retry_after: str) -> float | None:
    """The header holds either seconds or a date."""
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", retry_after):
        return float(retry_after)
    try:
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
