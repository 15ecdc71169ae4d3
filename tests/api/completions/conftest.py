import pytest

from harness.engine import ScriptedEngine
from harness.gateway import Gateway

KINDS = ("vllm", "sglang", "llamacpp")


@pytest.fixture(scope="package")
def engines():
    with ScriptedEngine("vllm") as vllm, ScriptedEngine("sglang") as sglang, ScriptedEngine("llamacpp") as llamacpp:
        yield {"vllm": vllm, "sglang": sglang, "llamacpp": llamacpp}


@pytest.fixture(scope="package")
def mixed(engines):
    """A gateway with a model for each kind of engine, named after it."""
    with Gateway(config="".join(f'[models.{kind}]\nbackend = "{engines[kind].url}"\n' for kind in KINDS)) as gateway:
        yield gateway
