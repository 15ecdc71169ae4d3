import pytest

from harness.engine import ScriptedEngine
from harness.gateway import Gateway

AS_IT_COMES = {"HARMONY_GATEWAY_WARM_PROMPTS": ""}


@pytest.fixture(scope="package")
def own_engine():
    with ScriptedEngine() as engine:
        yield engine


@pytest.fixture(scope="package")
def warming_gateway(own_engine):
    with Gateway("--backend", own_engine.url, environment=AS_IT_COMES) as gateway:
        yield gateway
