"""Runs the engine as a process and prints its URL. SIGUSR1 holds back every token, until SIGUSR2."""

import argparse
import asyncio
import gc
import signal
from pathlib import Path

import uvloop

from gateway.harmony import tokenizer
from harness import script
from harness.engine.process import allow_many_files
from harness.engine.replies import Timed, refusal
from harness.engine.server import Server
from harness.engine.simulated_model import PrefixCache, rest_of_turn


class _ProcessServer(Server):
    def __init__(self, options):
        super().__init__(options.wire.removesuffix("-cumulative"), port=options.port)
        self.pages["/server_info"]["incremental_streaming_output"] = options.wire != "sglang-cumulative"
        self._options = options
        self._cache = PrefixCache(options.cache_tokens)
        self.is_working = asyncio.Event()
        self.is_working.set()

    async def reply_to(self, exchange):
        if self._options.script:
            return Timed(script.read(self._options.script), self.is_working)
        return self._simulated_reply(exchange.wire)

    def _simulated_reply(self, wire):
        prompt, salt = wire.prompt(), wire.request.cache_salt
        if not (ids := rest_of_turn(prompt, self._options.words, calls=wire.has_grammar)):
            return refusal("The prompt ends in what I did not say.")
        cached = self._cache.read(prompt, salt)
        self._cache.read(prompt + ids[: wire.limit], salt)
        return Timed(script.Script(tuple(ids), self._options.seconds_a_token), self.is_working, cached)


async def _serve(options):
    allow_many_files()
    # Or the first request would wait for the vocabulary.
    tokenizer.spellings()
    if not options.script:
        tokenizer.load()
    # A full collection would show as a stall of the front end.
    gc.freeze()
    server = _ProcessServer(options)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, server.is_working.clear)
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, server.is_working.set)
    await server.start()
    print(server.url, flush=True)
    await asyncio.Event().wait()


def main():
    parser = argparse.ArgumentParser("python -m harness.engine", description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--wire", choices=["vllm", "sglang", "sglang-cumulative", "llamacpp"], default="vllm")
    parser.add_argument("--script", type=Path, help="says what this file holds when a request comes")
    simulated = parser.add_argument_group("without a script, a simulated model speaks")
    simulated.add_argument("--words", type=int, default=20, help="the mean length of a reply")
    simulated.add_argument("--seconds-a-token", type=float, default=0)
    simulated.add_argument("--cache-tokens", type=int, default=100_000, help="the size of its prefix cache")
    uvloop.run(_serve(parser.parse_args()))


if __name__ == "__main__":
    main()
