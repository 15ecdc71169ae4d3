"""The engine behind a URL: finds out what it is, and notices when it comes, goes or changes."""

import asyncio
import contextlib
import logging
from typing import Any

import msgspec

from gateway.engines.base import Engine
from gateway.engines.connection import Connection
from gateway.engines.llamacpp import LlamaCpp
from gateway.engines.sglang import Sglang
from gateway.engines.vllm import Vllm
from gateway.errors import EngineUnavailable, GatewayError
from gateway.settings import Settings

log = logging.getLogger(__name__)

_ADAPTERS: dict[str, type[Engine]] = {adapter.kind: adapter for adapter in (Vllm, Sglang, LlamaCpp)}
_SECONDS_WHILE_UP, _SECONDS_WHILE_DOWN = 30, 1


class Backend:
    def __init__(self, connection: Connection, settings: Settings) -> None:
        self.connection = connection
        self._settings = settings
        self._engine: Engine | None = None
        self._detection: asyncio.Task[Engine] | None = None
        self._last_report = ""

    async def engine(self) -> Engine:
        return self._engine or await self._detect()

    def forget(self) -> None:
        """What answers next may be another engine."""
        self._engine = None

    async def check(self) -> None:
        """Raises unless the engine answers now."""
        engine = await self.engine()
        try:
            # Older SGLang and some routers have no cheap health route.
            if await self.connection.ask(engine.health_path) is None:
                await self._detect()
        except GatewayError:
            self.forget()
            raise

    async def watch(self) -> None:
        while True:
            with contextlib.suppress(GatewayError):
                await self._detect()
            await asyncio.sleep(_SECONDS_WHILE_UP if self._engine else _SECONDS_WHILE_DOWN)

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
        except GatewayError as error:
            self._report(logging.WARNING, f"Waiting for the engine. {error.message}")
            raise EngineUnavailable(error.message) from error
        about = found.description
        version = about.version or "of unknown version"
        self._report(
            logging.INFO, f"Engine ready: {found.kind} {version}, model {about.model}, context {about.context_length}"
        )
        if self._engine is None or not found.same_as(self._engine):
            self._engine = found
        return self._engine

    def _report(self, level: int, message: str) -> None:
        if message != self._last_report:
            self._last_report = message
            log.log(level, message)

    async def _identify(self) -> Engine:
        settings, url = self._settings, self.connection.url
        card = self._choose_card(await self.connection.ask("/v1/models") or {})
        kind = settings.engine or str(card.get("owned_by"))
        if kind not in _ADAPTERS:
            raise EngineUnavailable(
                f"The server at {url} is not known as vLLM, SGLang or llama.cpp (its model's owner is {kind[:50]!r}). "
                "If one of them is behind it, name it with --engine."
            )
        about = await _ADAPTERS[kind].describe(self.connection, card)
        lengths = [length for length in (settings.context_length, about.context_length) if isinstance(length, int)]
        if not lengths:
            raise EngineUnavailable(f"The engine at {url} reports no context length; set it with --context-length.")
        version = settings.engine_version or (about.version and str(about.version))
        return _ADAPTERS[kind](
            self.connection, msgspec.structs.replace(about, context_length=min(lengths), version=version)
        )

    def _choose_card(self, listing: dict[str, Any]) -> dict[str, Any]:
        name = self._settings.model_name
        cards = [
            card for card in listing.get("data") or () if isinstance(card, dict) and isinstance(card.get("id"), str)
        ]
        if cards:
            return next((card for card in cards if card["id"] == name), cards[0])
        if name and self._settings.engine:
            return {"id": name}
        raise EngineUnavailable(
            f"The server at {self.connection.url} lists no model at /v1/models. "
            "Check the URL, or set --engine, --model-name and --context-length."
        )
