"""Chat replies, streamed and whole."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from gateway.api import sse
from gateway.api.chat.deltas import FINISH_REASONS, ChatStyle, Choice, DeltaWriter, logprobs_of, tool_call, usage_of
from gateway.api.chat.token_ids import id_fields, scores_of
from gateway.api.errors import error_body
from gateway.api.fields import Json
from gateway.api.long_json import LongArray
from gateway.core.errors import GatewayError
from gateway.core.events import Kind, Sampled, Text, Usage
from gateway.core.object_ids import new_id
from gateway.core.output import Output
from gateway.core.tasks import PrefetchedStream, gather_or_cancel, merge_streams
from gateway.core.token_ids import PackedIds
from gateway.turn.runner import Turns


class ChatReply:
    """Writes the turns of a request's choices as one completion."""

    def __init__(self, style: ChatStyle, model: str, turns: Turns) -> None:
        self.prompt = turns.plan.prompt
        self._turns = turns
        self.id = new_id("chatcmpl", "-")
        self._style = style
        self._envelope = {"id": self.id, "created": int(time.time()), "model": model}
        self._indexes = range(turns.plan.options.choices)
        # Of the choices that have finished.
        self._usages: dict[int, Usage] = {}

    async def whole(self) -> Json:
        choices = await gather_or_cancel([self._whole_choice(index) for index in self._indexes])
        return (
            self._envelope
            | {"object": "chat.completion", "choices": choices, "usage": self._usage()}
            | self._prompt_ids()
        )

    async def stream(self) -> PrefetchedStream[bytes]:
        return await PrefetchedStream(self.chunks()).started(sse.OPENING_SECONDS)

    def chunks(self) -> AsyncGenerator[bytes]:
        return merge_streams([self._chunks_of(index) for index in self._indexes])

    def failure(self, error: GatewayError) -> bytes:
        """No `[DONE]` follows, so that no client takes the stream for complete."""
        return sse.data_event(error_body(error))

    def keep_alive(self) -> bytes:
        return sse.COMMENT

    def adapt_chunk(self, choice: Choice) -> Choice:
        return choice

    def adapt_whole(self, choice: Json) -> Json:
        return choice

    async def _chunks_of(self, index: int) -> AsyncGenerator[bytes]:
        style = self._style
        envelope: Json = self._envelope | {"object": "chat.completion.chunk"}
        envelope |= {"usage": None} if style.include_usage else {}
        # Cut from the serialiser's own output, so that the envelope is encoded once and not for each token.
        before, _, after = sse.data_event(envelope | {"choices": [None]}).rpartition(b"null")
        writer = DeltaWriter(index, style)
        opening = envelope | {"choices": [writer.opening()]} | (self._prompt_ids() if index == 0 else {})
        opening |= {"usage": usage_of([Usage(self.prompt.count)])} if style.continuous_usage else {}
        parts = [sse.data_event(opening)]
        async with aclosing(self._turns.stream(index)) as turn:
            async for events in turn:
                for choice in map(self.adapt_chunk, writer.choices(events)):
                    if style.continuous_usage:
                        parts.append(
                            sse.data_event(envelope | {"choices": [choice], "usage": usage_of([writer.usage])})
                        )
                    else:
                        parts += (before, sse.encode(choice), after)
                yield b"".join(parts)
                parts.clear()
        self._usages[index] = writer.usage
        if len(self._usages) == len(self._indexes):
            usage = sse.data_event(envelope | {"choices": [], "usage": self._usage()}) if style.include_usage else b""
            yield usage + sse.DONE

    async def _whole_choice(self, index: int) -> Json:
        style, events = self._style, await self._turns.whole(index)
        output = Output(events)
        self._usages[index] = output.finished.usage
        choice: Json = {
            "index": index,
            "message": self._message(output),
            "logprobs": None,
            "finish_reason": FINISH_REASONS[output.finished.reason],
        }
        batches = [event for event in events if type(event) is Sampled] if style.token_ids else []
        if style.logprob_entry:
            of_content = (each for text in events if type(text) is Text for each in text.logprobs)
            scored = scores_of(batches) if style.token_ids else list(of_content)
            choice["logprobs"] = logprobs_of(LongArray(scored, style.logprob_entry))
        if style.token_ids:
            choice |= id_fields(batches)
        return self.adapt_whole(choice)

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

    def _usage(self) -> Json:
        return usage_of(list(self._usages.values()))
