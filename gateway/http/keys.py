"""API keys, and who holds each."""

import functools
import hashlib

from gateway.config import Settings
from gateway.config.tables import KeySettings, digest_of
from gateway.core.caller import Caller, KeyLimits
from gateway.store.encryption import Cipher


@functools.cache
def owner_of_unnamed(key: str) -> str:
    """This is stored, so it is slow to guess a key from, and does not depend on the server secret."""
    return hashlib.scrypt(key.encode(), salt=b"harmony-gateway owner", n=2**12, r=8, p=1, dklen=16).hex()


class Keys:
    """Knows the caller for each key, by the key's hash."""

    def __init__(self, settings: Settings, cipher: Cipher) -> None:
        owners = {name: f"name:{name}" if key.owner is None else key.owner for name, key in settings.keys.items()}
        unnamed = {key: owner_of_unnamed(key) for key in settings.api_key}
        tenants = {*unnamed.values(), *(owners[name] for name, key in settings.keys.items() if key.models != [])}
        self.keeps_tenants_apart = len(tenants) > 1 and not settings.trust_keys

        def salt(owner: str) -> str:
            return cipher.derive("cache salt", owner)[0].hex() if self.keeps_tenants_apart else ""

        # Looking a digest up takes no longer for a nearly right key. The metrics show named keys and their usage.
        self._callers = {
            digest_of(key.encode()): Caller(
                "", owner, salt(owner), reads_metrics=not settings.keys, capture=settings.capture
            )
            for key, owner in unnamed.items()
        }
        for name, key in settings.keys.items():
            caller = Caller(
                name,
                owners[name],
                salt(owners[name]),
                models=_allowed(key.models),
                mcp_servers=_allowed(key.mcp),
                reads_metrics=key.metrics or key.operator,
                limits=_limits(key),
                team=key.team or "",
                tokens_per_month=key.tokens_per_month,
                expires_at=key.expires.timestamp() if key.expires else None,
                capture=key.capture or settings.capture,
                is_operator=key.operator,
                may_use_completions=not key.deny_completions,
            )
            self._callers |= dict.fromkeys(key.digests, caller)
        self._by_name = {(caller.owner, caller.name): caller for caller in self._callers.values()}

    def __bool__(self) -> bool:
        return bool(self._callers)

    def named(self, owner: str, name: str) -> Caller | None:
        return self._by_name.get((owner, name))

    def holder(self, key: bytes) -> Caller | None:
        return self._callers.get(digest_of(key))


def _allowed(names: list[str] | None) -> frozenset[str] | None:
    return None if names is None else frozenset(names)


def _limits(key: KeySettings) -> KeyLimits | None:
    limits = (key.requests_per_minute, key.tokens_per_minute, key.concurrency)
    return KeyLimits(*limits) if any(limits) else None
