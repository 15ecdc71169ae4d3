"""The engine behind a URL: finds out what it is, and notices when it comes, goes or changes."""

import asyncio
import contextlib
import logging
import time
from typing import Any

import msgspec

from gateway.config.tables import EngineSettings
from gateway.core.errors import EngineStalled, EngineUnavailable, GatewayError
from gateway.engines.base import Engine
from gateway.engines.connection import Connection
from gateway.engines.llamacpp import LlamaCpp
from gateway.engines.sglang import Sglang
from gateway.engines.traffic import Traffic
from gateway.engines.vllm import Vllm

log = logging.getLogger(__name__)

_ADAPTERS: dict[str, type[Engine]] = {adapter.kind: adapter for adapter in (Vllm, Sglang, LlamaCpp)}
_SECONDS_WHILE_UP, _SECONDS_WHILE_DOWN = 2, 1
# It may have been replaced between two health checks.
_SECONDS_BETWEEN_DETECTIONS = 30
# An engine that stalls or keeps failing may still pass health checks, so it sits out, for longer each time.
_FAILURES_TO_BENCH = 3
_SHORTEST_BENCH_SECONDS, _LONGEST_BENCH_SECONDS = 10, 320
_NO_REUSE = (
    "Its prompt reuse is off, because there are several keys and llama.cpp has no cache salt. "
    "If their holders trust each other, set trust_keys."
)


class Backend:
    def __init__(
        self,
        settings: EngineSettings,
        model_name: str | None,
        traffic: Traffic,
        stall_seconds: float,
        tenants_are_apart: bool,
    ) -> None:
        self.url = settings.url
        self.connection = Connection(settings.url, settings.backend_key, settings.backend_ca)
        self.traffic = traffic
        # None while the engine is not known to answer.
        self.current: Engine | None = None
        self.last_seen: Engine | None = None
        self.settings = settings
        self._model_name = model_name
        self._stall_seconds = stall_seconds
        self._tenants_are_apart = tenants_are_apart
        self._detection: asyncio.Task[Engine] | None = None
        self._detected_at = 0.0
        self._benched_until = 0.0
        self._bench_seconds = 0.0
        self._passes_checks = False
        # Requests in a row that it has answered with an error and no token.
        self.failures = 0
        self._last_report = ""

    @property
    def is_up(self) -> bool:
        return self.current is not None and time.monotonic() >= self._benched_until

    @property
    def slots(self) -> int | None:
        reported = self.last_seen.description.slots if self.last_seen else None
        return self.settings.slots or (reported if isinstance(reported, int) else None)

    async def engine(self) -> Engine:
        return self.current or await self._detect()

    def forget(self) -> None:
        """What answers next may be another engine."""
        self.current = None

    def take_out(self, error: GatewayError) -> None:
        """Until a health check brings it back."""
        if self.current:
            self._report(logging.WARNING, f"Engine {self.url} is out. {error.message}")
        self.forget()
        if isinstance(error, EngineStalled):
            self._bench()

    def note_failure(self) -> None:
        self.failures += 1
        if self.failures >= _FAILURES_TO_BENCH:
            # The engine's words may quote a request.
            self._report(logging.WARNING, f"Engine {self.url} is out. It fails one request after another.")
            self._bench()

    def _bench(self) -> None:
        if (now := time.monotonic()) >= self._benched_until:
            again = now < self._benched_until + _LONGEST_BENCH_SECONDS
            doubled = min(2 * self._bench_seconds, _LONGEST_BENCH_SECONDS)
            self._bench_seconds = max(doubled if again else 0, _SHORTEST_BENCH_SECONDS)
            self._benched_until = now + self._bench_seconds

    async def check(self) -> None:
        """Raises unless the engine answers now."""
        try:
            is_due = time.monotonic() > self._detected_at + _SECONDS_BETWEEN_DETECTIONS
            # Older SGLang and some routers have no cheap health route.
            if is_due or self.current is None or not await self.connection.check_health(self.current.health_path):
                await self._detect()
        except GatewayError as error:
            self._passes_checks = False
            self.take_out(error)
            raise EngineUnavailable(error.message) from error
        self._passes_checks = True

    async def watch_health(self) -> None:
        while True:
            with contextlib.suppress(GatewayError):
                await self.check()
            await asyncio.sleep(_SECONDS_WHILE_UP if self.current else _SECONDS_WHILE_DOWN)

    async def watch_replies(self) -> None:
        step = min(1.0, self._stall_seconds / 4)
        while True:
            # Only the step counts, not the clock: a gateway that was held up must not blame its engines.
            await asyncio.sleep(step)
            await self.traffic.cut_stalled(step, self._stall_seconds, self._passes_checks)

    async def _detect(self) -> Engine:
        """Requests that arrive together share one attempt."""
        if self._detection is None or self._detection.done():
            self._detection = asyncio.create_task(self._detect_and_report())
            # Everyone who waited may have hung up.
            self._detection.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._detection)

    async def _detect_and_report(self) -> Engine:
        try:
            found = await self._identify()
        except Exception as error:
            odd = f"The server at {self.url} describes itself in an unknown form ({error!r})."
            message = error.message if isinstance(error, GatewayError) else odd
            self._report(logging.WARNING, f"Waiting for the engine. {message}")
            raise EngineUnavailable(message) from error
        about = found.description
        version = about.version or "of unknown version"
        details = f"{found.kind} {version}, model {about.model}, context {about.context_length}"
        caveat = _NO_REUSE if self._tenants_are_apart and isinstance(found, LlamaCpp) else about.advice
        self._report(
            logging.WARNING if caveat else logging.INFO,
            f"Engine ready: {details}, at {self.url}. {caveat}".rstrip(". "),
        )
        self._detected_at = time.monotonic()
        self.current = self.last_seen = found
        return found

    def _report(self, level: int, message: str) -> None:
        if message != self._last_report:
            self._last_report = message
            log.log(level, message)

    async def _identify(self) -> Engine:
        settings, url = self.settings, self.connection.url
        card = self._choose_card(await self.connection.ask("/v1/models") or {})
        kind = settings.engine or str(card.get("owned_by"))
        if kind not in _ADAPTERS:
            raise EngineUnavailable(
                f"The server at {url} is not known as vLLM, SGLang or llama.cpp (its model's owner is {kind[:50]!r}). "
                "If one of them is behind it, name it with --engine."
            )
        about = await _ADAPTERS[kind].describe(self.connection, card)
        # An engine that is dead behind its HTTP layer still describes itself.
        await self.connection.check_health(_ADAPTERS[kind].health_path)
        lengths = [length for length in (settings.context_length, about.context_length) if isinstance(length, int)]
        if not lengths:
            raise EngineUnavailable(f"The engine at {url} reports no context length; set it with --context-length.")
        version = settings.engine_version or (about.version and str(about.version))
        about = msgspec.structs.replace(about, context_length=min(lengths), version=version)
        return _ADAPTERS[kind](self.connection, about, self.traffic)

    def _choose_card(self, listing: dict[str, Any]) -> dict[str, Any]:
        name = self._model_name
        cards = [
            card for card in listing.get("data") or () if isinstance(card, dict) and isinstance(card.get("id"), str)
        ]
        if cards:
            return next((card for card in cards if card["id"] == name), cards[0])
        if name and self.settings.engine:
            return {"id": name}
        raise EngineUnavailable(
            f"The server at {self.connection.url} lists no model at /v1/models. "
            "Check the URL, or set --engine, --model-name and --context-length."
        )
