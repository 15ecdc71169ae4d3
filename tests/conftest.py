import gc
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from harness import tiny_model
from harness.engine import ScriptedEngine
from harness.gateway import Gateway
from harness.harmony import answer
from harness.postgres import Postgres
from harness.stores import Site

pytest_plugins = ["tests.fleet_fixtures"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_FEW_BUT_SLOW_TESTS = ("benchmarks", "deployment", "real")


def pytest_collection_modifyitems(items, config):
    """Workers take the slowest files first, so that none is left with a long one at the end."""
    if hasattr(config, "workerinput"):
        counts = Counter(item.path for item in items)
        items.sort(key=lambda item: (item.path.parent.name not in _FEW_BUT_SLOW_TESTS, -counts[item.path], item.path))


def pytest_collection_finish():
    # Or each full collection would walk through all the SDKs that the tests import.
    gc.freeze()


@pytest.fixture(scope="session")
def shared_engine():
    with ScriptedEngine() as engine:
        yield engine


@pytest.fixture
def engine(shared_engine):
    shared_engine.say(answer("Hello."))
    return shared_engine


@pytest.fixture(scope="session")
def shared_gateway(shared_engine):
    with Gateway("--backend", shared_engine.url, "--date", "2026-03-14") as gateway:
        yield gateway


@pytest.fixture
def gateway(engine, shared_gateway):
    return shared_gateway


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(scope="session")
def scripted_gguf(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "tiny.gguf"
    tiny_model.write_scripted_gguf(path)
    return path


@pytest.fixture(scope="session")
def postgres():
    with Postgres(flushes=False) as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_site(request, shared_engine, tmp_path_factory):
    if request.param == "sqlite":
        return lambda: Site(shared_engine, tmp_path_factory.mktemp("data") / "gateway" / "store.sqlite")
    postgres = request.getfixturevalue("postgres")
    return lambda: Site(shared_engine, postgres.new_database())


@pytest.fixture(scope="session")
def shared_site(new_site):
    site = new_site()
    with site.replica() as site.first, site.replica() as site.second:
        yield site


@pytest.fixture
def site(engine, shared_site):
    """Two replicas on one store."""
    return shared_site
