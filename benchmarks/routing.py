"""Compares ways to spread agents over four engines, by the tokens that they read and the wait for a first token.

Time is simulated, so the figures are the same on any machine. The gateway's own balancer makes its choices.

Usage: .venv/bin/python -m benchmarks.routing [--agents 64] [--replicas 1] [--seeds 3]
"""

import argparse
import heapq
import itertools
import random
import statistics
from collections import OrderedDict, deque
from dataclasses import dataclass

from gateway.core.token_ids import PackedIds
from gateway.routing.balancing import EngineLoad, choose, ranked
from gateway.routing.prefixes import PrefixIndex

URLS = [f"http://gpu-{number}:8000" for number in range(4)]
TASKS_AN_AGENT = 4
SYSTEM_TOKENS = 2048
# An engine's step gives each running reply a token, and reads a chunk of the waiting prompts, oldest first.
STEP_SECONDS, SECONDS_A_REPLY, SECONDS_A_PROMPT_TOKEN, CHUNK_TOKENS = 0.008, 0.0002, 1 / 20_000, 8192
CACHE_TOKENS, BLOCK_TOKENS = 1_000_000, 128
BYTES_A_TOKEN = 6


@dataclass(eq=False)
class Request:
    task: int
    key: bytes
    prompt: PackedIds
    output_tokens: int
    arrived: float = 0
    unread: int | None = None
    # The balancer's view: the replica's record of the engine, and the tokens that it added there.
    load: EngineLoad | None = None
    charged: int = 0


def agent(tasks, key_of):
    """Yields each request with the seconds before it. A quarter of the tasks begin with a long document."""
    for task in tasks:
        chance = random.Random(task)
        tokens = SYSTEM_TOKENS + (chance.randint(10_000, 60_000) if chance.random() < 0.25 else 200)
        text = random.Random("system").randbytes(SYSTEM_TOKENS * BYTES_A_TOKEN)
        for _ in range(chance.randint(1, 16)):
            text += chance.randbytes(tokens * BYTES_A_TOKEN - len(text))
            output = chance.randint(20, 300)
            yield chance.uniform(0, 2), Request(task, key_of(task), PackedIds(text, tokens), output)
            tokens += output + min(int(chance.lognormvariate(6.2, 1.2)), 16_000)


class Engine:
    """Batches continuously, and drops the least recently used blocks from its prefix cache."""

    def __init__(self):
        self.waiting, self.running, self.cache = deque(), [], OrderedDict()
        self.is_busy, self.tokens_read = False, 0

    def step(self):
        """Returns its seconds, the requests that get their first token from it, and those that get their last."""
        room, started = CHUNK_TOKENS, []
        while self.waiting and room:
            request = self.waiting[0]
            if request.unread is None:
                request.unread = request.prompt.count - self._cached(request)
            read = min(room, request.unread)
            request.unread, room = request.unread - read, room - read
            if not request.unread:
                started.append(self.waiting.popleft())
        self.tokens_read += CHUNK_TOKENS - room
        seconds = STEP_SECONDS + SECONDS_A_REPLY * len(self.running) + SECONDS_A_PROMPT_TOKEN * (CHUNK_TOKENS - room)
        self.running += started
        for request in self.running:
            request.output_tokens -= 1
        ended = [request for request in self.running if not request.output_tokens]
        self.running = [request for request in self.running if request.output_tokens]
        return seconds, started, ended

    def _cached(self, request):
        starts = range(0, request.prompt.count - BLOCK_TOKENS, BLOCK_TOKENS)
        blocks = [(None if start < SYSTEM_TOKENS else request.task, start) for start in starts]
        held = next((at for at, block in enumerate(blocks) if block not in self.cache), len(blocks))
        # A tail is useless without its head, so it is the first to go.
        for block in reversed(blocks):
            self.cache[block] = None
            self.cache.move_to_end(block)
        while len(self.cache) > CACHE_TOKENS // BLOCK_TOKENS:
            self.cache.popitem(last=False)
        return held * BLOCK_TOKENS


