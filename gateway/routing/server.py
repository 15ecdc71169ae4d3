"""The server behind a URL: finds out what it serves, and notices when it comes, goes, changes or stalls."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from gateway.config.tables import EngineSettings
from gateway.core.counters import Counter, SharedCounters
from gateway.core.errors import EngineBusy, EngineLost, EngineStalled, EngineUnavailable, GatewayError
from gateway.core.tasks import SingleFlight
from gateway.engines import detection
from gateway.engines.base import Description, Engine, ModelCard
from gateway.engines.batching import LoadGauge
from gateway.engines.detection import Detected, Listing
from gateway.engines.errors import ReplyPaused
from gateway.engines.timeouts import Clock, Timeouts
from gateway.engines.traffic import Traffic
from gateway.engines.transport import Transport
from gateway.routing.health import Event, Health, State
from gateway.routing.quarantine import Cohort

log = logging.getLogger(__name__)

_NO_REUSE = (
    "Its prompt reuse is off, because there are several keys and it has no cache salt. "
    "If their holders trust each other, set trust_keys."
)


class Rank(Struct, frozen=True, eq=False):
    """A rank is one engine, with its own queue and KV cache. A server without data parallelism has one."""

    # None leaves the choice to the server.
    number: int | None
    url: str
    health: Health
    traffic: Traffic
    # The prompts' tokens that it has yet to read, for all workers.
    uncached_tokens: Counter


class EngineServer:
    """Stands for one server, however many models and ranks it has. Open replies can outlive its place in the fleet."""

    def __init__(
        self,
        settings: EngineSettings,
        address: str,
        counters: SharedCounters,
        load_gauge: LoadGauge,
        timeouts: Timeouts,
        clock: Clock,
        on_change: Callable[[], None],
    ) -> None:
        """`address` picks one of several that the URL's host has. `on_change` is called when it serves other things."""
        self._transport = Transport(settings.url, timeouts, settings.backend_key, settings.backend_ca, address)
        self.url = self._transport.name
        # The operator's names for its models, and None for the first that it lists. A router is asked about no others.
        self.wanted: set[str | None] = set()
        self.tenants_are_apart = False
        # From the widest to the narrowest. A crash takes all ranks along.
        self.cohorts = [Cohort(counters, f"{kind} on {self.url}") for kind in ("requests", "new prompts", "suspects")]
        # While this is false, what answers next may be another engine.
        self.answers = False
        # These are kept while it is down. A base model that can't be used has the reason in its place.
        self.listing = Listing()
        self._bases: dict[ModelCard, Detected | str] = {}
        self._ranks: dict[int | None, Rank] = {}
        self._engines: dict[tuple[str, Rank, int | None], Engine] = {}
        self._settings = settings
        self._counters = counters
        self._load_gauge = load_gauge
        self._timeouts = timeouts
        self._clock = clock
        self._on_change = on_change
        self._checks: SingleFlight[str | None] = SingleFlight()
        self._described_at = clock()
        self._last_report = ""

    def ranks(self, model: str | None) -> list[Rank]:
        found = self._bases.get(self.listing.base_of(model)) if model in self.listing.cards else None
        numbers = found.description.ranks if isinstance(found, Detected) else None
        return [self._rank(number) for number in numbers or [None]]

    def engine(self, model: str, rank: Rank, context_length: int | None) -> Engine | str:
        """Returns the adapter for a model that it has listed, or else why there is none."""
        if engine := self._engines.get(key := (model, rank, context_length)):
            return engine
        found = self._bases.get(self.listing.base_of(model), f"The engine at {self.url} has not described {model!r}.")
        if isinstance(found, str):
            return found
        if not (lengths := [length for length in (context_length, found.description.context_length) if length]):
            return f"The engine at {self.url} reports no context length; set it with --context-length."
        about = replace(
            found.description,
            model=model,
            context_length=min(lengths),
            is_lora=self.listing.cards[model].parent is not None,
            # An open request may hold a rank that a restart has taken away.
            rank=rank.number if rank.number in (found.description.ranks or ()) else None,
        )
        engine = self._engines[key] = found.adapter(self._transport, about, rank.traffic, self._counters)
        return engine

    def check(self, *, describe_again: bool = False) -> Awaitable[str | None]:
        """Gives what is wrong with the server, if anything. Callers that come together share one check."""
        return self._checks.run(partial(self._check, describe_again), describe_again)

    def record_failure(self, rank: Rank, error: GatewayError, *, counts_as_error: bool) -> None:
        """Learns from a generation that has failed. An error reply counts only where another engine could do better."""
        was_up, reason = self.is_up(rank), error.message
        if isinstance(error, EngineBusy | ReplyPaused):
            return
        if isinstance(error, EngineStalled):
            rank.health.record(Event.SERVED_BADLY)
        elif isinstance(error, EngineLost | EngineUnavailable):
            self._record(Event.CONNECTION_FAILED)
        elif counts_as_error:
            rank.health.record_error()
            # The engine's own words may quote a request.
            reason = "It fails one request after another."
        if was_up and not self.is_up(rank):
            self._report(logging.WARNING, f"Engine {rank.url if self.answers else self.url} is out. {reason}")

    def is_up(self, rank: Rank) -> bool:
        return self.answers and rank.health.state is State.UP

    async def watch(self) -> None:
        """Runs until it is cancelled."""
        await asyncio.gather(self._watch_health(), self._watch_replies())

    async def aclose(self) -> None:
        await self._transport.aclose()

    def _rank(self, number: int | None) -> Rank:
        if number not in self._ranks:
            url, counter = self.url if number is None else f"{self.url} rank {number}", self._counters.counter
            traffic = Traffic(
                counter(f"replies on {url}"), counter(f"active steps of {url}"), self._load_gauge, self._timeouts
            )
            health = Health(self._timeouts, self._clock)
            if self.answers:
                health.record(Event.CHECK_PASSED)
            self._ranks[number] = Rank(number, url, health, traffic, counter(f"uncached tokens on {url}"))
        return self._ranks[number]

    def _record(self, event: Event) -> None:
        self.answers = event is Event.CHECK_PASSED
        for rank in self._ranks.values():
            rank.health.record(event)

    async def _watch_health(self) -> None:
        timeouts = self._timeouts
        while True:
            is_due = self.answers and self._clock() >= self._described_at + timeouts.describe_again
            trouble = await self.check(describe_again=is_due)
            await asyncio.sleep(timeouts.check_while_down if trouble else timeouts.check_while_up)

    async def _watch_replies(self) -> None:
        step = min(1.0, self._timeouts.stall / 4)
        while True:
            # Only the step counts, not the clock: a gateway that was held up must not blame its engines.
            await asyncio.sleep(step)
            for rank in list(self._ranks.values()):
                for reply, error in rank.traffic.advance(step, passes_checks=rank.health.state is not State.DOWN):
                    await reply.exchange.abort(error)

    async def _check(self, describe_again: bool) -> str | None:
        try:
            # A quick restart falls between two checks, and shows only in the model's card.
            names = sorted(filter(None, self.wanted))
            listing = await detection.list_models(self._transport, self._settings, names, self.listing)
            cards = {listing.base_of(model) for name in self.wanted if (model := listing.find(name))}
            bases = {card: await self._detect(card, describe_again) for card in cards}
            usable = [found for found in bases.values() if isinstance(found, Detected)]
            if usable:
                # An engine that is dead behind its HTTP layer still describes itself.
                await self._transport.ask(usable[0].adapter.health_path, fails_from=500)
            elif bases:
                raise EngineUnavailable(str(bases.popitem()[1]))
        except Exception as error:
            odd = f"The server at {self.url} describes itself in an unknown form."
            trouble = error.message if isinstance(error, GatewayError) else odd
            change = f"Engine {self.url} is out." if self.answers else "Waiting for the engine."
            self._report(logging.WARNING, f"{change} {trouble}")
            self._record(Event.CHECK_FAILED)
            return trouble
        self._record(Event.CHECK_PASSED)
        if (listing, bases) != (self.listing, self._bases):
            self.listing, self._bases, self._engines = listing, bases, {}
            self._on_change()
        if usable and all(map(self.is_up, self._ranks.values())):
            self._report_ready(usable[0].adapter, usable[0].description)
        return None

    async def _detect(self, card: ModelCard, again: bool) -> Detected | str:
        known = found if isinstance(found := self._bases.get(card), Detected) else None
        if known and self.answers and not again:
            return known
        self._described_at = self._clock()
        try:
            found = await detection.detect(self._transport, self._settings, card, known if self.answers else None)
        except GatewayError as error:
            return error.message
        if not (known and found.description.is_partial):
            return found
        # What a slow engine has left out is still known. Only its ranks may have changed while it was down.
        ranks = found.description.ranks or (known.description.ranks if self.answers else ())
        return replace(known, description=replace(known.description, ranks=ranks, is_partial=True))

    def _report_ready(self, adapter: type[Engine], about: Description) -> None:
        details = [f"{adapter.kind} {about.version or 'of unknown version'}", f"model {about.model}"]
        details += [f"context {about.context_length}"] * bool(about.context_length)
        details += [f"{len(about.ranks)} data-parallel ranks"] if about.ranks else []
        caveat = _NO_REUSE if self.tenants_are_apart and not adapter.has_cache_salt else about.advice
        message = f"Engine ready: {', '.join(details)}, at {self.url}. {caveat}"
        self._report(logging.WARNING if caveat else logging.INFO, message.rstrip(". "))

    def _report(self, level: int, message: str) -> None:
        if message != self._last_report:
            self._last_report = message
            log.log(level, message)
