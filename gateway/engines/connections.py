"""httpx's transport interface over aiohttp's connections. httpx's own transport collapses at 1,000 streams."""

import functools
import ssl
from collections.abc import AsyncIterator

import aiohttp
import httpx

# Engines drop an idle connection after 5 s, so ours must expire sooner.
_IDLE_SECONDS = 2
# Of a reply that is read more slowly than it comes. The rest waits in the system's buffers.
_BUFFER_BYTES = 2**15
_timeouts = functools.cache(aiohttp.ClientTimeout)


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Sends requests to one server, and raises aiohttp's errors, which say more of the cause than httpx's."""

    def __init__(self, headers: dict[str, str], tls: ssl.SSLContext | bool, tls_name: str | None) -> None:
        """Every request gets `headers`. With `tls_name`, the certificate must have that name and not the URL's."""
        self._headers = headers
        self._tls = tls
        self._tls_name = tls_name
        self._session: aiohttp.ClientSession | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        # A session belongs to an event loop, and so can't be made before the workers are forked.
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=self._headers,
            read_bufsize=_BUFFER_BYTES,
        )
        timeout = request.extensions["timeout"]
        reply = await self._session.request(
            request.method,
            str(request.url),
            headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
            data=request.read() or None,
            allow_redirects=False,
            timeout=_timeouts(connect=timeout["connect"], sock_connect=timeout["connect"], sock_read=timeout["read"]),
            ssl=self._tls,
            server_hostname=self._tls_name,
        )
        # Only a refusal's headers are ever read, and copying them takes a fiftieth of a short request's time.
        return httpx.Response(reply.status, headers=None if reply.ok else reply.raw_headers, stream=_Body(reply))

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()


class _Body(httpx.AsyncByteStream):
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self._reply = reply

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._reply.content.iter_any()

    async def aclose(self) -> None:
        """The connection is kept for another request only if the reply was read to its end."""
        self._reply.release()
