"""Clients that each keep one request open, and hold every reply to what the engines must have said."""

import asyncio
import hashlib
import itertools
import random
import time

import aiohttp
import msgspec

from benchmarks.faults import replies
from gateway.harmony import tokenizer
from harness.engine.simulated_model import turn_for

_REPLY_SECONDS = 180
_RETRY_SECONDS = 0.5
_READERS = 8
# With no end of new ones, the bounded cache of rendered messages would still be filling, and look like a leak.
_QUESTIONS = 2000


class Load:
    def __init__(self, http, cluster, scale, figures):
        """`http` has the steady replica as its base."""
        self._http = http
        self._cluster = cluster
        self._scale = scale
        self._figures = figures
        self._numbers = itertools.count()
        self._frame_tokens = 0
        # By id, the digest of a response's last state, or None if the client never saw its end.
        self._acknowledged = {}
        # By number, when each open request began.
        self.open = {}
        self.is_stopping = False

    async def measure_prompt(self):
        """The engines' words depend on their own count, so a wrong one here makes every reply wrong."""
        async with self._http.post("/v1/responses/input_tokens", json={"input": "a"}) as reply:
            self._frame_tokens = (await reply.json())["input_tokens"] - 1

    async def run(self):
        await asyncio.gather(*map(self._client, range(self._scale.streams)))

    async def read_back(self):
        pending = iter(self._acknowledged.items())

        async def reader():
            for response_id, digest in pending:
                async with self._http.get(f"/v1/responses/{response_id}") as reply:
                    is_kept = reply.ok and digest in (None, _digest(await reply.json()))
                self._figures.read_back += 1
                self._figures.lost += not is_kept

        await asyncio.gather(*(reader() for _ in range(_READERS)))

    async def _client(self, seed):
        chance, scale = random.Random(seed), self._scale
        share = scale.background_share / 2
        kinds = {replies.background_stream: share, replies.background_polled: share}
        kinds |= dict.fromkeys((replies.chat, replies.stored), 0.5 - share)
        await asyncio.sleep(chance.uniform(0, scale.ramp_seconds))
        while not self.is_stopping:
            (kind,), replica = chance.choices(list(kinds), kinds.values()), chance.choice(self._cluster.in_service)
            try:
                await self._ask(kind, replica)
            except replies.Refused as refusal:
                self._figures.refused[str(refusal)] += 1
                if str(refusal) == "shutting_down":
                    self._cluster.take_out(replica)
                await asyncio.sleep(_RETRY_SECONDS)
            except (replies.Broken, aiohttp.ClientError, TimeoutError) as error:
                cause = error if isinstance(error, replies.Broken) else type(error).__name__
                self._figures.errors[f"{kind.__name__}: {cause}"] += 1
                await asyncio.sleep(_RETRY_SECONDS)

    async def _ask(self, kind, replica):
        number = next(self._numbers)
        question = f"What is known about number {number % _QUESTIONS}?"
        self.open[number] = time.monotonic()
        try:
            async with asyncio.timeout(_REPLY_SECONDS):
                reply = await kind(self._http, replica, question, self._acknowledge)
        finally:
            del self.open[number]
        (self._figures.right if reply == self._expected(question) else self._figures.wrong)[kind.__name__] += 1

    def _expected(self, question):
        prompt_tokens = self._frame_tokens + len(tokenizer.encode(question))
        turn = turn_for(question, prompt_tokens, self._scale.words)
        return replies.Reply(
            turn.reasoning, turn.text, (prompt_tokens, len(turn.ids), len(tokenizer.encode(turn.reasoning)))
        )

    def _acknowledge(self, response):
        self._acknowledged[response["id"]] = None if response["status"] == "in_progress" else _digest(response)


def _digest(response):
    return hashlib.sha256(msgspec.json.encode(response, order="sorted")).digest()
