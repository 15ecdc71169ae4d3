"""Runs the lines of a batch as if each had been posted by its key, and tries again where a client would."""

import asyncio
from collections.abc import Callable
from functools import partial

from pydantic import ValidationError

from gateway.api.batches.lines import InputLine, InputParser
from gateway.api.body import QUICK_BYTES, explained
from gateway.api.errors import error_body
from gateway.core.context import RequestContext
from gateway.core.errors import (
    EngineFailure,
    EngineHungUp,
    GatewayError,
    Overloaded,
    QueueFull,
    ToolUnavailable,
    as_gateway_error,
)
from gateway.core.object_ids import new_id
from gateway.core.stats import RequestStats
from gateway.core.tasks import off_loop_if
from gateway.http.runtime import Runtime
from gateway.jobs.batch_results import Result
from gateway.jobs.batch_run import Turnstile
from gateway.jobs.jsonl import Line
from gateway.store.batches import Lease
from gateway.telemetry.observer import Observer

# For failures that the line itself may cause. An outage is waited out for as long as the batch lasts.
_MOST_FAILURES = 5
FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 10


class BatchLines:
    """Gives batches their way into the pipeline. Each try takes the current runtime, and so the current keys."""

    def __init__(self, runtime: Callable[[], Runtime], observer: Observer) -> None:
        self._runtime = runtime
        self._observer = observer

    def knows_key(self, owner: str, key: str) -> bool:
        return self._runtime().authenticator.caller_named(owner, key) is not None

    def reader(self, lease: Lease) -> "_Reader":
        return _Reader(lease, partial(_Request, self._runtime, self._observer, lease))


class _Reader:
    def __init__(self, lease: Lease, new_request: Callable[[InputLine, bool], "_Request"]) -> None:
        self._parser = InputParser(lease.batch.endpoint)
        self._new_request = new_request

    async def read(self, line: Line) -> "_Request":
        is_long = len(line.text) > QUICK_BYTES
        return self._new_request(await off_loop_if(is_long, partial(self._parser.parse, line)), is_long)


class _Request:
    def __init__(
        self, runtime: Callable[[], Runtime], observer: Observer, lease: Lease, line: InputLine, is_long: bool
    ) -> None:
        self._runtime = runtime
        self._observer = observer
        self._lease = lease
        self._line = line
        self._is_long = is_long
        self._failures = 0
        self._pause: float = FIRST_PAUSE_SECONDS

    def unrun(self, code: str, message: str) -> Result:
        return Result("error", self._line.failure(code, message))

    async def run(self, turnstile: Turnstile) -> Result:
        if problem := self._line.problem:
            return Result("error", self._line.failure(problem.code, problem.message, problem.param))
        while not isinstance(outcome := await self._try(turnstile), Result):
            turnstile.hold(self)
            await asyncio.sleep(outcome)
        return outcome

    async def _try(self, turnstile: Turnstile) -> Result | float:
        """Returns the result, or the seconds until the next try. A try that only waited is not recorded."""
        runtime, lease, endpoint = self._runtime(), self._lease, self._lease.batch.endpoint
        if not (caller := runtime.authenticator.caller_named(lease.owner, lease.key)):
            return FIRST_PAUSE_SECONDS
        stats = RequestStats(new_id("req"), "BATCH", endpoint, is_generation=True, end_user=lease.progress.end_user)
        context, reply = RequestContext(caller, stats, is_background=True), None
        dialect = next(each for each in runtime.dialects.values() if each.path == endpoint)
        try:
            request = await off_loop_if(self._is_long, partial(dialect.request_type.model_validate, self._line.body))
            reply = await runtime.pipeline.start(dialect, request, context)
            self._observer.watch(context, None)
            turnstile.release(self)
            text, stats.status = await self._line.reply(200, stats.id, await reply.whole()), 200
            return Result("output", text, context.meter.total(), request.model)
        except Exception as raised:
            error = explained(raised) if isinstance(raised, ValidationError) else as_gateway_error(raised)
            stats.status, stats.error = error.status, error
            if not context.ran_tools and (pause := self._pause_after(error)) is not None:
                return pause
            if reply is None:
                self._observer.watch(context, None)
            text = await self._line.reply(error.status, stats.id, error_body(error))
            return Result("error", text, context.meter.total())
        finally:
            context.close()

    def _pause_after(self, error: GatewayError) -> float | None:
        if isinstance(error, Overloaded | QueueFull):
            return error.retry_after
        self._failures += isinstance(error, EngineFailure | EngineHungUp | ToolUnavailable)
        if not error.retryable or self._failures >= _MOST_FAILURES:
            return None
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        return pause
