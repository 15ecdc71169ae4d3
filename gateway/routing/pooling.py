"""Works out the models on offer, and each one's engines, from the settings and from what the engines list."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gateway.config.tables import EngineSettings, ModelSettings
from gateway.engines.detection import spellings
from gateway.routing.backend import Backend
from gateway.routing.pool import Pool, pool_named
from gateway.routing.server import EngineServer


class Source(Struct, frozen=True):
    """Stands for one place where the settings name a server."""

    server: EngineServer
    settings: EngineSettings
    # The operator's name for its model. With none, it is served under the names that it lists.
    name: str | None

    def backends(self, adapters: set[str]) -> list[Backend]:
        """Returns one for each rank. The name of one of the `adapters` never renames a base model."""
        server, name = self.server, self.name
        model = server.listing.find(name)
        is_exact = name in adapters and not (model and name in spellings(model))
        return [Backend(server, rank, self.settings, name, is_exact) for rank in server.ranks(model)]


def pools_of(backends: Sequence[Backend], tables: dict[str, ModelSettings], template: Pool) -> list[Pool]:
    """The first is the default model: those that the settings name come first, and secondary ones last."""
    members: dict[str, dict[str, Backend]] = {}
    for backend in backends:
        if backend.name:
            members.setdefault(backend.name, {})[backend.url] = backend
    named = set(members)
    first = [(backend.model, backend) for backend in backends if backend.model and not backend.name]
    primary = {*named, *(name for name, _ in first)}
    secondary = [(name, backend) for backend in backends for name in _secondary_models(backend)]
    for name, backend in first + secondary:
        if name not in named and (member := replace(backend, name=name, is_exact=True)).last_seen:
            members.setdefault(name, {}).setdefault(member.url, member)
    pools = {
        name: replace(template, name=name, backends=list(by_url.values()), is_secondary=name not in primary)
        for name, by_url in members.items()
    }
    for name, table in tables.items():
        if pool := pool_named(list(pools.values()), name):
            pools[pool.name] = _with_table(pool, table)
    # The operator's alias outranks an engine's name.
    aliases = {alias for pool in pools.values() for alias in pool.aliases}
    return [pool for pool in pools.values() if pool.name not in aliases]


def _secondary_models(backend: Backend) -> Iterator[str]:
    """An operator's name for a model takes the place of all the engine's names for it, but not of its adapters."""
    listing = backend.server.listing
    if backend.model and not listing.cards[backend.model].parent:
        for name in listing.relatives(backend.model):
            if listing.cards[name].parent or not backend.name:
                yield name


def _with_table(pool: Pool, table: ModelSettings) -> Pool:
    aliases = [*pool.aliases, *(alias for alias in table.aliases if "*" not in alias and alias != pool.name)]
    wildcards = [*pool.wildcards, *(alias for alias in table.aliases if "*" in alias)]
    return replace(pool, aliases=aliases, wildcards=wildcards, effort=table.reasoning_effort or pool.effort)
