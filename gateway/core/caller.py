"""Who is calling."""

from msgspec import Struct

from gateway.core.quota import Quota


class Caller(Struct, frozen=True):
    name: str = ""
    # Whose stored data it sees. Without keys, everyone is the same owner.
    owner: str = ""
    # Its part of every cache, here and in the engines. Empty where all callers share one.
    salt: str = ""
    # None allows all.
    models: frozenset[str] | None = None
    mcp_servers: frozenset[str] | None = None
    reads_metrics: bool = True
    quota: Quota | None = None
