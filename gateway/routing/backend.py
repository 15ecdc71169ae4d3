"""One model on one engine, which is what a request is routed to."""

import asyncio
from collections.abc import Sequence
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from gateway.config.tables import EngineSettings
from gateway.core.errors import EngineUnavailable, GatewayError
from gateway.engines.base import Engine
from gateway.engines.traffic import Traffic
from gateway.routing.health import Health
from gateway.routing.server import EngineServer, Rank

# For background work, an engine that does not say counts as having this many. vLLM and SGLang run more by default.
_ASSUMED_SLOTS = 64


class Backend(Struct, frozen=True):
    """A backend keeps no state. Those of one engine's models share its health, its load and its KV cache."""

    server: EngineServer
    rank: Rank
    settings: EngineSettings
    # None for the first model that the engine lists.
    name: str | None
    # The name is the engine's own. The operator's may be another spelling, or rename the engine's only model.
    is_exact: bool = False

    @property
    def url(self) -> str:
        return self.rank.url

    @property
    def health(self) -> Health:
        return self.rank.health

    @property
    def traffic(self) -> Traffic:
        return self.rank.traffic

    @property
    def model(self) -> str | None:
        """The engine's name for the model, if its last list had it."""
        listing = self.server.listing
        if self.is_exact:
            return self.name if self.name in listing.cards else None
        return listing.find(self.name)

    @property
    def last_seen(self) -> Engine | None:
        return None if isinstance(found := self._engine(), str) else found

    @property
    def current(self) -> Engine | None:
        """None unless the engine is known to answer, and to have the model."""
        return self.last_seen if self.server.answers else None

    @property
    def trouble(self) -> str | None:
        """Why an engine that has answered can't serve the model."""
        return found if self.server.listing.cards and isinstance(found := self._engine(), str) else None

    @property
    def is_up(self) -> bool:
        return self.server.is_up(self.rank) and self.last_seen is not None

    @property
    def slots(self) -> int | None:
        return self.settings.slots or (engine.description.slots if (engine := self.last_seen) else None)

    def on_first_rank(self) -> Self:
        """For a backend that was made before its server had told of its ranks."""
        return replace(self, rank=self.server.ranks(self.model)[0])

    def ready_slots(self) -> int:
        """How many replies it can run at once without a wait. One that has a queue can't take another."""
        return (self.slots or _ASSUMED_SLOTS) if self.is_up and not self.traffic.is_queueing() else 0

    async def engine(self) -> Engine:
        if engine := self.current:
            return engine
        await any_answers([self])
        if isinstance(found := self._engine(), str):
            raise EngineUnavailable(found)
        return found

    async def check(self, *, describe_again: bool = False) -> str | None:
        """Returns what keeps the engine from serving the model, if anything."""
        return await self.server.check(describe_again=describe_again) or self.trouble

    def record_failure(self, error: GatewayError, *, counts_as_error: bool) -> None:
        self.server.record_failure(self.rank, error, counts_as_error=counts_as_error)

    def _engine(self) -> Engine | str:
        if model := self.model:
            return self.server.engine(model, self.rank, self.settings.context_length)
        return f"The engine at {self.server.url} does not serve {self.name!r}."


async def any_answers(backends: Sequence[Backend]) -> None:
    """Returns as soon as one passes a check. If none does, raises what is wrong with the first."""
    checks = [asyncio.ensure_future(backend.check()) for backend in backends]
    try:
        for check in asyncio.as_completed(checks):
            if await check is None:
                return
        raise EngineUnavailable(checks[0].result() or "")
    finally:
        for check in checks:
            check.cancel()
