import pytest

from tests.api.messages.client import Client


@pytest.fixture(scope="session")
def shared_client(shared_gateway):
    client = Client(shared_gateway)
    with client.sdk:
        yield client


@pytest.fixture
def client(engine, shared_client):
    return shared_client
