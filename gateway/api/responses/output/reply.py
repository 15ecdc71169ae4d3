"""Responses replies: from a job that runs for its client, or from the store."""

import itertools
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from msgspec.structs import replace

from gateway.api import sse
from gateway.api.fields import Json
from gateway.api.responses.output.long_logprobs import FEW_LOGPROBS, framed_in_pieces, with_long_arrays
from gateway.api.responses.output.writer import ResponseWriter
from gateway.api.responses.shapes.items import AnyItem
from gateway.api.responses.shapes.response import Response, ResponseEvent, StreamEvent, ending_events, error_event
from gateway.core.errors import GatewayError
from gateway.jobs.response_job import NumberedEvent, ResponseJob
from gateway.jobs.responses import RunningResponses
from gateway.jobs.streams import LiveEvents, StoredEvents, StreamEnd
from gateway.store.responses import Responses
from gateway.turn.compaction import CompactingTurns


def _framed(events: Sequence[NumberedEvent]) -> bytes:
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
        self._has_begun = False
        owner = job.context.caller.owner
        self._stored = StoredReply(job.responses, running, owner, job.id, 0) if in_background else None

    async def whole(self) -> Response:
        if self._stored:
            opening = replace(self.writer.response, output=[])
            await self._running.start_in_background(self.job, live=False)
            return opening
        await self.job.run_whole()
        response = self.writer.response
        is_long = self.writer.scored_tokens > FEW_LOGPROBS
        return replace(response, output=with_long_arrays(response.output)) if is_long else response

    def events(self) -> AsyncGenerator[list[StreamEvent]]:
        return self._running.stream(self.job)

    def failure(self, error: GatewayError) -> bytes:
        if self._stored:
            return self._stored.failure(error)
        self.job.fail(error)
        return _framed(self.writer.ending()) + sse.DONE

    def keep_alive(self) -> bytes:
        if not self._has_begun:
            return b""
        return _framed(self.writer.keep_alive()) if self.writer.is_running and not self._stored else sse.COMMENT

    def stream(self) -> AsyncGenerator[bytes]:
        return self._background_chunks(self._stored) if self._stored else self._chunks()

    async def _background_chunks(self, stored: "StoredReply") -> AsyncGenerator[bytes]:
        await self._running.start_in_background(self.job, live=True)
        self._has_begun = True
        async with aclosing(stored.stream()) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _chunks(self) -> AsyncGenerator[bytes]:
        async with aclosing(self.events()) as batches:
            async for events in batches:
                if self.writer.scored_tokens > FEW_LOGPROBS:
                    async for piece in framed_in_pieces(events):
                        yield piece
                else:
                    yield _framed(events)
                # Only now has the opening been sent, so that no keep-alive can overtake it.
                self._has_begun = True
        yield sse.DONE


class StoredReply:
    """Serves a stored response. The stream of a background response starts at event number `first`."""

    def __init__(
        self, responses: Responses, running: RunningResponses, owner: str, response_id: str, first: int
    ) -> None:
        self.id = response_id
        self._responses = responses
        self._running = running
        self._owner = owner
        self._number = first

    async def whole(self) -> Json:
        return await self._responses.get(self._owner, self.id)

    def failure(self, error: GatewayError) -> bytes:
        return _framed([error_event(error, self._number)])

    def keep_alive(self) -> bytes:
        return sse.COMMENT

    async def stream(self) -> AsyncGenerator[bytes]:
        async with aclosing(self._running.follow(self._owner, self.id, self._number)) as steps:
            async for step in steps:
                match step:
                    case LiveEvents(events):
                        self._number += len(events)
                        yield _framed(events)
                    case StoredEvents(stored):
                        self._number += len(stored)
                        yield b"".join([sse.named_event(event["type"], event) for event in stored])
                    case StreamEnd(response, number):
                        last = _last_events(response, number)
                        yield _framed([event for event in last if event.sequence_number >= self._number]) + sse.DONE


def _last_events(response: Json, number: int) -> list[StreamEvent]:
    """Release 0.2.0 may have stored no event at all for a response, which then needs an opening too."""
    opening = [] if number else [ResponseEvent("response.created", 0, response)]
    error = GatewayError(response["error"]["message"]) if response["status"] == "failed" else None
    return [*opening, *ending_events(response, response["status"], error, itertools.count(number or 1))]
