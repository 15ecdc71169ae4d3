"""Who is calling, and what their key allows."""

from typing import Literal

from msgspec import Struct

CaptureMode = Literal["off", "failed", "all"]


class KeyLimits(Struct, frozen=True):
    """Says how much one key may use. None is no limit."""

    requests_per_minute: int | None
    tokens_per_minute: int | None
    concurrency: int | None


class Caller(Struct, frozen=True):
    """Describes the holder of a key or, on a gateway without keys, anyone."""

    name: str = ""
    # Whose stored data it sees. Without keys, everyone is the same owner.
    owner: str = ""
    # Its part of every cache, here and in the engines. Empty where all callers share one.
    salt: str = ""
    # None allows all.
    models: frozenset[str] | None = None
    mcp_servers: frozenset[str] | None = None
    reads_metrics: bool = True
    limits: KeyLimits | None = None
    team: str = ""
    tokens_per_month: int | None = None
    # In seconds since the epoch.
    expires_at: float | None = None
    capture: CaptureMode = "off"
    # Sees every key's captures.
    is_operator: bool = False
    may_use_completions: bool = True
