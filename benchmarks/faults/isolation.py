"""Single faults, each with a gateway of its own, to see whether requests pay for trouble that is not theirs.

Usage: .venv/bin/python -m benchmarks.faults.isolation
"""

import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from harness.engine import Relay, Say, ScriptedEngine, SimulatedEngine
from harness.gateway import HELLO, Gateway, wait_for
from harness.harmony import answer, ids


def _gateway_for(*engines, stall_seconds=30):
    flags = [flag for engine in engines for flag in ("--backend", engine.url)]
    gateway = Gateway(*flags, "--stall-seconds", stall_seconds)
    wait_for(lambda: gateway.metric("engine_up") == len(engines))
    return gateway


def two_engines_stop():
    """Two engines are killed 0.5 s apart while 20 requests wait"""

    def ask(number):
        reply = gateway.post(messages=[{"role": "user", "content": f"Say {number}."}])
        return reply.status_code

    with SimulatedEngine() as a, SimulatedEngine() as b, _gateway_for(a, b) as gateway, ThreadPoolExecutor(20) as pool:
        a.wedge()
        b.wedge()
        waiting = pool.map(ask, range(20))
        wait_for(lambda: gateway.metric("engine_open_replies") == 20)
        a.kill()
        time.sleep(0.5)
        b.kill()
        during = Counter(waiting)
        a.recover()
        b.recover()
        after = Counter(pool.map(ask, range(20)))
    return (during, after) == ({503: 20}, {200: 20}), f"statuses {dict(during)}; once both are back, {dict(after)}"


def one_reply_pauses():
    """One reply pauses while its engine streams to another"""
    with ScriptedEngine() as a, ScriptedEngine() as b, _gateway_for(a, b, stall_seconds=1) as gateway:
        for engine in (a, b):
            engine.say(Say(ids(answer(" more" * 20_000)), pace=0.01))
        with gateway.sdk.chat.completions.create(model="gpt-oss-20b", messages=HELLO, stream=True):
            relay = Relay(answer("It went on."), (5, "stall"))
            for engine in (a, b):
                engine.say(relay)
            texts = {gateway.chat(stream=True)["content"] for _ in range(41)}
    home, _, *later = [port for port, _, _ in relay.attempts]
    return (texts, set(later)) == ({"It went on."}, {home}), f"{later.count(home)} of the next 40 went to that engine"


def only_engine_hangs():
    """An only engine hangs but passes health checks"""

    def seconds_to_fail(stream):
        began = time.monotonic()
        gateway.error(502, stream=stream)
        return time.monotonic() - began

    with SimulatedEngine() as engine, _gateway_for(engine, stall_seconds=0.3) as gateway, ThreadPoolExecutor() as pool:
        engine.wedge()
        streamed, whole = pool.map(seconds_to_fail, (True, False))
    return abs(streamed - whole) < 1, f"a stream fails after {streamed:.1f} s, a whole reply after {whole:.1f} s"


class _Busy:
    async def send(self, _):
        return web.json_response({"error": "Too many requests."}, status=429, headers={"retry-after": "30"})


def engine_is_busy():
    """The engine answers 429 with Retry-After: 30"""
    with ScriptedEngine() as engine, _gateway_for(engine) as gateway:
        engine.say(_Busy())
        seconds = gateway.post().headers.get("retry-after")
    return seconds == "30", f"the client is told {seconds}"


def run():
    """Prints a line for each fault, and returns whether all went as they should."""
    outcomes = []
    for fault in (two_engines_stop, one_reply_pauses, only_engine_hangs, engine_is_busy):
        is_right, seen = fault()
        print(f"{'ok' if is_right else 'BREACH':8}{fault.__doc__}: {seen}", flush=True)
        outcomes.append(is_right)
    return all(outcomes)


if __name__ == "__main__":
    sys.exit(0 if run() else 1)
