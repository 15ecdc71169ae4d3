import asyncio
import ssl
from contextlib import aclosing

import pytest
import trustme

from gateway.config import Settings
from gateway.core.counters import SharedCounters
from gateway.core.errors import EngineUnavailable
from gateway.routing.fleet import Fleet
from harness.engine import ScriptedEngine
from harness.gateway import Gateway


def detect(engine, /, **settings):
    async def run():
        async with aclosing(Fleet(Settings(backend=engine.url, **settings), SharedCounters())) as fleet:
            found = await fleet.backends[0].engine()
            return found.kind, found.description.model, found.context_length

    return asyncio.run(run())


@pytest.mark.parametrize("kind", ["vllm", "sglang", "llamacpp"])
def test_each_engine_is_recognised(kind):
    with ScriptedEngine(kind, context=5000) as engine:
        assert detect(engine) == (kind, "gpt-oss-20b", 5000)
        assert detect(engine, context_length=3000)[2] == 3000


def test_sglangs_cache_may_be_smaller_than_the_context():
    with ScriptedEngine("sglang") as engine:
        engine.pages["/server_info"]["max_req_input_len"] = 250
        assert detect(engine)[2] == 250


def test_a_model_of_another_family_never_gets_a_prompt():
    with ScriptedEngine("sglang") as engine:
        engine.pages["/detokenize"] = {"text": ""}
        engine.card["meta"]["n_vocab"] = 32000
        for kind in ("sglang", "llamacpp"):
            with pytest.raises(EngineUnavailable, match="vocabulary"):
                detect(engine, engine=kind)


def test_what_cant_be_detected_can_be_set():
    with ScriptedEngine("router", context=None) as engine:
        with pytest.raises(EngineUnavailable, match="--engine"):
            detect(engine)
        with pytest.raises(EngineUnavailable, match="--context-length"):
            detect(engine, engine="vllm")
        engine.pages.clear()
        assert detect(engine, engine="vllm", model_name="mine", context_length=99) == ("vllm", "mine", 99)


def test_the_served_name_can_differ_from_the_engines(engine):
    with Gateway("--backend", engine.url, "--model-name", "team/oss") as gateway:
        assert [model.id for model in gateway.sdk.models.list()] == ["team/oss"]
        assert gateway.sdk.models.retrieve("team/oss").id == "team/oss"
        assert gateway.post(model="team/oss").json()["model"] == "team/oss"
        assert engine.requests[0]["model"] == "gpt-oss-20b"


def test_backend_keys_and_tls(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    with ScriptedEngine(key="engine-secret", tls=tls) as engine:
        with Gateway("--backend", engine.url, "--backend-key", "engine-secret") as gateway:
            assert "certificate" in gateway.error(503)["message"]
        with Gateway("--backend", engine.url, "--backend-ca", ca) as gateway:
            assert "--backend-key" in gateway.error(503)["message"]
        with Gateway("--backend", engine.url, "--backend-ca", ca, "--backend-key", "engine-secret") as gateway:
            assert gateway.chat(stream=True)["content"] == "Hello."
            assert "engine-secret" not in gateway.log()


@pytest.mark.parametrize("incremental", [False, True])
def test_an_sglang_that_repeats_itself_is_reported(incremental):
    with ScriptedEngine("sglang") as engine:
        engine.pages["/server_info"]["incremental_streaming_output"] = incremental
        with Gateway("--backend", engine.url) as gateway:
            gateway.wait_until_ready()
            assert ("--incremental-streaming-output" in gateway.log()) != incremental
