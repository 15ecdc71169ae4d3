"""The routing of a gateway by itself. Engines are checked, and time passes, only when a test says so."""

import asyncio

from gateway.config import Settings
from gateway.core.caller import Caller
from gateway.core.counters import SharedCounters
from gateway.core.errors import EngineHungUp
from gateway.core.options import Sampling
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Generation
from gateway.routing.catalog import Catalog
from gateway.routing.fleet import Fleet
from gateway.routing.retry import Tries
from gateway.routing.route import Route
from tests.routing.clock import Clock


class Replica:
    """The routing of one gateway process."""

    def __init__(self, run, counters=None, **settings):
        self.run, self.clock, self.counters = run, Clock(), counters or SharedCounters()
        self.fleet = Fleet(Settings(**settings), self.counters, clock=self.clock)
        self.catalog = Catalog(self.fleet, Settings(**settings))
        self.check()

    def check(self):
        async def check_all():
            await asyncio.gather(*(backend.check() for backend in self.fleet.backends))

        self.run(check_all())

    def pool(self, name=None, **caller):
        return self.run(self.catalog.resolve(Caller(**caller), name))

    def listed(self):
        return {model.name: model.context_length for model in self.run(self.catalog.listing(Caller()))}

    def request(self, key="", prompt=(1,), model=None):
        return Request(self.run, Route(self.pool(model), "", PackedIds.of(prompt), key.encode))

    def home(self, key, prompt=(1,), model=None):
        request = self.request(key, prompt, model)
        request.route.end(request.attempt)
        return request.attempt.backend.url


class Request:
    """A request that is on an engine."""

    def __init__(self, run, route):
        self.run, self.route, self.tries = run, route, Tries()
        self.attempt = run(route.begin(self.tries))

    def answer(self):
        self.tries = self.route.answered(self.attempt)
        return self

    def send(self):
        async def read():
            return [batch async for batch in self.attempt.engine.generate(Generation(PackedIds.of([1]), 9, Sampling()))]

        self.run(read())
        self.route.end(self.attempt)

    def lose_engine(self, error=None):
        try:
            self.route.failed(self.attempt, error or EngineHungUp("Gone."), self.tries, gave_tokens=bool(error))
        finally:
            self.route.end(self.attempt)

    def go_on(self):
        self.attempt = self.run(self.route.begin(self.tries))
        return self.attempt.backend
