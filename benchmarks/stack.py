"""The whole stack: the gateway and vLLM's Rust front end together, beside `vllm serve` as it comes."""

import contextlib
import statistics
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import compare
from benchmarks.inputs import turns
from benchmarks.peers import front_ends
from benchmarks.report import figure, table
from benchmarks.rig import site
from benchmarks.rig.client import Client
from benchmarks.rig.dialects import request
from harness.gateway import free_port

_TITLES = {
    "vllm-python": "`vllm serve`",
    "gateway": "Gateway and Rust front end",
    "gateway-completions": "The same without `--enable-scale-out`",
}
_WORD, _RESULT_TOKENS, _TURNS = "Harbour", 1500, 40


class _Together:
    """The gateway's process and the front end's, metered as one."""

    def __init__(self, *processes):
        self._processes = processes

    def cpu(self):
        return sum(process.cpu() for process in self._processes)

    def rss(self):
        return sum(process.rss() for process in self._processes)


@contextlib.asynccontextmanager
async def _gateway_and_rust(options, *flags):
    async with front_ends.start("vllm-rust", options.peers, *flags) as vllm:
        port = free_port()
        with (
            tempfile.TemporaryDirectory() as folder,
            site.serve(options.command, Path(folder), port, "--backend", vllm.url) as gateway,
        ):
            async with contextlib.aclosing(Client(gateway, port, vllm.script_file)) as client:
                await site.first_reply(client)
                client.process = _Together(gateway, vllm.process)
                yield client


def _short_prompts(texts, options):
    return [request("chat", texts.english(50)) for _ in range(10 + options.times(100))], 10


def _agent_prompts(texts, options):
    tools, task = turns.tools(20), texts.salt()
    results = [texts.english(_RESULT_TOKENS) for _ in range(_TURNS)]
    return [request("chat", turns.history(task, results[:turn]), tools=tools) for turn in range(20, _TURNS + 1)], 11


async def _first_token(prompts, client, texts, options):
    """The engine core writes its header and first word at once, so the wait is all the front ends'."""
    turn = turns.answer(f"{_WORD} lights", reasoning="")
    client.say(turn, pace=0.01, head=len(turn.ids) - 2)
    (requests, untimed), waits = prompts(texts, options), []
    for each in requests:
        client.check(reply := await client.send(each))
        waits.append(next(at - reply.sent_at for at, piece in reply.pieces if _WORD[:3].encode() in piece) * 1e3)
    return {"unit": "ms", "median": statistics.median(waits[untimed:]), "runs": waits[untimed:]}


def _cpu(name):
    what, unit, _ = compare.WORKLOADS[name]
    return what, f"CPU, {unit}", partial(compare.measure, name)


WORKLOADS = {
    **{f"stack:{name}": _cpu(name) for name in ("stream", "short", "agent")},
    "stack:first_token": ("First token of a short prompt", "ms", partial(_first_token, _short_prompts)),
    "stack:first_token_agent": ("First token of the agent's turns", "ms", partial(_first_token, _agent_prompts)),
}


async def run(names, options):
    if not options.peers:
        return []
    starters = {
        "vllm-python": partial(front_ends.start, "vllm-python", options.peers),
        "gateway": partial(_gateway_and_rust, options, "--enable-scale-out"),
        "gateway-completions": partial(_gateway_and_rust, options),
    }
    return await compare.side_by_side(starters, {name: WORKLOADS[name][2] for name in names}, options)


def markdown(rows):
    if not rows:
        return "It needs the peers: `make bench-peers ARGS=stack`."
    medians, lines = {(row["workload"], row["front_end"]): row.get("median") for row in rows}, []
    for name in dict.fromkeys(row["workload"] for row in rows):
        alone, ours, _ = values = [medians[name, front_end] for front_end in _TITLES]
        cells = [figure(value) if value else "failed" for value in values]
        lines.append([f"`{name}`", *WORKLOADS[name][:2], *cells, f"{ours / alone:.2f}" if ours and alone else ""])
    return table(["Workload", "What", "Unit", *_TITLES.values(), "Gateway and Rust / `vllm serve`"], lines)
