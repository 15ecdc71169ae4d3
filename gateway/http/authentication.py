"""Who may call: keys where there are any, and otherwise no web page from elsewhere."""

import functools
import time
from urllib.parse import urlsplit

from gateway.api.inspector import PAGE_FILES
from gateway.config import Settings, is_loopback
from gateway.core.caller import Caller
from gateway.core.errors import Forbidden, Unauthorized
from gateway.http.keys import Keys

_ALWAYS_OPEN = ("/health", "/ready", "/ping")
# The same for every installation, and a browser has no way to send a key for them.
_PAGES = (*PAGE_FILES, "/docs", "/openapi.json", "/version")
_NOBODY = Caller(owner="\0", models=frozenset(), reads_metrics=False)


class Authenticator:
    """Finds the caller of a request, from its headers."""

    def __init__(self, settings: Settings, keys: Keys) -> None:
        self._keys = keys
        self._anyone = Caller(capture=settings.capture)
        self._user_header = (settings.user_header or "").lower().encode()
        self._any_host = settings.allow_no_key
        self._origins = {origin.encode() for origin in settings.cors_origin}

    def caller(self, path: str, headers: dict[bytes, bytes]) -> Caller:
        """Raises for one who may not call."""
        if path in _ALWAYS_OPEN:
            return _NOBODY
        if self._keys:
            if caller := self._holder(headers) or (_NOBODY if path in _PAGES else None):
                if _has_expired(caller):
                    raise Unauthorized("The API key has expired.")
                return caller
            raise Unauthorized(
                "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY', or as x-api-key."
            )
        host = headers.get(b"host", b"").lower()
        # A page whose own name resolves to this machine passes the Origin check, but not this one.
        if not self._any_host and not _is_local(host):
            raise Forbidden("Without an API key the gateway answers only to a loopback Host. See --api-key.")
        origin = headers.get(b"origin")
        if origin is not None and origin.lower() not in (b"http://" + host, b"https://" + host, *self._origins):
            raise Forbidden("Without an API key the gateway refuses requests from another Origin. See --cors-origin.")
        return self._anyone

    def caller_named(self, owner: str, name: str) -> Caller | None:
        """For work that a key has left behind. Returns None if the key has since been revoked or has expired."""
        if not self._keys:
            return None if owner or name else self._anyone
        caller = self._keys.named(owner, name)
        return None if caller is None or _has_expired(caller) else caller

    def end_user(self, headers: dict[bytes, bytes]) -> str | None:
        """Returns what the header that the operator has named says."""
        return headers.get(self._user_header, b"").decode(errors="replace").strip() if self._user_header else None

    def _holder(self, headers: dict[bytes, bytes]) -> Caller | None:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        bearer = self._keys.holder(key.strip()) if scheme.lower() == b"bearer" else None
        return bearer or self._keys.holder(headers.get(b"x-api-key", b"").strip())


def _has_expired(caller: Caller) -> bool:
    return caller.expires_at is not None and caller.expires_at <= time.time()


@functools.lru_cache(maxsize=16)
def _is_local(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host.decode()).hostname or "")
    except ValueError:
        return False
