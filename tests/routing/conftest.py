import asyncio

import pytest

from tests.routing.replica import Replica


@pytest.fixture
def new_replica():
    replicas = []

    def new(**settings):
        replicas.append(Replica(runner.run, **settings))
        return replicas[-1]

    with asyncio.Runner() as runner:
        yield new
        for replica in replicas:
            runner.run(replica.fleet.aclose())


@pytest.fixture
def urls(fleet):
    return [engine.url for engine in fleet.engines]


@pytest.fixture
def replica(new_replica, urls):
    return new_replica(backend=urls)
