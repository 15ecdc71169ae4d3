"""The largest legal requests: how long each holds another stream up, and the memory that it takes."""

import asyncio
import contextlib
import multiprocessing
import time

import httpx

from benchmarks.footprint import TWO_MODELS
from benchmarks.inputs import turns
from benchmarks.inputs.texts import Texts
from benchmarks.report import figure, table
from benchmarks.rig import site
from benchmarks.rig.dialects import DIALECTS, PATHS, request
from benchmarks.rig.processes import Failure
from benchmarks.rig.runs import recorded
from gateway.core import bounds

_MB = 2**20
_PACE = 0.005
# Enough for ten minutes.
_WATCHED_TOKENS = 120_000
_SHORT = turns.answer("Yes.")


def _scored(dialect, tokens, **fields):
    def make(size):
        turn = turns.answer(Texts().english(size(tokens)), reasoning="")
        asks = {"logprobs": True} if dialect == "chat" else {"include": ["message.output_text.logprobs"]}
        return turn, request(dialect, "Go on.", model="other", top_logprobs=bounds.TOP_LOGPROBS, **asks, **fields)

    return make


def _messages(dialect):
    def make(size):
        # Short enough for all of them to fit the context.
        count = size(bounds.MESSAGES)
        messages = [
            {"role": ("user", "assistant")[(count - 1 - at) % 2], "content": str(at % 1000)} for at in range(count)
        ]
        return _SHORT, request(dialect, messages, model="other", least_prompt_tokens=4 * count)

    return make


def _image(dialect):
    def make(size):
        data = "iVBORw0K" * size(30 * _MB // 8)
        url = f"data:image/png;base64,{data}"
        part = {
            "chat": {"type": "image_url", "image_url": {"url": url}},
            "responses": {"type": "input_image", "image_url": url},
            "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        }[dialect]
        stored = {"store": True} if dialect == "responses" else {}
        return _SHORT, request(dialect, [{"role": "user", "content": [part]}], model="other", **stored)

    return make


def _tools(dialect, strict=False):
    def make(size):
        tools = turns.tools(size(bounds.TOOLS), Texts().salt(), strict)
        return turns.call(), request(
            dialect, "Search.", model="other", tools=tools, least_prompt_tokens=30 * len(tools)
        )

    return make


def _raw(dialect, prompts, tokens, stream=False, **fields):
    def make(size):
        texts = [" word" * size(tokens)] * size(prompts)
        several = {"prompt": texts} if prompts > 1 else {}
        return _SHORT, request(dialect, texts[0], model="other", stream=stream, **several, **fields)

    return make


# Each is what it measures, and a maker of the engine's turn and the request.
WORKLOADS = {
    "large_choices": (
        "128 choices of 2,000 tokens with 20 candidates each, whole",
        _scored("chat", 2000, n=bounds.CHOICES, stream=False),
    ),
    **{
        f"large_logprobs{suffix}:{dialect}": (
            f"20,000 tokens with 20 candidates each, {how}",
            _scored(dialect, 20_000, stream=how == "streamed"),
        )
        for dialect in ("chat", "responses")
        for suffix, how in (("", "streamed"), ("_whole", "whole"))
    },
    "large_logprobs_stored": ("The same, whole and stored", _scored("responses", 20_000, stream=False, store=True)),
    **{f"large_history:{dialect}": ("20,000 messages", _messages(dialect)) for dialect in DIALECTS},
    **{f"large_body:{dialect}": ("An image of 30 MB", _image(dialect)) for dialect in DIALECTS},
    **{f"large_tools:{dialect}": ("1,024 new tools", _tools(dialect)) for dialect in DIALECTS},
    "large_prompts": (
        "1,024 prompts of 1,900 tokens, echoed",
        _raw("completions", bounds.RAW_CHOICES, 1900, echo=True),
    ),
    "large_prompt_logprobs": (
        "A prompt of 19,000 tokens with 20 candidates each",
        _raw("completions", 1, 19_000, prompt_logprobs=bounds.TOP_LOGPROBS, max_tokens=1),
    ),
    "large_echo_logprobs": (
        "A prompt of 130,000 tokens, echoed with a candidate each, streamed",
        _raw("completions", 1, 130_000, stream=True, echo=True, logprobs=1, max_tokens=1),
    ),
    "large_echo_logprobs_many": (
        "256 prompts of 1,900 tokens, echoed with a candidate each",
        _raw("completions", 256, 1900, echo=True, logprobs=1, max_tokens=1),
    ),
    "large_tokenize": ("A text of 2,000,000 tokens", _raw("tokenize", 1, bounds.COUNTED_TOKENS)),
    "large_detokenize": ("249,000 ids", _raw("detokenize", 1, 249_000)),
    "large_tools_strict": ("1,024 new strict tools", _tools("chat", strict=True)),
}


def _watch(url, longest_gap, is_streaming):
    """Reads one long stream. It has its own process, or handling the large request would look like a gap."""
    with httpx.stream("POST", url, content=request("chat", "Go on.").body, timeout=None, trust_env=False) as reply:
        last = None
        for _ in reply.raise_for_status().iter_raw():
            now = time.perf_counter()
            longest_gap.value = max(longest_gap.value, now - (last or now))
            last = now
            is_streaming.set()


@contextlib.asynccontextmanager
async def _other_stream(client):
    """Gives the longest gap so far, in seconds."""
    context = multiprocessing.get_context("spawn")
    longest_gap, is_streaming = context.Value("d", lock=False), context.Event()
    client.say(turns.answer(" word" * _WATCHED_TOKENS, reasoning=""), pace=_PACE, interval=1)
    watcher = context.Process(target=_watch, args=(client.url + PATHS["chat"], longest_gap, is_streaming))
    watcher.start()
    try:
        if not await asyncio.to_thread(is_streaming.wait, 120):
            raise Failure("the other stream did not begin")
        await asyncio.sleep(0.2)
        longest_gap.value = 0
        yield longest_gap
        if not watcher.is_alive():
            raise Failure("the other stream ended before the large request")
    finally:
        watcher.kill()
        watcher.join()


async def _measure(options, make):
    """In a new process each time, since a used one has memory to spare."""
    turn, large = make(options.times)
    async with site.gateway(options.command, TWO_MODELS) as client:
        async with _other_stream(client) as longest_gap:
            client.say(turn)
            before = client.process.reset_peak_rss()
            reply = await client.send(large)
            # For what follows the last byte, such as freeing the reply.
            await asyncio.sleep(0.5)
            gap, peak = longest_gap.value - _PACE, client.process.peak_rss() - before
        client.check(reply)
    sizes = {"request_mb": len(large.body), "reply_mb": sum(len(piece) for _, piece in reply.pieces), "peak_mb": peak}
    return {"gap_ms": gap * 1e3, **{name: size / _MB for name, size in sizes.items()}}


async def run(names, options):
    rows = []
    for name in names:
        with recorded(rows, workload=name) as row:
            row |= await _measure(options, WORKLOADS[name][1])
    return rows


def markdown(rows):
    columns = {
        "gap_ms": "Longest extra gap in another stream, ms",
        "request_mb": "Request, MB",
        "reply_mb": "Reply, MB",
        "peak_mb": "Extra memory at the peak, MB",
    }
    lines = [
        [f"`{row['workload']}`", WORKLOADS[row["workload"]][0]]
        + ["failed" if "failed" in row else figure(row[name]) for name in columns]
        for row in rows
    ]
    return table(["Workload", "What", *columns.values()], lines)
