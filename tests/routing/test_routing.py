"""Which engine gets a request. Engines are checked, and time passes, only when a test says so."""

import functools
from collections import Counter

import pytest

from gateway.core.errors import EngineLost, EngineUnavailable, ModelNotFound, QuarantinedPrompt
from gateway.engines.traffic import Reply
from harness.engine import ScriptedEngine
from harness.gateway import Gateway, free_port, wait_for
from harness.harmony import answer

SYSTEM = {"role": "system", "content": "One system prompt for all."}


def conversation(number, turns=0):
    later = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "And then?"}]
    return [SYSTEM, {"role": "user", "content": f"Task {number}"}, *later * turns]


def engine_for(fleet, gateway, **fields):
    fleet.say(answer("Yes."))
    gateway.chat(**fields)
    return fleet.asked().index(1)


def test_a_conversation_keeps_its_engine(fleet, front):
    first = [engine_for(fleet, front, messages=conversation(number)) for number in range(20)]
    assert [engine_for(fleet, front, messages=conversation(number, 2)) for number in range(20)] == first
    assert len(set(first)) > 1


def test_the_cache_key_decides_in_both_dialects(fleet, front):
    chosen = {engine_for(fleet, front, messages=conversation(number), prompt_cache_key="k") for number in range(8)}
    fleet.say(answer("Yes."))
    front.respond(prompt_cache_key="k")
    assert chosen == {fleet.asked().index(1)}


def test_replicas_agree_on_a_conversations_engine(replica, new_replica, urls):
    other = new_replica(backend=urls[::-1])
    homes = [replica.home(str(number)) for number in range(100)]
    assert homes == [other.home(str(number)) for number in range(100)] and set(homes) == set(urls)


def test_an_unwell_engine_gives_up_only_its_own_conversations_and_gets_them_back(fleet, replica, urls):
    def homes_when(is_healthy):
        fleet.engines[0].is_healthy = is_healthy
        replica.check()
        return [replica.home(str(number)) for number in range(100)]

    before, during, after = map(homes_when, (True, False, True))
    assert [old == new for old, new in zip(before, during, strict=True)] == [old != urls[0] for old in before]
    assert after == before


@pytest.mark.parametrize(("slots", "requests", "loads"), [(None, 4, [4]), (3, 7, [3, 3, 1])])
def test_an_overloaded_engine_spills_over(new_replica, urls, slots, requests, loads):
    replica, used = new_replica(models={"m": {"backend": urls, "slots": slots}}), Counter()
    for _ in range(requests):
        backend = replica.request().attempt.backend
        backend.traffic.load.add(1)
        used[backend.url] += 1
    assert list(used.values()) == loads


def test_a_reply_that_has_lost_its_engine_avoids_one_that_has_fallen_silent(replica):
    def second_engine():
        replica.check()
        request = replica.request().answer()
        request.lose_engine(EngineLost("Killed."))
        return request.go_on()

    usual = second_engine()
    usual.traffic.advance(1, passes_checks=True)
    assert second_engine() is usual, "an idle engine is not silent"
    usual.traffic.open(Reply(None, 10, tokens=5))
    assert second_engine() is not usual


def bring_two_engines_down(replica, neighbours):
    """Neighbours, each of which `neighbours` starts on the same engine, lose it first. Returns the request's error."""
    replica.check()
    request = replica.request(prompt=[666])
    with pytest.raises((EngineUnavailable, QuarantinedPrompt)) as raised:
        while True:
            for neighbour in neighbours():
                neighbour.lose_engine()
            request.lose_engine()
            request.go_on()
    return type(raised.value)


def test_a_prompt_is_blamed_if_all_its_neighbours_had_tokens_and_stays_so_in_a_later_fleet(replica, new_replica, urls):
    assert bring_two_engines_down(replica, lambda: [replica.request().answer() for _ in range(3)]) is QuarantinedPrompt
    later = new_replica(backend=urls, counters=replica.counters)
    with pytest.raises(QuarantinedPrompt, match="300 s more"):
        later.request(prompt=[666])
    later.clock.now += 300
    later.request(prompt=[666])


