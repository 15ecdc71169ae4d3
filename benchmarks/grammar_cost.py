"""What the default grammar costs, in the gateway and in a real engine.

Usage, after `make test`: .venv/bin/python -m benchmarks.grammar_cost [--backend URL [FLAG...]]
Without a backend it starts llama-server. A backend must run the scripted model of tests/tiny_model.
"""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from harness import real_engines, tiny_model
from harness.engine import ScriptedEngine
from harness.gateway import Gateway
from harness.harmony import tool

REQUESTS = 1000


def tools(count, salt=""):
    return [tool(), *(tool(f"tool_{number}{salt}") for number in range(1, count))]


def gateway_microseconds(mode, count, new_tools):
    with ScriptedEngine() as engine, Gateway("--backend", engine.url, "--tool-grammar", mode) as gateway:
        process, runs = psutil.Process(gateway.process.pid), []
        for run in range(4):
            before = sum(process.cpu_times()[:2])
            for number in range(REQUESTS // 4 if new_tools else REQUESTS):
                gateway.post(tools=tools(count, f"_{run}_{number}" * new_tools)).raise_for_status()
            runs.append((sum(process.cpu_times()[:2]) - before) / (number + 1) * 1e6)
            engine.say("<|channel|>final<|message|>Hello.<|return|>")
        return statistics.median(runs[1:])


def engine_milliseconds(flags, mode):
    """The wall time of a turn, by its tokens. The prompt is in the engine's cache."""
    with Gateway(*flags, "--tool-grammar", mode) as gateway:
        runs = []
        for _ in range(21):
            started = time.perf_counter()
            tokens = gateway.chat(tools=tools(20))["usage"]["completion_tokens"]
            runs.append((time.perf_counter() - started) / tokens * 1e3)
        return statistics.median(runs[1:])


def main(flags):
    with contextlib.ExitStack() as stack:
        if not flags:
            for count, new_tools in ((1, False), (20, False), (20, True)):
                off, frame = (gateway_microseconds(mode, count, new_tools) for mode in ("off", "frame"))
                print(f"gateway CPU, {count} tools{', new each time' * new_tools}: {off:.0f} -> {frame:.0f} us/request")
            model = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tiny.gguf")
            tiny_model.write_scripted_gguf(model)
            flags = ["--backend", stack.enter_context(real_engines.llama(model))]
        off, frame = (engine_milliseconds(flags, mode) for mode in ("off", "frame"))
        print(f"engine time, 20 tools: {off:.1f} -> {frame:.1f} ms/token")


if __name__ == "__main__":
    main(sys.argv[1:])
