"""The engine in a thread of the test's own process."""

import asyncio
import threading

from gateway.harmony import tokenizer
from harness import harmony
from harness.engine.replies import Say
from harness.engine.server import Server


class ScriptedEngine(Server):
    """Says what a test tells it to, and keeps the requests for the test to read."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        # Or the first request would wait for the vocabulary, which a gateway may take for a stall.
        tokenizer.spellings()
        self.say(harmony.answer("Hello."))
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self.start(), self._loop).result()

    def say(self, *replies):
        """One reply for each request; the last one repeats."""
        self._replies = [Say(reply) if isinstance(reply, str | list) else reply for reply in replies]
        self.requests = []
        self.headers = []
        self.paths_asked = []

    def prompt(self, number=-1):
        body = self.requests[number]
        return tokenizer.decode(body.get("input_ids") or body["prompt"])

    def grammar(self, number=-1):
        body = self.requests[number]
        holder = body.get("structured_outputs") or body.get("sampling_params") or {}
        return holder.get("structural_tag") or body.get("grammar")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self.stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def handle(self, request):
        if self.missing_rank(request) is None:
            self.paths_asked.append(request.path)
        return await super().handle(request)

    async def reply_to(self, exchange):
        body = await exchange.request.json()
        reply = self._replies[min(len(self.requests), len(self._replies) - 1)]
        self.headers.append(exchange.request.headers)
        self.requests.append(body)
        return reply