@pytest.mark.parametrize("is_served_between", [False, True])
def test_among_other_new_prompts_it_is_blamed_only_if_its_retry_loses_an_engine_too(replica, is_served_between):
    attempt = functools.partial(bring_two_engines_down, replica, lambda: [replica.request()])
    assert attempt() is EngineUnavailable
    if is_served_between:
        replica.request(prompt=[666]).answer()
    assert attempt() is (EngineUnavailable if is_served_between else QuarantinedPrompt)


def test_a_fine_tune_is_never_answered_by_its_base_model(new_replica):
    with ScriptedEngine(model="openai/gpt-oss-20b") as base, ScriptedEngine(model="acme/gpt-oss-20b") as tuned:
        both, only_base = new_replica(backend=[base.url, tuned.url]), new_replica(backend=base.url)
        assert [[backend.url for backend in pool.backends] for pool in both.fleet.pools()] == [[base.url], [tuned.url]]
        assert only_base.pool("gpt-oss-20b").name == "openai/gpt-oss-20b"
        for replica, name in ((both, "gpt-oss-20b"), (only_base, "acme/gpt-oss-20b")):
            with pytest.raises(ModelNotFound):
                replica.pool(name)
        one = new_replica(backend=[base.url, tuned.url], model_name="one")
        assert [(pool.name, len(pool.backends)) for pool in one.fleet.pools()] == [("one", 2)]


@pytest.mark.parametrize("engines", [1, 2])
def test_an_open_request_does_not_go_on_at_an_engine_that_came_back_with_another_model(new_replica, engines):
    with ScriptedEngine() as a, ScriptedEngine() as b:
        replica = new_replica(backend=[a.url, b.url][:engines])
        request = replica.request().answer()
        a.card["id"] = b.card["id"] = "acme/gpt-oss-20b"
        replica.check()
        with pytest.raises(EngineUnavailable):
            request.go_on()


def test_models_and_aliases():
    with ScriptedEngine(context=5000) as a, ScriptedEngine(model="other") as b, ScriptedEngine(context=9000) as c:
        config = f"""
            [models."gpt-oss-20b"]
            backend = ["{a.url}", "{b.url}"]
            [models."team/gpt-oss-120b"]
            aliases = ["large"]
            backend = "{c.url}"
            [models.absent]
            backend = "http://127.0.0.1:{free_port()}"
        """
        with Gateway(config=config) as gateway:
            wait_for(lambda: gateway.metric("engine_up") == 3)
            listed = {model.id: model.max_model_len for model in gateway.sdk.models.list()}
            assert listed == {"gpt-oss-20b": 5000, "team/gpt-oss-120b": 9000, "large": 9000}
            for name in ("large", "gpt-oss-120b"):
                assert gateway.post(model=name).json()["model"] == "team/gpt-oss-120b"
            assert (len(a.requests), len(b.requests), len(c.requests)) == (0, 0, 2)
            assert "'gpt-oss-20b', 'team/gpt-oss-120b', 'large', 'absent'" in gateway.error(404, model="x")["message"]
            assert gateway.error(503, model="absent")["code"] == "engine_unavailable"
            wait_for(lambda: gateway.chat(prompt_cache_key=str(len(a.requests + b.requests))) and b.requests)
            assert b.requests[0]["model"] == "other"


def test_a_key_that_names_a_model_that_no_engine_serves_gets_a_warning(engine):
    config = '[keys.alice]\nkey = "alices-key"\nmodels = ["openai/gpt-oss-20b", "gpt-oss-2b"]'
    with Gateway("--backend", engine.url, config=config) as gateway:
        wait_for(lambda: "keys.alice.models names gpt-oss-2b, but the models are gpt-oss-20b." in gateway.log())
        assert gateway.log().count("keys.alice") == 1
