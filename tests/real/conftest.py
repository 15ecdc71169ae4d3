"""The same tests run on llama-server or, under `make test-vllm`, on vLLM."""

import contextlib

import pytest

from harness import real_engines, tiny_model
from harness.gateway import Gateway


@contextlib.contextmanager
def _gateway_for(engine):
    # The CPU build is vLLM 0.32, but with the xgrammar of 0.35.
    flags = ["--engine-version", "0.35.0"] if real_engines.VLLM_ENV else []
    with engine as url, Gateway("--backend", url, *flags) as gateway:
        gateway.backend = url
        yield gateway


@pytest.fixture(scope="session")
def scripted(scripted_gguf, tmp_path_factory):
    if real_engines.VLLM_ENV:
        tiny_model.write_scripted_folder(folder := tmp_path_factory.mktemp("scripted"))
    engine = real_engines.vllm(folder) if real_engines.VLLM_ENV else real_engines.llama(scripted_gguf)
    with _gateway_for(engine) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def babbling(tmp_path_factory):
    """A model with random weights."""
    folder = tmp_path_factory.mktemp("random")
    if real_engines.VLLM_ENV:
        tiny_model.write_random_folder(folder)
    else:
        tiny_model.write_random_gguf(folder / "random.gguf")
    engine = real_engines.vllm(folder) if real_engines.VLLM_ENV else real_engines.llama(folder / "random.gguf")
    with _gateway_for(engine) as gateway:
        yield gateway
