"""A request's prompt and its turn's raw output, as the inspector shows them."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from gateway.api import sse
from gateway.api.body import parse_without_stall
from gateway.api.chat.reply import ChatReply
from gateway.api.dialect import AnyDialect
from gateway.api.fields import Json
from gateway.api.inspector.dialects import AnyRequest, guess_dialect
from gateway.api.pipeline import Pipeline
from gateway.core.context import RequestContext
from gateway.core.errors import GatewayError, InvalidRequest
from gateway.core.stats import RequestStats
from gateway.core.token_ids import PackedIds
from gateway.store.captures import Capture
from gateway.turn.inspection import shown_output, shown_prompt


async def rendered(
    raw: bytes, name: str | None, dialects: Mapping[str, AnyDialect], pipeline: Pipeline, context: RequestContext
) -> Json:
    """Without the dialect's `name`, the body's fields decide."""
    dialect = dialects.get(name or guess_dialect(await parse_without_stall(raw, AnyRequest)))
    if dialect is None:
        raise InvalidRequest(f"Invalid value for 'dialect': it must be one of {', '.join(dialects)}.", param="dialect")
    preview = await pipeline.preview(dialect, await parse_without_stall(raw, dialect.request_type), context)
    shown = await asyncio.to_thread(shown_prompt, PackedIds.join([preview.prompt, preview.opening]))
    return {"dialect": dialect.name, "model": context.stats.model, **shown}


async def inspected(reply: ChatReply, stats: RequestStats) -> AsyncGenerator[bytes]:
    """Streams a Chat reply between its prompt and its raw output."""
    planned_at = time.monotonic()
    yield sse.named_event("prompt", await asyncio.to_thread(shown_prompt, reply.prompt))
    try:
        async with aclosing(reply.stream()) as chunks:
            async for chunk in chunks:
                yield chunk
    except GatewayError as error:
        # The output of a failed turn is the one most worth seeing.
        stats.error = error
        yield reply.failure(error)
    turn = stats.turns[0]
    moments = {"render_ms": planned_at, "first_token_ms": stats.first_token, "total_ms": time.monotonic()}
    timings = {name: moment and round((moment - stats.started) * 1000, 1) for name, moment in moments.items()}
    output = await asyncio.to_thread(shown_output, turn.log.ids, turn.repairs)
    yield sse.named_event(
        "output", output | {"timings": timings, "usage": turn.usage, "restored_reasoning": stats.restored}
    )


def shown_capture(capture: Capture, turn_index: int) -> Json:
    """Shows one of the request's turns. A request that was refused has none, and so no prompt and no output."""
    if turn_index >= max(1, len(capture.turns)):
        raise InvalidRequest(f"The request has {len(capture.turns)} turns, counted from 0.", param="turn")
    facts = ("request_id", "reply_id", "time", "key", "model", "status", "error")
    shown = {name: getattr(capture, name) for name in facts} | {"turns": len(capture.turns)}
    if not capture.turns:
        return shown | {"prompt": None, "output": None}
    turn = capture.turns[turn_index]
    output = shown_output(turn.output, turn.repairs) | {"usage": turn.usage}
    return shown | {"prompt": shown_prompt(capture.prompts[turn.prompt]), "output": output}
