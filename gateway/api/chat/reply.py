"""Chat replies, streamed and whole."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

import msgspec

from gateway.api.chat.deltas import TEXT_FIELDS, Choice, DeltaWriter, Style, logprobs_of, usage_of
from gateway.api.delivery import interleave
from gateway.api.errors import error_body
from gateway.api.fields import Json
from gateway.core.errors import GatewayError
from gateway.core.events import Event
from gateway.core.object_ids import new_id

_encode = msgspec.json.Encoder().encode


def _envelope(kind: str, model: str) -> Json:
    return {"id": new_id("chatcmpl", "-"), "object": kind, "created": int(time.time()), "model": model}


def _event(payload: Json) -> bytes:
    return b"data: %b\n\n" % _encode(payload)


def error_event(error: GatewayError) -> bytes:
    """No `[DONE]` follows, so that no client takes the stream for complete."""
    return _event(error_body(error))


def stream_reply(
    turns: Sequence[AsyncGenerator[list[Event]]], model: str, style: Style, include_usage: bool
) -> AsyncGenerator[bytes]:
    envelope = _envelope("chat.completion.chunk", model) | ({"usage": None} if include_usage else {})
    # Cut from the serialiser's own output, so that the envelope is encoded once and not for each token.
    before, _, after = _event(envelope | {"choices": [None]}).rpartition(b"null")
    writers = [DeltaWriter(index, style) for index in range(len(turns))]
    unfinished = set(writers)

    async def chunks_of(writer: DeltaWriter, turn: AsyncGenerator[list[Event]]) -> AsyncGenerator[bytes]:
        parts = [before, _encode(writer.opening()), after]
        async with aclosing(turn):
            async for events in turn:
                for choice in writer.choices(events):
                    parts += (before, _encode(choice), after)
                yield b"".join(parts)
                parts.clear()
        unfinished.remove(writer)
        if not unfinished:
            usage = {"choices": [], "usage": usage_of([writer.usage for writer in writers])}
            yield (_event(envelope | usage) if include_usage else b"") + b"data: [DONE]\n\n"

    streams = [chunks_of(writer, turn) for writer, turn in zip(writers, turns, strict=True)]
    return streams[0] if len(streams) == 1 else interleave(streams)


def whole_reply(turns: Sequence[list[Event]], model: str, style: Style) -> Json:
    writers = [DeltaWriter(index, style) for index in range(len(turns))]
    choices = [_added_up(writer.choices(events), style) for writer, events in zip(writers, turns, strict=True)]
    usage = usage_of([writer.usage for writer in writers])
    return _envelope("chat.completion", model) | {"choices": choices, "usage": usage}


def _added_up(choices: list[Choice], style: Style) -> Json:
    texts: dict[str, list[str]] = {}
    calls: list[tuple[Json, list[str]]] = []
    logprobs: list[Json] = []
    for choice in choices:
        for field, value in choice.delta.items():
            if isinstance(value, str):
                texts.setdefault(field, []).append(value)
                continue
            call = {"function": value} if style.legacy_calls else value[0]
            kind = "custom" if "custom" in call else "function"
            if "name" in call[kind]:
                calls.append((call, []))
            calls[-1][1].append(call[kind][TEXT_FIELDS[kind]])
        if choice.logprobs:
            logprobs += choice.logprobs["content"]
    message: Json = {"role": "assistant", "content": None, "refusal": None}
    message.update((field, "".join(pieces)) for field, pieces in texts.items())
    for call, pieces in calls:
        call.pop("index", None)
        kind = call.get("type", "function")
        call[kind][TEXT_FIELDS[kind]] = "".join(pieces)
        if style.legacy_calls:
            message["function_call"] = call["function"]
        else:
            message.setdefault("tool_calls", []).append(call)
    if not calls and message["content"] is None:
        # Clients expect text wherever there is no call.
        message["content"] = ""
    last = choices[-1]
    scored = logprobs_of(logprobs) if style.logprobs else None
    return {"index": last.index, "message": message, "logprobs": scored, "finish_reason": last.finish_reason}
