"""Decides which prompts are warmed, and hands each over to the request that it was warmed for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal

from gateway.core.caller import Caller
from gateway.core.counters import SharedCounters
from gateway.core.errors import GatewayError
from gateway.core.tasks import BackgroundTasks
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Engine
from gateway.routing.backend import Backend
from gateway.turn.warming import prefixes
from gateway.turn.warming.records import ExpectedPrompts, UnusedPrompts
from gateway.turn.warming.sender import POLL_SECONDS, NextPrompt, PromptSender

log = logging.getLogger(__name__)

# Fewer tokens are not worth a request.
LEAST_TOKENS = 200
# How many prompts one worker holds ready.
_MOST_PENDING = 32

CountTokens = Callable[[Literal["warmed", "used"], int], None]


class Warmer:
    """Runs the warming of all requests. It must be made before the workers are forked."""

    def __init__(self, counters: SharedCounters, count_tokens: CountTokens) -> None:
        self._counters = counters
        self._count_tokens = count_tokens
        self._expected = ExpectedPrompts()
        self._unused = UnusedPrompts()
        self._tasks = BackgroundTasks()
        self._pending = 0

    def start(self, caller: Caller, backend: Backend, render: Callable[[], Awaitable[NextPrompt]]) -> None:
        """Warms what `render` gives, in the background, unless that is likely to be in vain."""
        engine = backend.current
        if engine is None or (caller.salt and not engine.has_cache_salt) or self._pending >= _MOST_PENDING:
            return
        if not self._unused.are_too_many(caller) or self._unused.is_probe_due(caller):
            self._pending += 1
            self._tasks.start(self._warm(caller, backend, engine, render))

    async def take_over(self, caller: Caller, prompt: PackedIds) -> None:
        """Ends the warming for a request that has arrived, in whichever worker.

        The request waits for what the engine is reading, which it needs itself. If it went ahead, llama-server would
        give it another slot, with nothing in it.
        """
        size = prefixes.history_end(prompt)
        if not (record := size and self._expected.find(caller, prompt, size)):
            return
        is_first = record.is_awaited
        record.mark_arrived()
        while record.is_being_read:
            await asyncio.sleep(POLL_SECONDS)
        if is_first:
            self._unused.count_used(caller)
            self._count_tokens("used", record.tokens)

    async def aclose(self) -> None:
        self._tasks.cancel()
        await self._tasks.wait()

    async def _warm(
        self, caller: Caller, backend: Backend, engine: Engine, render: Callable[[], Awaitable[NextPrompt]]
    ) -> None:
        try:
            # The end of the reply goes out first.
            await asyncio.sleep(POLL_SECONDS)
            prompt = await render()
            if prompt.ids.count - prompt.cached < LEAST_TOKENS or prompt.ids.count + 1 >= engine.context_length:
                return
            record = self._expected.add(caller, prompt.ids)
            if self._unused.are_too_many(caller):
                return
            sender = PromptSender(backend, engine, self._counters, caller.salt, record)
            await sender.send(prompt, partial(self._unused.count_sent, caller), partial(self._count_tokens, "warmed"))
        except GatewayError as error:
            # Only real requests and health checks say how an engine is.
            log.debug("A prompt was not warmed: %s", error.code)
        finally:
            self._pending -= 1
