import asyncio
import re
import ssl
from contextlib import aclosing

import pytest
import trustme

from gateway.config import Settings
from gateway.core.counters import SharedCounters
from gateway.core.errors import EngineUnavailable
from gateway.engines.timeouts import Timeouts
from gateway.routing.fleet import Fleet
from harness.engine import ScriptedEngine
from harness.gateway import Gateway


def detect(engine, /, **settings):
    return with_fleet(found_by, backend=engine.url, **settings)


async def found_by(fleet):
    found = await fleet.backends[0].engine()
    return found.kind, found.description.model, found.context_length


def with_fleet(scenario, timeouts=None, **settings):
    async def run():
        async with aclosing(Fleet(Settings(**settings), SharedCounters(), timeouts=timeouts)) as fleet:
            return await scenario(fleet)

    return asyncio.run(run())


@pytest.mark.parametrize("kind", ["vllm", "sglang", "llamacpp"])
def test_each_engine_is_recognised(kind):
    with ScriptedEngine(kind, context=5000) as engine:
        assert detect(engine) == (kind, "gpt-oss-20b", 5000)
        assert detect(engine, context_length=3000)[2] == 3000


def test_vllms_rust_front_end_is_recognised():
    with ScriptedEngine("vllm-frontend-rs", "0.36.0", context=5000) as engine:
        assert detect(engine) == ("vllm", "gpt-oss-20b", 5000)


def test_sglangs_cache_may_be_smaller_than_the_context():
    with ScriptedEngine("sglang") as engine:
        engine.pages["/server_info"]["max_req_input_len"] = 250
        assert detect(engine)[2] == 250


@pytest.mark.parametrize(("algorithm", "length"), [("EAGLE3", 4960), ("NGRAM", 4994)])
def test_sglangs_draft_tokens_are_left_free(algorithm, length):
    with ScriptedEngine("sglang", "0.5.23", context=5000) as engine:
        drafts = {"speculative_eagle_topk": 8, "speculative_num_steps": 5, "speculative_num_draft_tokens": 32}
        engine.pages["/server_info"] |= {"max_req_input_len": 4994, "speculative_algorithm": algorithm, **drafts}
        assert detect(engine)[2] == length


class BusySglang(ScriptedEngine):
    is_busy = True

    async def handle(self, request):
        if self.is_busy and request.path == "/server_info":
            await asyncio.Event().wait()
        return await super().handle(request)


def test_a_slow_server_info_keeps_no_engine_out_and_loses_nothing_that_was_known():
    async def scenario(fleet):
        backend, lengths = fleet.backends[0], []
        for engine.is_busy in (True, False, True):
            assert await backend.check(describe_again=True) is None and backend.is_up
            lengths.append(backend.current.context_length)
        return lengths

    with BusySglang("sglang", context=5000) as engine:
        engine.pages["/server_info"]["max_req_input_len"] = 4994
        assert with_fleet(scenario, Timeouts(optional_answer=0.5), backend=engine.url) == [4936, 4994, 4994]


def become_another_family(engine):
    engine.pages |= {"/detokenize": {"text": ""}, "/tokenize": {"tokens": [27, 91, 2468, 91, 29]}}
    engine.card["root"] = "Qwen/Qwen3-8B"
    engine.card["meta"]["n_vocab"] = 151936


@pytest.mark.parametrize("kind", ["vllm", "sglang", "llamacpp"])
def test_the_next_check_notices_what_a_quick_restart_has_changed(kind):
    async def scenario(fleet):
        await fleet.check()
        engine.card["max_model_len"] = engine.card["meta"]["n_ctx"] = 700
        await fleet.check()
        assert fleet.pools()[0].context_length == 700
        become_another_family(engine)
        for ask in (fleet.check, fleet.backends[0].engine):
            with pytest.raises(EngineUnavailable, match="vocabulary"):
                await ask()

    with ScriptedEngine(kind) as engine:
        engine.pages["/tokenize"] = {"tokens": [200006]}
        with_fleet(scenario, backend=engine.url)


def test_only_an_engine_that_lists_one_model_may_be_renamed(caplog):
    with ScriptedEngine(model="openai/gpt-oss-20b", context=5000) as engine:
        engine.pages["/v1/models"]["data"].append({"id": "sql", "owned_by": "vllm", "parent": "openai/gpt-oss-20b"})
        assert detect(engine, model_name="sql") == ("vllm", "sql", 5000)
        assert detect(engine, model_name="gpt-oss-20b")[1] == "openai/gpt-oss-20b"
        for settings in (
            {"backend": engine.url, "model_name": "acme/gpt-oss-20b"},
            {"models": {"slq": {"backend": engine.url}}},
        ):
            with pytest.raises(EngineUnavailable, match="does not serve"):
                with_fleet(found_by, **settings)
        assert caplog.text.count("It lists 'openai/gpt-oss-20b', 'sql'") == 2


def test_what_cant_be_detected_can_be_set():
    with ScriptedEngine("router", context=None) as engine:
        with pytest.raises(EngineUnavailable, match="--engine"):
            detect(engine)
        with pytest.raises(EngineUnavailable, match="--context-length"):
            detect(engine, engine="vllm")
        engine.pages.clear()
        engine.pages["/v1/models"] = {"data": ["only a name"]}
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


@pytest.mark.parametrize(
    ("info", "flag"),
    [
        ({"incremental_streaming_output": False}, "--incremental-streaming-output"),
        ({"incremental_streaming_output": True, "allow_auto_truncate": True}, "--allow-auto-truncate"),
        ({"incremental_streaming_output": True, "allow_auto_truncate": False}, None),
    ],
)
def test_sglangs_bad_flags_are_reported(info, flag, caplog):
    with ScriptedEngine("sglang") as engine:
        engine.pages["/server_info"] |= info
        detect(engine)
    assert re.findall("--[a-z-]+", caplog.text) == ([flag] if flag else [])


def test_an_engine_that_describes_itself_oddly_harms_no_other(engine):
    async def scenario(fleet):
        assert "unknown form" in (await fleet.discover()).message
        await fleet.check()

    with ScriptedEngine() as odd:
        odd.pages["/v1/models"] = {"data": 5}
        with_fleet(scenario, backend=[odd.url, engine.url])
