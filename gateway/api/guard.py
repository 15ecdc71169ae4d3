"""Who may call: keys where there are any, and otherwise no web page from elsewhere."""

import functools
import hashlib
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.api.errors import error_response
from gateway.errors import Forbidden, GatewayError, Unauthorized
from gateway.settings import Settings, is_loopback

_ALWAYS_OPEN = ("/health", "/ready")
# The same for every installation, and a browser has no way to send a key for them.
_DOCS = ("/docs", "/openapi.json")


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        # Comparing digests takes no longer for a nearly right key.
        self._owners = {_digest(key.encode()): _owner(key) for key in settings.api_key}
        self._any_host = settings.allow_no_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] != "lifespan" else None
        await (error_response(refusal) if refusal else self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> GatewayError | None:
        if scope["path"] in _ALWAYS_OPEN:
            return None
        headers = dict(scope["headers"])
        scope["owner"] = ""
        if self._owners:
            scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
            scope["owner"] = self._owners.get(_digest(key.strip())) if scheme.lower() == b"bearer" else None
            if scope["owner"] or scope["path"] in _DOCS:
                return None
            return Unauthorized("The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.")
        host = headers.get(b"host", b"").lower()
        # A page whose own name resolves to this machine passes the Origin check, but not this one.
        if not self._any_host and not _is_local(host):
            return Forbidden("Without an API key the gateway answers only to a loopback Host. See --api-key.")
        origin = headers.get(b"origin")
        if origin is not None and origin.lower() not in (b"http://" + host, b"https://" + host):
            return Forbidden("Without an API key the gateway refuses requests from another Origin. See --api-key.")
        return None


def owner_of(connection: HTTPConnection) -> str:
    """Whose data a request may see. Without keys, everyone is the same owner."""
    owner: str = connection.scope["owner"]
    return owner


def _owner(key: str) -> str:
    """This is stored, so it is slow to guess a key from, and does not depend on the server secret."""
    return hashlib.scrypt(key.encode(), salt=b"harmony-gateway owner", n=2**12, r=8, p=1, dklen=16).hex()


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


@functools.lru_cache(maxsize=16)
def _is_local(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host.decode()).hostname or "")
    except ValueError:
        return False
