"""Responses replies: from a job that runs for its client, or from the store."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial

from msgspec.structs import replace

from gateway.api import sse
from gateway.api.fields import Json
from gateway.api.responses.output.writer import ResponseWriter
from gateway.api.responses.shapes.items import AnyItem
from gateway.api.responses.shapes.response import Response, ResponseEvent, StreamEvent, ending_events, error_event
from gateway.core.errors import GatewayError
from gateway.core.tasks import PrefetchedStream
from gateway.jobs.response_job import ResponseJob
from gateway.jobs.responses import RunningResponses
from gateway.store.database import patiently
from gateway.store.responses import RUNNING, Responses
from gateway.turn.compaction import CompactingTurns

_POLL_SECONDS = 0.1
# Loading a whole response costs more than looking for events, so a quiet one is asked about less often.
_POLLS_PER_STATUS = 5


def _framed(events: Sequence[StreamEvent]) -> bytes:
    return b"".join([sse.named_event(event.type, event) for event in events])


class ResponsesReply:
    """Runs a response's job, for as long as its client stays or in the background."""

    def __init__(
        self,
        job: ResponseJob[StreamEvent],
        writer: ResponseWriter,
        items: list[AnyItem],
        running: RunningResponses,
        *,
        in_background: bool,
    ) -> None:
        self.id = job.id
        self.job = job
        self.writer = writer
        # Every item that the model was given.
        self.items = items
        self.compacts = isinstance(job.turns, CompactingTurns)
        self._running = running
        self._stored = StoredReply(job.responses, job.context.caller.owner, job.id, 0) if in_background else None

    async def whole(self) -> Response:
        if self._stored:
            opening = replace(self.writer.response, output=[])
            await self._running.start_in_background(self.job, live=False)
            return opening
        await self.job.run_whole()
        return self.writer.response

    async def stream(self) -> PrefetchedStream[bytes]:
        if self._stored:
            await self._running.start_in_background(self.job, live=True)
            return await self._stored.stream()
        return await PrefetchedStream(self._chunks()).started(None)

    def events(self) -> AsyncGenerator[list[StreamEvent]]:
        return self._running.stream(self.job, sse.OPENING_SECONDS)

    def failure(self, error: GatewayError) -> bytes:
        if self._stored:
            return self._stored.failure(error)
        self.job.fail(error)
        return _framed(self.writer.ending()) + sse.DONE

    def keep_alive(self) -> bytes:
        return _framed(self.writer.keep_alive()) if self.writer.is_running and not self._stored else sse.COMMENT

    async def _chunks(self) -> AsyncGenerator[bytes]:
        async with aclosing(self.events()) as batches:
            async for events in batches:
                yield _framed(events)
        yield sse.DONE


class StoredReply:
    """Reads a response from the store. The stream of a background response starts at event number `first`."""

    def __init__(self, responses: Responses, owner: str, response_id: str, first: int) -> None:
        self._responses = responses
        self._owner = owner
        self._id = response_id
        self._number = first

    async def whole(self) -> Json:
        return await self._responses.get(self._owner, self._id)

    async def stream(self) -> PrefetchedStream[bytes]:
        return await PrefetchedStream(self._chunks()).started(None)

    def failure(self, error: GatewayError) -> bytes:
        return _framed([error_event(error, self._number)])

    def keep_alive(self) -> bytes:
        return sse.COMMENT

    async def _chunks(self) -> AsyncGenerator[bytes]:
        """Its last events are written from the response itself."""
        response, quiet_polls = await patiently(self.whole), 0
        while True:
            events, total = await patiently(partial(self._responses.events_from, self._id, self._number))
            self._number += len(events)
            yield b"".join([sse.named_event(event["type"], event) for event in events])
            if response["status"] != RUNNING:
                if not events:
                    break
                continue
            quiet_polls = 0 if events else quiet_polls + 1
            if quiet_polls % _POLLS_PER_STATUS == 1:
                response = await patiently(self.whole)
            if response["status"] == RUNNING:
                await asyncio.sleep(_POLL_SECONDS)
        opening = [] if total else [ResponseEvent("response.created", 0, response)]
        error = GatewayError(response["error"]["message"]) if response["status"] == "failed" else None
        last = [*opening, *ending_events(response, response["status"], error, itertools.count(total or 1))]
        yield _framed([event for event in last if event.sequence_number >= self._number]) + sse.DONE
