"""The prompt tokens that an agent waits for, and its first token, on a real engine with and without warming.

Usage, after `make test`: .venv/bin/python -m benchmarks.caching [thread] [load] [--backend URL]

Without --backend, it runs llama-server with its default slots and cache on the scripted tiny model. Any engine must
serve that model, with a context of 32,768. A grammar makes it write each call, so every run has the same thread.
"""

import argparse
import asyncio
import contextlib
import json
import statistics
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.inputs.texts import prose
from benchmarks.report import figure, machine, table
from gateway.harmony import tokenizer
from harness import harmony, real_engines, tiny_model
from harness.gateway import Gateway

TURNS = 4
# The tokens of each call's arguments in a turn: five short ones, and an edit.
CALLS = (10, 10, 10, 10, 400, 10)
SYSTEM_TOKENS, QUESTION_TOKENS, RESULT_TOKENS = 1000, 50, 400
WORD = " line"
MODES = {"off": "--no-warm-prompts", "on": "--warm-prompts"}


@dataclass
class Step:
    """Describes one request. `new` counts the tokens that the client has added since the last reply."""

    starts_turn: bool
    new: int
    prompt: int
    waited: int
    first_token: float


def tool_for(tokens):
    schema = {"type": "object", "properties": {"text": {"type": "string", "pattern": f"^({WORD}){{{tokens}}}$"}}}
    return harmony.tool(f"tool_{tokens}", schema | {"required": ["text"], "additionalProperties": False}, strict=True)


class Agent:
    """Runs one thread through Chat Completions. It leaves the reasoning to the gateway, as most clients do."""

    def __init__(self, http, calls, pause, system_tokens=SYSTEM_TOKENS):
        self.steps = []
        self._http, self._calls, self._pause = http, calls, pause
        # The id keeps one thread from finding another's prompt in the cache.
        self._messages = [{"role": "system", "content": f"{uuid.uuid4().int}\n{prose(system_tokens, 'system')}"}]

    async def run(self, turns):
        for turn in range(turns):
            self._messages.append({"role": "user", "content": prose(QUESTION_TOKENS, turn)})
            self.last_turn_start = list(self._messages)
            for number, tokens in enumerate(self._calls):
                choice = {"type": "function", "function": {"name": f"tool_{tokens}"}}
                call_id = await self._step(choice)
                result = prose(RESULT_TOKENS, f"{turn} {number}")
                self._messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
            await self._step("none")

    async def ask(self, messages, **fields):
        """Returns the chunks of a reply, and the seconds until the first."""
        body = {
            "messages": messages,
            "tools": [tool_for(tokens) for tokens in sorted(set(self._calls))],
            # Among the tokens that the grammar allows, the model then takes whole words.
            "logit_bias": {tokenizer.encode(WORD)[0]: 30},
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        started = time.monotonic()
        async with self._http.post("/v1/chat/completions", json=body | fields) as reply:
            lines = [(line, time.monotonic()) async for line in reply.content if line.startswith(b"data: {")]
        return [json.loads(line[6:]) for line, _ in lines], lines[0][1] - started

    async def _step(self, tool_choice):
        last = self._messages[-1]
        chunks, seconds = await self.ask(self._messages, tool_choice=tool_choice)
        usage, deltas = chunks[-1]["usage"], [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
        prompt, cached = usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]
        header = "user" if last["role"] == "user" else "functions.tool_10 to=assistant<|channel|>commentary"
        new = len(harmony.ids(f"<|start|>{header}<|message|>{last['content']}{harmony.NEXT}")) if self.steps else prompt
        self.steps.append(Step(last["role"] == "user", new, prompt, prompt - cached, seconds))
        message = {"role": "assistant", "content": "".join(delta.get("content") or "" for delta in deltas)}
        if parts := [part for delta in deltas for part in delta.get("tool_calls", ())]:
            arguments = "".join(part["function"]["arguments"] for part in parts)
            message["tool_calls"] = [parts[0] | {"function": parts[0]["function"] | {"arguments": arguments}}]
        self._messages.append(message)
        await self._pause()
        return parts and parts[0]["id"]


def session(gateway):
    return aiohttp.ClientSession(gateway.url, raise_for_status=True, timeout=aiohttp.ClientTimeout())


async def thread(gateway, _):
    """The user reads, and each tool runs, for as long as the engine is at work."""

    async def until_idle():
        quiet = 0
        while quiet < 3:
            await asyncio.sleep(0.1)
            quiet = 0 if gateway.metric("engine_open_replies") else quiet + 1

    async with session(gateway) as http:
        agent = Agent(http, CALLS, until_idle)
        await agent.run(TURNS)
        _, cold = await agent.ask(agent.last_turn_start, cache_salt=uuid.uuid4().hex, max_tokens=1)
    waited, new = sum(step.waited for step in agent.steps), sum(step.new for step in agent.steps)
    last = [step for step in agent.steps if step.starts_turn][-1]
    return {
        "Waited tokens": f"{waited:,}",
        "New tokens": f"{new:,}",
        "Waited over new": f"{waited / new:.3f}",
        "Last turn: prompt": f"{last.prompt:,}",
        "waited": f"{last.waited:,}",
        "first token, s": f"{last.first_token:.2f}",
        "cold, s": f"{cold:.2f}",
        "Warmed tokens": f"{gateway.metric('warming_tokens_total', kind='warmed'):,.0f}",
        "of which used": f"{gateway.metric('warming_tokens_total', kind='used'):,.0f}",
    }


async def load(gateway, arguments):
    """More agents than the engine has slots, each with a pause in which a prompt could be warmed.

    The figures are taken when the first agent is done, since the engine is no longer saturated after that.
    """
    async with session(gateway) as http:
        agents = [Agent(http, (10,), lambda: asyncio.sleep(0.1), system_tokens=100) for _ in range(arguments.agents)]
        started = time.monotonic()
        tasks = [asyncio.create_task(agent.run(3)) for agent in agents]
        await next(asyncio.as_completed(tasks))
        seconds, steps = time.monotonic() - started, [step for agent in agents for step in agent.steps]
        warmed = gateway.metric("warming_tokens_total", kind="warmed")
        await asyncio.gather(*tasks)
    return {
        "Requests a second": figure(len(steps) / seconds),
        "Median first token, s": f"{statistics.median(step.first_token for step in steps):.2f}",
        "Waited tokens": f"{sum(step.waited for step in steps):,}",
        "Warmed tokens": f"{warmed:,.0f}",
    }


def main():
    workloads = {"thread": thread, "load": load}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(workloads))
    parser.add_argument("--backend")
    parser.add_argument("--engine-version")
    parser.add_argument("--agents", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    flags = ["--engine-version", arguments.engine_version] if arguments.engine_version else []
    print(machine())
    with contextlib.ExitStack() as stack:
        if not (url := arguments.backend):
            model = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tiny.gguf")
            tiny_model.write_scripted_gguf(model)
            url = stack.enter_context(real_engines.llama_with_default_cache(model, "-c", "32768"))
        for name in arguments.workloads:
            rows = []
            for mode in [*MODES] * arguments.rounds:
                with Gateway("--backend", url, "--stall-seconds", 300, MODES[mode], *flags) as gateway:
                    rows.append({"Warming": mode} | asyncio.run(workloads[name](gateway, arguments)))
            print(f"\n{name}\n\n{table(list(rows[0]), [row.values() for row in rows])}", flush=True)


if __name__ == "__main__":
    main()
