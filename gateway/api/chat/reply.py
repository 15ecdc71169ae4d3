"""Chat replies, streamed and whole."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from gateway.api.chat.deltas import FINISH_REASONS, ChatStyle, DeltaWriter, id_fields, logprobs_of, tool_call
from gateway.api.choices_reply import ChoicesReply
from gateway.api.fields import Json
from gateway.api.long_json import LongArray
from gateway.core.events import Kind, Sampled, Text, Usage
from gateway.core.object_ids import new_id
from gateway.core.output import Output
from gateway.core.tasks import gather_or_cancel, merge_streams
from gateway.core.token_ids import PackedIds
from gateway.turn.runner import Turns


class ChatReply(ChoicesReply):
    """Writes the turns of a request's choices as one completion."""

    writer_type = DeltaWriter

    def __init__(self, style: ChatStyle, model: str, turns: Turns) -> None:
        super().__init__(new_id("chatcmpl", "-"), model, "chat.completion.chunk", style.stream_options)
        self.prompt = turns.plan.prompt
        self._turns = turns
        self._style = style
        self._indexes = range(turns.plan.options.choices)
        # Of the choices that have finished.
        self._usages: list[Usage] = []

    async def whole(self) -> Json:
        choices = await gather_or_cancel([self._whole_choice(index) for index in self._indexes])
        fields = {"object": "chat.completion", "choices": choices, "usage": self._usage_fields(self._total_usage())}
        return self._envelope | fields | self._prompt_ids()

    def stream(self) -> AsyncGenerator[bytes]:
        return merge_streams([self._chunks_of(index) for index in self._indexes])

    async def _chunks_of(self, index: int) -> AsyncGenerator[bytes]:
        writer = self.writer_type(index, self._style)
        # It waits for the engine's first read, so that an early failure has its own status.
        opening = self._events([writer.opening()], Usage(self.prompt.count), None if index else self._prompt_ids())
        async with aclosing(self._turns.stream(index)) as turn:
            async for events in turn:
                yield opening + self._events(writer.choices(events), writer.usage)
                opening = b""
        self._usages.append(writer.usage)
        if len(self._usages) == len(self._indexes):
            yield self._last_events(self._total_usage())

    async def _whole_choice(self, index: int) -> Json:
        style, events = self._style, await self._turns.whole(index)
        output = Output(events)
        self._usages.append(output.finished.usage)
        choice: Json = {
            "index": index,
            "message": self._message(output),
            "logprobs": None,
            "finish_reason": FINISH_REASONS[output.finished.reason],
        }
        batches = [event for event in events if type(event) is Sampled] if style.token_ids else []
        if style.logprob_entry:
            scored_events = batches if style.token_ids else [event for event in events if type(event) is Text]
            scored = [each for event in scored_events for each in event.logprobs]
            choice["logprobs"] = logprobs_of(LongArray(scored, style.logprob_entry))
        if style.token_ids:
            choice |= id_fields(batches)
        return choice

    def _message(self, output: Output) -> Json:
        style, calls, content = self._style, output.of_kind(Kind.CALL), output.text(Kind.PREAMBLE, Kind.ANSWER)
        # Clients expect text wherever there is no call.
        message: Json = {"role": "assistant", "content": content or (None if calls else ""), "refusal": None}
        if style.reasoning_field and (reasoning := output.text(Kind.REASONING)):
            message[style.reasoning_field] = reasoning
        if calls:
            message["tool_calls"] = [
                tool_call(call.call_id, call.name, call.text, is_custom=call.name in style.custom_tools)
                for call in calls
            ]
        return message

    def _prompt_ids(self) -> Json:
        """They include what the gateway has written of the first header."""
        if not self._style.token_ids:
            return {}
        plan = self._turns.plan
        return {"prompt_token_ids": PackedIds.join([plan.prompt, plan.opening]).as_json()}

    def _total_usage(self) -> Usage:
        """The choices share one prompt."""
        usages = self._usages
        completion, reasoning = sum(usage.completion for usage in usages), sum(usage.reasoning for usage in usages)
        return Usage(usages[0].prompt, min(usage.cached for usage in usages), completion, reasoning)

    def _usage_fields(self, usage: Usage) -> Json:
        return super()._usage_fields(usage) | {"completion_tokens_details": {"reasoning_tokens": usage.reasoning}}