class Replica:
    """Each of its public methods is one way to choose a request's engine."""

    def __init__(self):
        self.loads = {url: EngineLoad(url, 0, 0) for url in URLS}
        self._prefixes, self._turns = PrefixIndex(), itertools.cycle(URLS)

    def round_robin(self, request):
        return next(self._turns)

    def by_open_replies(self, request):
        """The first engine in the conversation's order with less than 1.25 times the mean, plus 4."""
        limit = 1.25 * statistics.fmean(load.open_replies for load in self.loads.values()) + 4
        return next(url for url in ranked(URLS, request.key) if self.loads[url].open_replies < limit)

    def by_uncached_tokens(self, request):
        prefix = self._prefixes.find(request.key, request.prompt, URLS)
        url = choose([self.loads[url] for url in ranked(URLS, request.key)], prefix.url, request.prompt.count)
        self._prefixes.add(request.key, request.prompt, url, prefix)
        request.charged = request.prompt.count - (prefix.tokens if url == prefix.url else 0)
        return url


class Simulation:
    def __init__(self, way, replicas, seed):
        self.engines = {url: Engine() for url in URLS}
        self.waits, self.input_tokens, self.now = [], 0, 0.0
        self._way, self._replicas, self._chance = way, [Replica() for _ in range(replicas)], random.Random(seed)
        self._events, self._order, self._agents = [], itertools.count(), {}

    def run(self, agents):
        for each in agents:
            self._after(self._chance.uniform(0, 20), self._go_on, each)
        while self._events:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        return self

    def _after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def _go_on(self, agent):
        for seconds, request in itertools.islice(agent, 1):
            self._agents[request] = agent
            self._after(seconds, self._send, request)

    def _send(self, request):
        replica = self._chance.choice(self._replicas)
        request.arrived, request.load = self.now, replica.loads[self._way(replica, request)]
        request.load.open_replies += 1
        request.load.uncached_tokens += request.charged
        self.input_tokens += request.prompt.count
        engine = self.engines[request.load.url]
        engine.waiting.append(request)
        if not engine.is_busy:
            self._step(engine, [], [])

    def _step(self, engine, started, ended):
        for request in started:
            self.waits.append(self.now - request.arrived)
            request.load.uncached_tokens -= request.charged
        for request in ended:
            request.load.open_replies -= 1
            self._go_on(self._agents.pop(request))
        engine.is_busy = bool(engine.waiting or engine.running)
        if engine.is_busy:
            seconds, started, ended = engine.step()
            self._after(seconds, self._step, engine, started, ended)


def simulate(way, key_of, agents, replicas, seed):
    """With the same seed, every way gets the same tasks."""
    tasks = iter(range(seed * 10**6, seed * 10**6 + agents * TASKS_AN_AGENT))
    return Simulation(way, replicas, seed).run([agent(tasks, key_of) for _ in range(agents)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=64)
    parser.add_argument("--replicas", type=int, default=1, help="of the gateway; each request takes one at random")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    own_key, one_key = (lambda task: b"%d" % task), (lambda _: b"all")
    setups = {
        "Round-robin": (Replica.round_robin, own_key),
        "By open replies": (Replica.by_open_replies, own_key),
        "By uncached tokens": (Replica.by_uncached_tokens, own_key),
        "One cache key, by open replies": (Replica.by_open_replies, one_key),
        "One cache key, by uncached tokens": (Replica.by_uncached_tokens, one_key),
    }
    print(f"{'':34}{'Requests':>9}{'Hit rate':>9}{'Tokens read':>13}{'First token: mean':>19}{'p95':>8}{'p99':>8}")
    for name, setup in setups.items():
        runs = [simulate(*setup, options.agents, options.replicas, seed) for seed in range(options.seeds)]
        waits = [wait for run in runs for wait in run.waits]
        read = sum(engine.tokens_read for run in runs for engine in run.engines.values())
        hit_rate, percentiles = 1 - read / sum(run.input_tokens for run in runs), statistics.quantiles(waits, n=100)
        times = f"{statistics.fmean(waits):17.2f} s{percentiles[94]:6.2f} s{percentiles[98]:6.2f} s"
        print(f"{name:34}{len(waits):9,}{hit_rate:9.1%}{read:13,}{times}", flush=True)


if __name__ == "__main__":
    main()
