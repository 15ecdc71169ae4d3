"""Completions replies, streamed and whole."""

import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from operator import attrgetter

from gateway.api import sse
from gateway.api.chat.deltas import usage_of
from gateway.api.completions.choices import Choice, ChoiceWriter
from gateway.api.completions.request import CompletionRequest
from gateway.api.errors import error_body
from gateway.api.fields import Json, StreamOptions
from gateway.core.context import RequestContext
from gateway.core.errors import GatewayError
from gateway.core.events import Usage
from gateway.core.object_ids import new_id
from gateway.core.tasks import PrefetchedStream, gather_or_cancel, merge_streams
from gateway.generation.raw_runner import RawChoice, RawRunner

_NO_STREAM_OPTIONS = StreamOptions()


class CompletionReply:
    """Writes the choices of all of a request's prompts as one completion. `slots` of them run at once."""

    def __init__(
        self, request: CompletionRequest, context: RequestContext, model: str, runner: RawRunner, slots: int
    ) -> None:
        self.id = new_id("cmpl", "-")
        self._request = request
        self._context = context
        self._runner = runner
        self._slots = self._slots_at_work = slots
        self._envelope: Json = {"id": self.id, "object": "text_completion", "created": int(time.time()), "model": model}

    async def whole(self) -> Json:
        waiting = self._runner.choices(live=False)
        by_slot = await gather_or_cancel([self._whole_choices(waiting) for _ in range(self._slots)])
        choices = sorted([choice for choices in by_slot for choice in choices], key=attrgetter("index"))
        return self._envelope | {"choices": choices, "usage": _usage(self._context.meter.total())}

    async def stream(self) -> PrefetchedStream[bytes]:
        waiting = self._runner.choices(live=True)
        chunks = merge_streams([self._chunks(waiting) for _ in range(self._slots)])
        return await PrefetchedStream(chunks).started(sse.OPENING_SECONDS)

    def failure(self, error: GatewayError) -> bytes:
        """No `[DONE]` follows, so that no client takes the stream for complete."""
        return sse.data_event(error_body(error))

    def keep_alive(self) -> bytes:
        return sse.COMMENT

    async def _whole_choices(self, waiting: Iterator[RawChoice]) -> list[Choice]:
        return [await ChoiceWriter(self._request, choice, self._context).whole() for choice in waiting]

    async def _chunks(self, waiting: Iterator[RawChoice]) -> AsyncGenerator[bytes]:
        options = self._request.stream_options or _NO_STREAM_OPTIONS
        envelope = self._envelope | ({"usage": None} if options.include_usage else {})
        # Cut from the serialiser's own output, so that the envelope is encoded once and not for each token.
        before, _, after = sse.data_event(envelope | {"choices": [None]}).rpartition(b"null")

        def event(chunk: Choice, usage: Usage) -> bytes:
            if options.continuous_usage_stats:
                return sse.data_event(envelope | {"choices": [chunk], "usage": _usage(usage)})
            return b"".join((before, sse.encode(chunk), after))

        for choice in waiting:
            writer, is_first = ChoiceWriter(self._request, choice, self._context), True
            async with aclosing(choice.pieces) as pieces:
                async for piece in pieces:
                    # An echo waits for this piece, so that an engine's refusal still has its own status.
                    if is_first and self._request.echo:
                        async for chunk in writer.echo_chunks():
                            yield event(chunk, Usage(choice.usage.prompt))
                    yield event(writer.chunk(piece, is_first=is_first), choice.usage)
                    is_first = False
        self._slots_at_work -= 1
        if not self._slots_at_work:
            total = envelope | {"choices": [], "usage": _usage(self._context.meter.total())}
            yield (sse.data_event(total) if options.include_usage else b"") + sse.DONE


def _usage(usage: Usage) -> Json:
    """The output is not read as Harmony, so nothing is known of its reasoning."""
    fields = usage_of([usage])
    del fields["completion_tokens_details"]
    return fields
