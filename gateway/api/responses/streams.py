"""Responses events as server-sent events: from a job that runs here, or from the store."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial

from starlette.responses import Response

from gateway.api.delivery import COMMENT, Started, event_stream, named_event
from gateway.api.fields import Json
from gateway.api.responses.endings import ending_events, error_event
from gateway.api.responses.job import Job
from gateway.api.responses.running import Running
from gateway.core.errors import GatewayError
from gateway.store.database import patiently
from gateway.store.responses import RUNNING, Responses

_DONE = b"data: [DONE]\n\n"
_POLL_SECONDS = 0.1
# Loading a whole response costs more than looking for events, so a quiet one is asked about less often.
_POLLS_PER_STATUS = 5


def _framed(events: Sequence[Json]) -> bytes:
    return b"".join([named_event(event["type"], event) for event in events])


async def live_stream(running: Running, job: Job) -> Response:
    writer = job.writer

    async def chunks() -> AsyncGenerator[bytes]:
        async with aclosing(running.stream(job)) as batches:
            async for events in batches:
                yield _framed(events)
        yield _DONE

    def failure(error: GatewayError) -> bytes:
        job.fail(error)
        return _framed(writer.ending()) + _DONE

    def keep_alive() -> bytes:
        return _framed(writer.keep_alive()) if writer.is_running else COMMENT

    return event_stream(await Started.of(chunks(), patience=None), failure, keep_alive)


async def stored_stream(responses: Responses, owner: str, response_id: str, first: int) -> Response:
    """A background response, from event number `first` on. Its last events are written from the response itself."""
    number = first

    async def chunks() -> AsyncGenerator[bytes]:
        nonlocal number
        load = partial(responses.get, owner, response_id)
        response, quiet_polls = await patiently(load), 0
        while True:
            events, total = await patiently(partial(responses.events_from, response_id, number))
            number += len(events)
            yield _framed(events)
            if response["status"] != RUNNING:
                if not events:
                    break
                continue
            quiet_polls = 0 if events else quiet_polls + 1
            if quiet_polls % _POLLS_PER_STATUS == 1:
                response = await patiently(load)
            if response["status"] == RUNNING:
                await asyncio.sleep(_POLL_SECONDS)
        opening = [] if total else [{"type": "response.created", "sequence_number": 0, "response": response}]
        last = [*opening, *ending_events(response, total or 1)]
        yield _framed([event for event in last if event["sequence_number"] >= number]) + _DONE

    def failure(error: GatewayError) -> bytes:
        return _framed([error_event(error, number)])

    return event_stream(await Started.of(chunks(), patience=None), failure)
