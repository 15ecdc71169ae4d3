"""Completions replies, streamed and whole."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from operator import attrgetter

from gateway.api.choices_reply import ChoicesReply
from gateway.api.completions.choices import Choice, ChoiceWriter
from gateway.api.completions.request import CompletionRequest
from gateway.api.fields import Json
from gateway.core.context import RequestContext
from gateway.core.events import Usage
from gateway.core.object_ids import new_id
from gateway.core.tasks import gather_or_cancel, merge_streams
from gateway.generation.raw_runner import RawChoice, RawRunner


class CompletionReply(ChoicesReply):
    """Writes the choices of all of a request's prompts as one completion. `slots` of them run at once."""

    def __init__(
        self, request: CompletionRequest, context: RequestContext, model: str, runner: RawRunner, slots: int
    ) -> None:
        super().__init__(new_id("cmpl", "-"), model, "text_completion", request.stream_options)
        self._request = request
        self._context = context
        self._runner = runner
        self._slots = self._slots_at_work = slots

    async def whole(self) -> Json:
        waiting = self._runner.choices(live=False)
        by_slot = await gather_or_cancel([self._whole_choices(waiting) for _ in range(self._slots)])
        choices = sorted([choice for choices in by_slot for choice in choices], key=attrgetter("index"))
        return self._envelope | {"choices": choices, "usage": self._usage_fields(self._context.meter.total())}

    def stream(self) -> AsyncGenerator[bytes]:
        waiting = self._runner.choices(live=True)
        return merge_streams([self._chunks(waiting) for _ in range(self._slots)])

    async def _whole_choices(self, waiting: Iterator[RawChoice]) -> list[Choice]:
        return [await ChoiceWriter(self._request, choice, self._context).whole() for choice in waiting]

    async def _chunks(self, waiting: Iterator[RawChoice]) -> AsyncGenerator[bytes]:
        for choice in waiting:
            writer, is_first = ChoiceWriter(self._request, choice, self._context), True
            async with aclosing(choice.pieces) as pieces:
                async for piece in pieces:
                    # An echo waits for this piece, so that an engine's refusal still has its own status.
                    if is_first and self._request.echo:
                        async for chunk in writer.echo_chunks():
                            yield self._events([chunk], Usage(choice.usage.prompt))
                    yield self._events([writer.chunk(piece, is_first=is_first)], choice.usage)
                    is_first = False
        self._slots_at_work -= 1
        if not self._slots_at_work:
            yield self._last_events(self._context.meter.total())
