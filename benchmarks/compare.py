"""The gateway's CPU beside that of other front ends."""

import contextlib
import itertools
import statistics
from functools import partial

from benchmarks.inputs import turns
from benchmarks.inputs.texts import Texts, prose
from benchmarks.peers import front_ends
from benchmarks.report import figure, table
from benchmarks.rig import site
from benchmarks.rig.dialects import request
from benchmarks.rig.runs import recorded

_RESULT_TOKENS, _TIMED_TURNS = 1500, 10


async def stream(client, texts, is_light, dialect="chat", streams=64, interval=None, tokens=500):
    client.say(turn := turns.story(tokens), pace=0.01, interval=interval)
    streams = 4 if is_light else streams
    sample = await client.measure([request(dialect, f"Tell me story number {n}.") for n in range(streams)], streams)
    return sample.cpu / (streams * len(turn.ids)) * 1e6, sample


async def short(client, texts, is_light, dialect="chat"):
    client.say(turns.call())
    count, tools = 64 if is_light else 1000, turns.tools(1)
    requests = [request(dialect, prose(50, texts.salt()), stream=False, tools=tools) for _ in range(count)]
    sample = await client.measure(requests, at_once=32)
    return sample.cpu / count * 1e6, sample


async def agent(client, texts, is_light, dialect="chat", new_text=None):
    """The last ten of 40 turns are timed. With `new_text`, each of them has a history of its own."""
    client.say(turns.call())
    last, tools, task = _TIMED_TURNS if is_light else 40, turns.tools(20), texts.salt()
    results, requests = [texts.english(_RESULT_TOKENS) for _ in range(last)], []
    for turn in range(last - _TIMED_TURNS + 1 if new_text else 1, last + 1):
        so_far = [new_text(texts, _RESULT_TOKENS) for _ in range(turn)] if new_text else results[:turn]
        messages = turns.history(task, so_far)
        requests.append(request(dialect, messages, tools=tools, least_prompt_tokens=turn * _RESULT_TOKENS))
    await client.measure(requests[:-_TIMED_TURNS])
    sample = await client.measure(requests[-_TIMED_TURNS:])
    return sample.cpu / _TIMED_TURNS * 1e3, sample


_TOKEN, _SHORT, _AGENT = "µs a token", "µs a request", "ms a request"
WORKLOADS = {
    "stream": ("64 streams of 500 tokens, a token every 10 ms", _TOKEN, stream),
    "stream:responses": ("The same, through Responses", _TOKEN, partial(stream, dialect="responses")),
    "stream_single": ("64 streams from an engine that can't batch frames", _TOKEN, partial(stream, interval=1)),
    "stream_light": ("16 streams", _TOKEN, partial(stream, streams=16)),
    "short": ("Short requests with one tool call, 32 at a time", _SHORT, short),
    "short:responses": ("The same, through Responses", _SHORT, partial(short, dialect="responses")),
    "agent": ("An agent with 20 tools and a history of up to 62,000 tokens", _AGENT, agent),
    "agent:responses": ("The same, through Responses", _AGENT, partial(agent, dialect="responses")),
    "agent_cold": ("New histories, all cut from one manual", _AGENT, partial(agent, new_text=Texts.english)),
    "agent_unseen": ("New histories, of source code that never repeats", _AGENT, partial(agent, new_text=Texts.code)),
}


async def run(names, options):
    starters = {"gateway": partial(site.gateway, options.command)}
    if options.peers:
        starters |= {
            name: partial(front_ends.start, name, options.peers) for name in front_ends.installed(options.peers)
        }
    return await side_by_side(starters, {name: partial(measure, name) for name in names}, options)


async def side_by_side(starters, workloads, options):
    """The front ends take turns at each workload, since a machine's speed drifts within minutes."""
    # Every front end gets the same text.
    rows, clients, texts = [], {}, {front_end: Texts() for front_end in starters}
    async with contextlib.AsyncExitStack() as stack:
        for (name, workload), (front_end, start) in itertools.product(workloads.items(), starters.items()):
            with recorded(rows, front_end=front_end, workload=name) as row:
                if front_end not in clients:
                    clients[front_end] = await stack.enter_async_context(start())
                row |= await workload(clients[front_end], texts[front_end], options)
    return rows


async def measure(name, client, texts, options):
    _, unit, workload = WORKLOADS[name]
    if options.quick and unit == _TOKEN:
        workload = partial(workload, tokens=50)
    # The Rust front end takes hundreds of short requests to warm up.
    await workload(client, texts, is_light=options.quick or unit == _TOKEN)
    values = []
    for _ in range(options.repeats):
        value, sample = await workload(client, texts, is_light=options.quick)
        values.append(value)
    result = {"unit": unit, "median": statistics.median(values), "runs": values}
    return result | {"rss_mb": client.process.rss() / 2**20, **sample.details}


def ratios(rows):
    """For each workload, the gateway's cost over the cheapest peer's, and that peer's title."""
    measured, found = [row for row in rows if "median" in row], {}
    for ours in (row for row in measured if row["front_end"] == "gateway"):
        if peers := [row for row in measured if row["workload"] == ours["workload"] and row is not ours]:
            best = min(peers, key=lambda row: row["median"])
            found[ours["workload"]] = ours["median"] / best["median"], front_ends.TITLES[best["front_end"]]
    return found


def markdown(rows):
    cells, against = {(row["workload"], row["front_end"]): row for row in rows}, ratios(rows)
    columns = list(dict.fromkeys(row["front_end"] for row in rows))
    head = ["Workload", "What", "Unit", *(front_ends.TITLES.get(column, "Gateway") for column in columns)]
    lines = []
    for name in dict.fromkeys(row["workload"] for row in rows):
        line = [f"`{name}`", *WORKLOADS[name][:2], *(_cell(cells[name, column]) for column in columns)]
        lines.append([*line, f"{against[name][0]:.2f}" if name in against else ""])
    lines.append(["", "Resident memory after each workload", "MB", *(_memory(rows, each) for each in columns), ""])
    text = table([*head, "Gateway / best peer"], lines) if against else table(head, [line[:-1] for line in lines])
    if any(row.get("drops_reasoning") for row in rows):
        text += "\n\n† Its replies left the reasoning out."
    return text


def _cell(row):
    return "failed" if "failed" in row else figure(row["median"]) + " †" * row.get("drops_reasoning", False)


def _memory(rows, front_end):
    sizes = sorted(round(row["rss_mb"]) for row in rows if row["front_end"] == front_end and "rss_mb" in row)
    return "-".join(f"{size:,}" for size in sorted({*sizes[:1], *sizes[-1:]}))
