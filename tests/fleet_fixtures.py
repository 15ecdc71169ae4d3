import contextlib
import uuid

import pytest

from harness.engine import ScriptedEngine
from harness.gateway import Gateway, wait_for


class Fleet:
    def __init__(self, engines):
        self.engines = engines
        self.flags = [flag for engine in engines for flag in ("--backend", engine.url)]

    @contextlib.contextmanager
    def gateway(self, *flags):
        with Gateway(*self.flags, *flags) as gateway:
            self.wait_until_up(gateway)
            yield gateway

    def wait_until_up(self, gateway, count=None):
        wait_for(lambda: gateway.metric("engine_up") == (count or len(self.engines)))

    def say(self, reply):
        for engine in self.engines:
            engine.say(reply)
        return reply

    def asked(self):
        return [len(engine.requests) for engine in self.engines]


@pytest.fixture(scope="module")
def fleet():
    with contextlib.ExitStack() as stack:
        yield Fleet([stack.enter_context(ScriptedEngine()) for _ in range(4)])


@pytest.fixture(scope="module")
def fleet_gateway(fleet):
    with fleet.gateway() as gateway:
        yield gateway


@pytest.fixture
def front(fleet, fleet_gateway):
    """A gateway with all four engines up."""
    fleet.wait_until_up(fleet_gateway)
    return fleet_gateway


@pytest.fixture
def question():
    """One that no other test has asked."""
    return [{"role": "user", "content": uuid.uuid4().hex}]
