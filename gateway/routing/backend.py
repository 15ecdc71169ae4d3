"""The engine behind a URL: finds out what it is, and notices when it comes, goes, changes or stalls."""

import asyncio
import logging
from collections.abc import Awaitable, Sequence
from functools import partial

from gateway.config.tables import EngineSettings
from gateway.core.counters import SharedCounters
from gateway.core.errors import EngineBusy, EngineLost, EngineStalled, EngineUnavailable, GatewayError
from gateway.core.tasks import SingleFlight
from gateway.engines import detection
from gateway.engines.base import Engine, ModelCard
from gateway.engines.batching import LoadGauge
from gateway.engines.errors import ReplyPaused
from gateway.engines.timeouts import Clock, Timeouts
from gateway.engines.traffic import Traffic
from gateway.engines.transport import Transport
from gateway.routing.health import Event, Health, State
from gateway.routing.quarantine import Cohort

log = logging.getLogger(__name__)

# For background work, an engine that does not say counts as having this many. vLLM and SGLang run more by default.
_ASSUMED_SLOTS = 64
_NO_REUSE = (
    "Its prompt reuse is off, because there are several keys and it has no cache salt. "
    "If their holders trust each other, set trust_keys."
)


class Backend:
    """Stands for one engine of one model. It needs nothing of its pool, so open replies can outlive that."""

    def __init__(
        self,
        settings: EngineSettings,
        model_name: str | None,
        counters: SharedCounters,
        load_gauge: LoadGauge,
        timeouts: Timeouts,
        clock: Clock,
        address: str = "",
    ) -> None:
        """`address` picks one of the several addresses that the URL's host has."""
        self.url = url = f"{settings.url} ({address})" if address else settings.url
        self.settings = settings
        self.health = Health(timeouts, clock)
        load = counters.counter(f"{model_name} at {url}")
        self.traffic = Traffic(load, counters.counter(f"active steps of {url}"), load_gauge, timeouts)
        # From the widest to the narrowest.
        self.cohorts = [Cohort(counters, f"{kind} on {url}") for kind in ("requests", "new prompts", "suspects")]
        # None while the engine is not known to answer: what answers next may be another.
        self.current: Engine | None = None
        self.last_seen: Engine | None = None
        self.tenants_are_apart = False
        self._transport = Transport(settings.url, timeouts, settings.backend_key, settings.backend_ca, address)
        self._model_name = model_name
        self._counters = counters
        self._timeouts = timeouts
        self._clock = clock
        self._checks: SingleFlight[str | None] = SingleFlight()
        self._card: ModelCard | None = None
        self._described_at = clock()
        self._last_report = ""

    @property
    def is_up(self) -> bool:
        return self.current is not None and self.health.state is State.UP

    @property
    def slots(self) -> int | None:
        return self.settings.slots or (self.last_seen.description.slots if self.last_seen else None)

    def ready_slots(self) -> int:
        """How many replies it can run at once without a wait. One that has a queue can't take another."""
        return (self.slots or _ASSUMED_SLOTS) if self.is_up and not self.traffic.is_queueing() else 0

    async def engine(self) -> Engine:
        if self.current is None:
            await any_answers([self])
        assert self.last_seen is not None
        return self.last_seen

    def check(self, *, describe_again: bool = False) -> Awaitable[str | None]:
        """Gives what is wrong with the engine, if anything. Callers that come together share one check."""
        return self._checks.run(partial(self._check, describe_again), describe_again)

    def record_failure(self, error: GatewayError, *, counts_as_error: bool) -> None:
        """Learns from a generation that has failed. An error reply counts only where another engine could do better."""
        was_up, reason = self.is_up, error.message
        if isinstance(error, EngineBusy | ReplyPaused):
            return
        if isinstance(error, EngineStalled):
            self.health.record(Event.SERVED_BADLY)
        elif isinstance(error, EngineLost | EngineUnavailable):
            self.health.record(Event.CONNECTION_FAILED)
            self.current = None
        elif counts_as_error:
            self.health.record_error()
            # The engine's own words may quote a request.
            reason = "It fails one request after another."
        if was_up and not self.is_up:
            self._report(logging.WARNING, f"Engine {self.url} is out. {reason}")

    async def watch(self) -> None:
        """Runs until it is cancelled."""
        await asyncio.gather(self._watch_health(), self._watch_replies())

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _watch_health(self) -> None:
        timeouts = self._timeouts
        while True:
            is_due = self.current is not None and self._clock() >= self._described_at + timeouts.describe_again
            trouble = await self.check(describe_again=is_due)
            await asyncio.sleep(timeouts.check_while_down if trouble else timeouts.check_while_up)

    async def _watch_replies(self) -> None:
        step = min(1.0, self._timeouts.stall / 4)
        while True:
            # Only the step counts, not the clock: a gateway that was held up must not blame its engines.
            await asyncio.sleep(step)
            for reply, error in self.traffic.advance(step, passes_checks=self.health.state is not State.DOWN):
                await reply.exchange.abort(error)

    async def _check(self, describe_again: bool) -> str | None:
        try:
            # A quick restart falls between two checks, and shows only in the model's card.
            card = await detection.find_model(self._transport, self.settings, self._model_name)
            engine = self.current
            if engine is None or describe_again or card != self._card:
                engine = await self._describe(card)
            # An engine that is dead behind its HTTP layer still describes itself.
            await self._transport.ask(engine.health_path, fails_from=500)
        except Exception as error:
            odd = f"The server at {self.url} describes itself in an unknown form."
            trouble = error.message if isinstance(error, GatewayError) else odd
            change = f"Engine {self.url} is out." if self.current else "Waiting for the engine."
            self._report(logging.WARNING, f"{change} {trouble}")
            self.health.record(Event.CHECK_FAILED)
            self.current = None
            return trouble
        self.health.record(Event.CHECK_PASSED)
        self.current, self.last_seen, self._card = engine, engine, card
        if self.is_up:
            self._report_ready(engine)
        return None

    async def _describe(self, card: ModelCard) -> Engine:
        adapter, about = await detection.describe(self._transport, self.settings, card)
        self._described_at = self._clock()
        if self.last_seen and card == self._card and (about.is_partial or about == self.last_seen.description):
            return self.last_seen
        return adapter(self._transport, about, self.traffic, self._counters)

    def _report_ready(self, engine: Engine) -> None:
        about = engine.description
        details = f"{engine.kind} {about.version or 'of unknown version'}, model {about.model}"
        caveat = _NO_REUSE if self.tenants_are_apart and not engine.has_cache_salt else about.advice
        message = f"Engine ready: {details}, context {about.context_length}, at {self.url}. {caveat}"
        self._report(logging.WARNING if caveat else logging.INFO, message.rstrip(". "))

    def _report(self, level: int, message: str) -> None:
        if message != self._last_report:
            self._last_report = message
            log.log(level, message)


async def any_answers(backends: Sequence[Backend]) -> None:
    """Returns as soon as one passes a check. If none does, raises what is wrong with the first."""
    checks = [backend.check() for backend in backends]
    for check in asyncio.as_completed(checks):
        if await check is None:
            return
    raise EngineUnavailable(await checks[0] or "")
