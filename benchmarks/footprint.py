"""Memory, start-up, the time added to a first token, and how long a large prompt holds other streams up."""

import asyncio
import gc
import statistics
import time
from dataclasses import replace
from itertools import count, pairwise

import msgspec

from benchmarks import compare
from benchmarks.inputs import turns
from benchmarks.inputs.texts import Texts
from benchmarks.report import figure, table
from benchmarks.rig import site
from benchmarks.rig.dialects import request
from benchmarks.rig.processes import Failure
from benchmarks.rig.runs import recorded
from harness.script import MODEL

_MB = 2**20
_STREAMS = 1000
_COLD_TOKENS = 120_000
_MESSAGES = 15_000
_PACE = 0.005
_WORD = "Harbour"
# The large prompts go to an engine of their own, so that only the gateway can hold the other streams up.
TWO_MODELS = site.Setup(engines=2, config=f'[models."{MODEL}"]\nbackend = "{{0}}"\n[models.other]\nbackend = "{{1}}"')


async def start_up(options):
    seconds, sizes = [], []
    for _ in range(options.repeats):
        async with site.gateway(options.command) as client:
            seconds.append(time.perf_counter() - client.process.started)
            sizes.append(client.process.rss() / _MB)
    return [("From exec to the first reply, with a new store", "s", seconds), ("A worker after that", "MB", sizes)]


async def agent_memory(options):
    figures, texts = [], Texts()
    async with site.gateway(options.command) as client:
        for name in ("agent", "agent_unseen"):
            for _ in range(options.repeats):
                await compare.WORKLOADS[name][2](client, texts, is_light=options.quick)
            figures.append((f"A worker after `{name}`", "MB", [client.process.rss() / _MB]))
    return figures


async def stream_memory(options):
    figures = []
    for dialect in ("chat", "responses"):
        sizes = [await _bytes_a_stream(options, dialect) / 1024 for _ in range(options.repeats)]
        figures.append((f"Each of {_STREAMS:,} open streams, {dialect.title()}", "KB", sizes))
    return figures


async def _bytes_a_stream(options, dialect):
    """In a new process each time, since a used one has memory to spare."""
    requests = [request(dialect, f"Tell me story number {number}.") for number in range(_STREAMS)]
    async with site.gateway(options.command) as client:
        client.say(turn := turns.story(40))
        await client.measure(requests[:8], at_once=8)
        client.say(turn, pace=0.1)
        before, sizes = client.process.rss(), {}
        streams = asyncio.create_task(client.measure(requests, at_once=_STREAMS))
        while not streams.done():
            sizes[time.perf_counter()] = client.process.rss()
            await asyncio.sleep(0.2)
    replies = streams.result().replies
    opened, closed = max(reply.pieces[0][0] for reply in replies), min(reply.pieces[-1][0] for reply in replies)
    if not (while_open := [size for at, size in sizes.items() if opened < at < closed]):
        raise Failure("the streams were never all open at once")
    return (max(while_open) - before) / _STREAMS


async def first_token_wait(client, texts):
    """In milliseconds, with the reply. The engine sends its header and first word at once."""
    turn = turns.answer(f"{_WORD} lights", reasoning="")
    client.say(turn, pace=_PACE, head=len(turn.ids) - 2)
    reply = await client.send(request("chat", texts.english(50)))
    return _first_text(reply), reply


async def first_token(options):
    """Requests straight to the engine and through the gateway alternate."""
    texts, direct, through = Texts(), [], []
    async with site.gateway(options.command) as client:
        for _ in range(20 + options.times(300)):
            wait, reply = await first_token_wait(client, texts)
            prompt = list(range(1000, 1000 + client.check(reply)["prompt_tokens"]))
            bare = replace(reply.request, body=msgspec.json.encode({"prompt": prompt, "stream": True}))
            direct.append(_first_text(await client.post(f"{client.engines[0]}/v1/completions", bare)))
            through.append(wait)
    direct, through = statistics.median(direct[20:]), statistics.median(through[20:])
    return [
        ("First token of a short prompt, straight from the engine", "ms", [direct]),
        ("Added by the gateway", "ms", [through - direct]),
    ]


def _first_text(reply):
    return next(at - reply.sent_at for at, piece in reply.pieces if _WORD[:3].encode() in piece) * 1e3


async def stall(options):
    texts, tools, figures = Texts(), turns.tools(20), []
    numbers = count(step=_MESSAGES)
    cold = {"model": "other", "least_prompt_tokens": _COLD_TOKENS * 0.98}

    def history():
        return turns.history(texts.salt(), [texts.code(_COLD_TOKENS // 80) for _ in range(80)])

    def short_messages():
        start = next(numbers)
        return [{"role": ("assistant", "user")[at % 2], "content": str(start + at)} for at in range(_MESSAGES)]

    prompts = {
        "no other request": lambda: None,
        "120,000 new tokens of code in one message": lambda: request("chat", texts.code(_COLD_TOKENS), **cold),
        "as many of Chinese": lambda: request("chat", texts.chinese(_COLD_TOKENS), **cold),
        "as many in 80 tool results": lambda: request("chat", history(), tools=tools, **cold),
        "the same through Responses": lambda: request("responses", history(), tools=tools, **cold),
        f"{_MESSAGES:,} new short messages": lambda: request("chat", short_messages(), model="other"),
    }
    async with site.gateway(options.command, TWO_MODELS) as client:
        client.say(turns.answer(texts.english(160), reasoning=""), pace=_PACE)
        await _longest_gap(client, request("chat", "Hello", model="other"))
        for name, made in prompts.items():
            gaps = [await _longest_gap(client, made()) for _ in range(options.times(9))]
            figures.append((f"Longest extra gap in four streams: {name}", "ms", gaps))
    return figures


async def _longest_gap(client, large):
    """Beyond the pace, in milliseconds, from when `large` is sent until the streams end."""
    # A collection in this process would look like a stall.
    gc.disable()
    try:
        streams = asyncio.create_task(client.send_all([request("chat", "Go on.")] * 4, at_once=4))
        await asyncio.sleep(0.1)
        sent_at = time.perf_counter()
        others = [await client.send(large)] if large else []
        replies = await streams
    finally:
        gc.enable()
    for reply in (*replies, *others):
        client.check(reply)
    if others and others[0].pieces[0][0] > min(reply.pieces[-1][0] for reply in replies):
        raise Failure("the streams ended before the large prompt was rendered")
    gaps = [end - start for reply in replies for (start, _), (end, _) in pairwise(reply.pieces) if end > sent_at]
    return (max(gaps) - _PACE) * 1e3


WORKLOADS = {each.__name__: each for each in (start_up, agent_memory, stream_memory, first_token, stall)}


async def run(names, options):
    rows = []
    for name in names:
        with recorded(rows, workload=name) as row:
            row["figures"] = [
                {"what": what, "unit": unit, "median": statistics.median(runs), "worst": max(runs), "runs": runs}
                for what, unit, runs in await WORKLOADS[name](options)
            ]
    return rows


def markdown(rows):
    lines = []
    for row in rows:
        if "failed" in row:
            lines.append([f"`{row['workload']}`", "", "failed", ""])
        for each in row.get("figures", ()):
            worst = figure(each["worst"]) if len(each["runs"]) > 1 else ""
            lines.append([each["what"], each["unit"], figure(each["median"]), worst])
    return table(["What", "Unit", "Median", "Worst"], lines)
