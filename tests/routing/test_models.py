"""Which models are on offer, under which names, and which engines get their requests."""

import pytest

from gateway.config import Settings
from gateway.core.errors import EngineUnavailable, ModelNotFound
from gateway.routing.health import Event
from harness.engine import ScriptedEngine
from harness.gateway import Gateway, wait_for

BASE = "gpt-oss-20b"


def load(engine, name):
    engine.pages["/v1/models"]["data"].append({"id": name, "owned_by": engine.card["owned_by"], "parent": BASE})


def unload(engine):
    engine.pages["/v1/models"]["data"].pop()


@pytest.fixture
def a():
    with ScriptedEngine(context=5000) as engine:
        yield engine


@pytest.fixture
def b():
    with ScriptedEngine("sglang", context=9000) as engine:
        yield engine


def test_all_names_of_an_engine_are_served_and_share_its_load_and_health(new_replica, a):
    a.pages["/v1/models"]["data"].append(a.card | {"id": "second"})
    load(a, "sql")
    replica = new_replica(backend=a.url, models={"own": {"backend": a.url, "context_length": 700}, BASE: {}})
    assert replica.listed() == {BASE: 5000, "second": 5000, "sql": 5000}
    for name in ("second", "sql"):
        replica.request(model=name).send()
    assert [body["model"] for body in a.requests] == ["second", "sql"]
    first, *others = [pool.backends[0] for pool in replica.fleet.pools()]
    first.traffic.load.add(3)
    first.health.record(Event.SERVED_BADLY)
    assert [(other.traffic.load.total(), other.is_up) for other in others] == [(3, False)] * 3


def test_llama_servers_aliases_are_served_and_do_not_keep_it_from_being_renamed(new_replica):
    with ScriptedEngine("llamacpp") as engine:
        engine.card["aliases"] = [BASE, "second"]
        assert list(new_replica(backend=engine.url).listed()) == [BASE, "second"]
        assert list(new_replica(backend=engine.url, model_name="mine").listed()) == ["mine"]


def test_a_routers_other_models_are_served_only_by_name(new_replica, a):
    a.pages["/v1/models"]["data"].append(a.card | {"id": "other", "root": "other/weights"})
    assert list(new_replica(backend=a.url).listed()) == [BASE]
    assert list(new_replica(backend=a.url, model_name="other").listed()) == ["other"]


def test_an_adapter_is_served_from_its_loading_to_its_unloading_by_the_engines_that_have_it(new_replica, a, b):
    replica = new_replica(backend=[a.url, b.url], models={BASE: {"aliases": "*"}})
    load(b, "sql")
    assert replica.pool("sql").context_length == 9000, "it needs no check in between"
    assert {replica.home(str(key), model="sql") for key in range(20)} == {b.url}
    replica.request(model="sql").send()
    assert b.requests[0]["lora_path"] == "sql" and replica.pool().name == BASE
    request = replica.request(model="sql").answer()
    unload(b)
    replica.check()
    with pytest.raises(ModelNotFound):
        replica.pool("sql")
    with pytest.raises(EngineUnavailable, match="does not serve 'sql'"):
        request.go_on()


def test_a_base_model_never_answers_for_an_adapter_that_a_table_names(new_replica, a, b):
    load(b, "sql")
    replica = new_replica(models={"sql": {"backend": [a.url, b.url]}})
    assert {replica.home(str(key)) for key in range(20)} == {b.url}
    unload(b)
    replica.check()
    with pytest.raises(EngineUnavailable, match="does not serve 'sql'"):
        replica.request()


@pytest.mark.parametrize("settings", [{}, {"model_name": "mine"}])
def test_a_new_adapter_takes_no_name_from_its_base_model(new_replica, a, settings):
    a.card["id"] = f"openai/{BASE}"
    replica = new_replica(backend=a.url, **settings)
    load(a, f"acme/{BASE}")
    replica.check()
    for name in (settings.get("model_name", BASE), f"acme/{BASE}"):
        replica.request(model=name).send()
    assert [body["model"] for body in a.requests] == [f"openai/{BASE}", f"acme/{BASE}"]


def test_a_wildcard_gives_no_key_another_model(new_replica, a, b):
    tables = {BASE: {"aliases": "*"}, "large": {"backend": b.url, "aliases": "claude-opus-*"}}
    replica = new_replica(backend=a.url, models=tables)
    assert [replica.pool(name).name for name in ("claude-sonnet-5", "claude-opus-5")] == [BASE, "large"]
    assert replica.pool("sonnet", models=(BASE,)).name == BASE and list(replica.listed()) == ["large", BASE]
    for asked, allowed in (("large", BASE), ("claude-opus-5", BASE), ("sonnet", "large"), (BASE, "sonnet"), ("x", "x")):
        with pytest.raises(ModelNotFound):
            replica.pool(asked, models=(allowed,))


def test_an_alias_may_be_a_name_that_the_engine_lists(new_replica, a):
    a.pages["/v1/models"]["data"].append(a.card | {"id": "second"})
    replica = new_replica(backend=a.url, models={f"openai/{BASE}": {"aliases": [BASE, "second"]}})
    assert replica.pool("second") is replica.pool(BASE) and list(replica.listed()) == [BASE, "second"]


def test_a_table_without_engines_takes_no_options_for_them():
    with pytest.raises(ValueError, match="slots is about the table's own engines"):
        Settings(backend="http://a", models={"m": {"slots": 4}})


def test_tables_stand_beside_the_backend_variable_and_reload(a, b, tmp_path):
    table = f'[models.{BASE}]\naliases = "claude-*"\nreasoning_effort = "high"\n'
    (file := tmp_path / "gateway.toml").write_text(f'{table}[models.large]\nbackend = "{b.url}"')
    with Gateway("--config", file, environment={"HARMONY_GATEWAY_BACKEND": a.url}) as gateway:
        body = {"model": "claude-sonnet-5", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]}
        assert gateway.http.post("/v1/messages", json=body).json()["model"] == BASE
        assert gateway.respond(model=BASE)["reasoning"]["effort"] == "high"
        gateway.chat(model=BASE, reasoning_effort="low")
        gateway.chat(model="large")
        prompts = [*map(a.prompt, range(3)), b.prompt()]
        assert [text.split("Reasoning: ")[1].split()[0] for text in prompts] == ["high", "high", "low", "medium"]
        file.write_text(table.replace("claude-*", "small").replace("high", "low"))
        wait_for(lambda: gateway.post(model="small").is_success)
        assert "Reasoning: low" in a.prompt() and gateway.error(404, model="claude-sonnet-5")
