import pytest

from harness.gateway import Gateway


@pytest.fixture(scope="session")
def shared_keyed(shared_engine):
    """It differs from the shared gateway in its keys, its models and its reasoning field."""
    config = f"""
        api_key = ["first-secret", "second-secret"]
        reasoning_field = "reasoning_content"
        date = "2020-02-02"
        [models.large]
        backend = "{shared_engine.url}"
        [models.small]
        backend = "{shared_engine.url}"
    """
    with Gateway(config=config, environment={"HARMONY_GATEWAY_DATE": ""}) as gateway:
        yield gateway


@pytest.fixture
def keyed(engine, shared_keyed):
    return shared_keyed
