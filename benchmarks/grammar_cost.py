"""Measures what the default grammar costs: in xgrammar's compiler, in the gateway and in a real engine.

Usage, after `make test`: .venv/bin/python -m benchmarks.grammar_cost [--backend URL [FLAG...]]
Without a backend it starts llama-server. A backend must run the scripted model of tests/tiny_model.
"""

import contextlib
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import psutil

from gateway.core.conversation import Tool
from gateway.harmony.grammar import structural_tag
from gateway.harmony.grammar.turn import TurnShape, describe
from harness import real_engines, tiny_model, xgrammar_matcher
from harness.engine import ScriptedEngine
from harness.gateway import Gateway
from harness.harmony import tool
from harness.schemas import record

REQUESTS = 1000


def tools(count, salt=""):
    return [tool(), *(tool(f"tool_{number}{salt}") for number in range(1, count))]


def typical_tool(name, strict):
    parameters = {
        f"{name}_path": {"type": "string", "minLength": 1},
        "owner": {"type": "string", "pattern": "^[A-Za-z0-9_-]{1,39}$"},
        "limit": {"type": "integer", "minimum": 1, "maximum": 100},
        "labels": {"type": "array", "items": {"type": "string"}},
        "state": {"enum": ["open", "closed", name]},
    }
    return Tool(name, parameters=msgspec.json.encode(record(**parameters)), strict=strict)


def compile_seconds(strict, markers_by_id):
    """The CPU time of xgrammar for the first list of 20 tools that an engine ever sees, and for the next new one."""
    compiler, seconds = xgrammar_matcher.new_compiler(), []
    for prefix in ("first", "next"):
        shape = TurnShape(tuple(typical_tool(f"{prefix}_{number}", strict) for number in range(20)))
        tag = structural_tag.emit(describe(shape), markers_by_id=markers_by_id)
        started = time.process_time()
        compiler.compile_structural_tag(tag)
        seconds.append(time.process_time() - started)
    return seconds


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
    """The wall time of the first turn, which compiles the grammar, and of later turns by their tokens."""
    with Gateway(*flags, "--tool-grammar", mode) as gateway:
        # With no call allowed, this puts the same prompt into the engine's cache under another grammar.
        gateway.chat(tools=tools(20), tool_choice="none", max_tokens=1)
        runs = []
        for _ in range(21):
            started = time.perf_counter()
            tokens = gateway.chat(tools=tools(20))["usage"]["completion_tokens"]
            runs.append((time.perf_counter() - started) * 1e3)
        return runs[0], statistics.median(runs[1:]) / tokens


def main(flags):
    with contextlib.ExitStack() as stack:
        if not flags:
            for strict, by_id in itertools.product((False, True), (True, False)):
                first, later = compile_seconds(strict, by_id)
                name = f"20{' strict' * strict} tools, markers {'by id' if by_id else 'as text'}"
                print(f"xgrammar CPU, {name}: first compile {first:.3f} s, each new list {later:.3f} s")
            for count, new_tools in ((1, False), (20, False), (20, True)):
                off, on = (gateway_microseconds(mode, count, new_tools) for mode in ("off", "envelope"))
                print(f"gateway CPU, {count} tools{', new each time' * new_tools}: {off:.0f} -> {on:.0f} us/request")
            model = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tiny.gguf")
            tiny_model.write_scripted_gguf(model)
            flags = ["--backend", stack.enter_context(real_engines.llama(model))]
        off, on = (engine_milliseconds(flags, mode) for mode in ("off", "envelope"))
        print(f"engine time, 20 tools, first turn: {off[0]:.0f} -> {on[0]:.0f} ms")
        print(f"engine time, 20 tools, later turns: {off[1]:.1f} -> {on[1]:.1f} ms/token")


if __name__ == "__main__":
    main(sys.argv[1:])
