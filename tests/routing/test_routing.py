import concurrent.futures

from harness.engine import Say, ScriptedEngine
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


def test_a_conversation_keeps_its_engine_on_every_replica(fleet, front):
    with Gateway(*[flag for engine in reversed(fleet.engines) for flag in ("--backend", engine.url)]) as replica:
        fleet.wait_until_up(replica)
        first = [engine_for(fleet, front, messages=conversation(number)) for number in range(60)]
        assert [engine_for(fleet, replica, messages=conversation(number, 2)) for number in range(60)] == first
    assert set(first) == {0, 1, 2, 3}


def test_the_cache_key_decides_in_both_dialects(fleet, front):
    chosen = {engine_for(fleet, front, messages=conversation(number), prompt_cache_key="k") for number in range(8)}
    fleet.say(answer("Yes."))
    front.respond(prompt_cache_key="k")
    assert chosen == {fleet.asked().index(1)}


def test_an_unwell_engine_is_taken_out_and_brought_back(fleet, front):
    homes = [engine_for(fleet, front, messages=conversation(number)) for number in range(20)]
    fleet.engines[homes[0]].is_healthy = False
    fleet.wait_until_up(front, 3)
    for number, home in enumerate(homes):
        assert (engine_for(fleet, front, messages=conversation(number)) == home) == (home != homes[0])
    assert front.http.get("/ready").status_code == 200
    fleet.engines[homes[0]].is_healthy = True
    fleet.wait_until_up(front)
    assert engine_for(fleet, front, messages=conversation(0)) == homes[0]


def test_an_overloaded_engine_spills_over(fleet, front):
    fleet.say(Say(answer(" more" * 300), pace=0.01))
    front.choices(stream=True, n=4)
    assert sorted(fleet.asked()) == [0, 0, 0, 4]
    fleet.say(Say(answer(" more" * 300), pace=0.01))
    front.choices(stream=True, n=40)
    assert 12 <= max(fleet.asked()) <= 17


def test_models_aliases_and_slots():
    with ScriptedEngine(context=5000) as a, ScriptedEngine(model="other") as b, ScriptedEngine(context=9000) as c:
        config = f"""
            [models."gpt-oss-20b"]
            backend = ["{a.url}", "{b.url}"]
            slots = 1
            [models."team/gpt-oss-120b"]
            aliases = ["large"]
            backend = "{c.url}"
            [models.absent]
            backend = "http://127.0.0.1:{free_port()}"
        """
        with Gateway(config=config) as gateway, concurrent.futures.ThreadPoolExecutor() as pool:
            listed = {model.id: model.max_model_len for model in gateway.sdk.models.list()}
            assert listed == {"gpt-oss-20b": 5000, "team/gpt-oss-120b": 9000, "large": 9000}
            for name in ("large", "gpt-oss-120b"):
                assert gateway.post(model=name).json()["model"] == "team/gpt-oss-120b"
            assert (len(a.requests), len(b.requests), len(c.requests)) == (0, 0, 2)
            assert "'gpt-oss-20b', 'team/gpt-oss-120b', 'large', 'absent'" in gateway.error(404, model="x")["message"]
            assert gateway.error(503, model="absent")["code"] == "engine_unavailable"
            wait_for(lambda: gateway.metric("engine_up") == 3)
            for engine in (a, b):
                engine.say(Say(answer(" more" * 200), pace=0.01))
            list(pool.map(lambda _: gateway.chat(stream=True), range(2)))
            assert (a.requests[0]["model"], b.requests[0]["model"]) == ("gpt-oss-20b", "other")


def test_backends_that_name_different_models_are_not_mixed():
    with ScriptedEngine(model="openai/gpt-oss-20b") as small, ScriptedEngine(model="gpt-oss-120b") as large:
        with Gateway("--backend", small.url, "--backend", large.url) as gateway:
            for number in range(8):
                gateway.chat(model="gpt-oss-120b", messages=conversation(number))
            assert (len(small.requests), len(large.requests)) == (0, 8)
            assert [model.id for model in gateway.sdk.models.list()] == ["openai/gpt-oss-20b", "gpt-oss-120b"]
        with Gateway("--backend", small.url, "--backend", large.url, "--model-name", "one") as gateway:
            assert [model.id for model in gateway.sdk.models.list()] == ["one"]
