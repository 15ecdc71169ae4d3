"""The prefix cache's hit rate for agents: on one engine, behind the gateway's routing, and round-robin.

Usage, after `make test`: .venv/bin/python -m benchmarks.routing [--agents 64] [--cache-tokens 600000]
"""

import argparse
import asyncio
import contextlib
import itertools
import random
from collections import Counter

import aiohttp
import uvloop

from harness.engine import SimulatedEngine
from harness.engine.simulated_model import TOOL
from harness.gateway import Gateway, wait_for
from harness.harmony import tool

ENGINES = 4
TASKS_AN_AGENT = 2
SECONDS_A_TOKEN = 0.005
WORDS = "file line test error value return import class list check build path name type call read".split()  # noqa: SIM905


def prose(chance, words):
    return " ".join(chance.choices(WORDS, k=words))


SYSTEM = {"role": "system", "content": prose(random.Random("system"), 1000)}
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [
    tool(name, PARAMETERS, description=prose(random.Random(name), 100))
    for name in (TOOL, "write_file", "search", "run", "list_folder")
]


async def work_on(task, http, models, key_of, tokens):
    """The same task has the same turns in every run."""
    chance = random.Random(task)
    messages = [SYSTEM, {"role": "user", "content": f"Task {task}: {prose(chance, 100)}"}]
    for _ in range(chance.randint(6, 18)):
        # The tool's time to run.
        await asyncio.sleep(chance.uniform(0, 0.4))
        body = {"model": next(models), "messages": messages, "tools": TOOLS, "prompt_cache_key": key_of(task)}
        async with http.post("/v1/chat/completions", json=body) as response:
            reply = await response.json()
        usage, message = reply["usage"], reply["choices"][0]["message"]
        tokens.update(requests=1, input=usage["prompt_tokens"], cached=usage["prompt_tokens_details"]["cached_tokens"])
        result = prose(chance, chance.randint(100, 1000))
        messages += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result}]


async def run_agents(url, agents, models, key_of):
    tasks, tokens = iter(range(agents * TASKS_AN_AGENT)), Counter()
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as http:

        async def agent():
            for task in tasks:
                await work_on(task, http, models, key_of, tokens)

        await asyncio.gather(*(agent() for _ in range(agents)))
    return tokens


def measure(arguments, pools, engines_a_pool, key_of=lambda _: None):
    """Requests go round the pools. All engines together have the same cache in every run, and start with it empty."""
    count = pools * engines_a_pool
    options = {"seconds_a_token": SECONDS_A_TOKEN, "cache_tokens": arguments.cache_tokens // count}
    with contextlib.ExitStack() as stack:
        urls = [stack.enter_context(SimulatedEngine(**options)).url for _ in range(count)]
        config = "".join(f"[models.pool{number}]\nbackend = {urls[number::pools]}\n" for number in range(pools))
        gateway = stack.enter_context(Gateway("--date", "2026-03-14", config=config))
        wait_for(lambda: gateway.metric("engine_up") == count)
        models = itertools.cycle(f"pool{number}" for number in range(pools))
        return uvloop.run(run_agents(gateway.url, arguments.agents, models, key_of))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=64)
    parser.add_argument("--cache-tokens", type=int, default=600_000, help="of all engines together")
    arguments = parser.parse_args()
    setups = {
        "One engine": (1, 1),
        "Four, routed, no key": (1, ENGINES),
        "Four, routed, a key a task": (1, ENGINES, str),
        "Four, routed, one key for all": (1, ENGINES, lambda _: "agent"),
        "Four, round-robin": (ENGINES, 1),
    }
    print(f"{'':30}{'Requests':>9}{'Input tokens':>14}{'Hit rate':>10}{'Of one engine':>15}")
    best = None
    for name, setup in setups.items():
        tokens = measure(arguments, *setup)
        rate = tokens["cached"] / tokens["input"]
        best = best or rate
        print(f"{name:30}{tokens['requests']:9}{tokens['input']:14,}{rate:10.1%}{rate / best:15.1%}", flush=True)


if __name__ == "__main__":
    main()
