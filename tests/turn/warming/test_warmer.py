"""When a prompt is warmed, and how warming gives way."""

import concurrent.futures
import contextlib
import time

import httpx
import pytest

from harness.engine import ScriptedEngine
from harness.engine.replies import Say, refusal
from harness.gateway import HELLO, Gateway, wait_for
from harness.harmony import answer
from tests.turn.warming.conftest import AS_IT_COMES

TEXT = "word " * 300
LONG, SHORT, NEVER_ENDS = answer(TEXT), answer("Hello."), Say([], fault="stall")
NEXT_TURN = [*HELLO, {"role": "assistant", "content": TEXT}, {"role": "user", "content": "More"}]


@contextlib.contextmanager
def serving(*flags, kind="vllm", **options):
    with (
        ScriptedEngine(kind) as engine,
        Gateway("--backend", engine.url, *flags, environment=AS_IT_COMES, **options) as gateway,
    ):
        yield engine, gateway


def warmings(engine):
    return [body for body in engine.requests if 1 in (body.get("max_tokens"), body.get("n_predict"))]


def tokens(gateway, kind):
    return gateway.metric("warming_tokens_total", kind=kind)


def settle():
    """Warming starts 5 ms after a turn. On a slow machine, this can only let a test pass."""
    time.sleep(0.1)


def test_it_comes_last_has_the_tenants_salt_and_counts_in_no_usage():
    with serving("--api-key", "one", "--api-key", "two") as (engine, gateway):
        gateway.http.headers["authorization"] = "Bearer one"
        engine.say(LONG, Say(SHORT, cached=64))
        usage = gateway.chat()["usage"]
        warmed = wait_for(lambda: tokens(gateway, "warmed"))
        turn, warming = engine.requests
        assert warmed == len(warming["prompt"]) - 64
        assert (warming["cache_salt"], warming["priority"]) == (turn["cache_salt"], 2**31 - 1)
        assert gateway.metric("tokens_total", kind="input") == usage["prompt_tokens"]
        assert gateway.metric("engine_requests_total") == 1


def test_it_goes_to_the_engine_that_had_the_turn():
    with ScriptedEngine() as other, serving("--backend", other.url) as (engine, gateway):
        gateway.wait_until_ready()
        for number in range(6):
            engine.say(LONG), other.say(LONG)
            before = tokens(gateway, "warmed")
            gateway.chat(messages=[{"role": "user", "content": f"Topic {number}"}])
            wait_for(lambda before=before: tokens(gateway, "warmed") > before)
            assert sorted([len(engine.requests), len(other.requests)]) == [0, 2]


@pytest.mark.parametrize(
    ("output", "fields"),
    [
        (SHORT, {}),
        (LONG, {"n": 2}),
        (LONG, {"max_tokens": 250}),
        (
            f"{TEXT}<|return|>",
            {"messages": [*HELLO, {"role": "assistant", "content": "So"}], "continue_final_message": True},
        ),
    ],
    ids=["short", "several choices", "cut", "prefill"],
)
def test_turns_that_are_not_warmed(warming_gateway, own_engine, output, fields):
    own_engine.say(output)
    warming_gateway.chat(**fields)
    settle()
    assert not warmings(own_engine)


@pytest.mark.parametrize("flags", [["--no-warm-prompts"], ["--api-key", "one", "--api-key", "two"]])
def test_none_is_sent_where_it_is_off_or_the_engine_may_not_reuse_prompts(flags):
    with serving(*flags, kind="llamacpp") as (engine, gateway):
        gateway.http.headers["authorization"] = "Bearer one"
        engine.say(LONG)
        gateway.chat()
        settle()
        assert len(engine.requests) == 1


def test_a_failure_is_not_held_against_the_engine():
    with ScriptedEngine() as other, serving("--backend", other.url) as (engine, gateway):
        for _ in range(5):
            for each in (engine, other):
                each.say(LONG, refusal("out of memory", 500))
            gateway.chat()
            wait_for(lambda: warmings(engine) or warmings(other))
        assert gateway.metric("engine_up") == 2 and "is out" not in gateway.log() and not tokens(gateway, "warmed")


def test_what_llama_server_has_written_itself_is_not_warmed():
    with serving(kind="llamacpp") as (engine, gateway):
        engine.say(f"{TEXT}end<|return|>")
        gateway.chat(reasoning_effort="none")
        settle()
        assert len(engine.requests) == 1


def test_llama_server_reads_a_long_prompt_in_steps():
    with serving(kind="llamacpp") as (engine, gateway):
        engine.say(answer(TEXT * 4))
        gateway.chat()
        wait_for(lambda: len(warmings(engine)) == 3)
        first, second, last = (body["prompt"] for body in warmings(engine))
        assert len(second) - len(first) == 512 and last[: len(second)] == second


@pytest.mark.parametrize(
    ("kind", "slots", "said"),
    [("vllm", 2, "<|channel|>"), ("vllm", 64, ""), ("llamacpp", 8, "<|channel|>")],
    ids=["half full", "a prompt is waiting", "not idle"],
)
def test_an_engine_without_spare_capacity_gets_none(kind, slots, said):
    with ScriptedEngine(kind) as engine, concurrent.futures.ThreadPoolExecutor() as threads:
        config = f'[models.m]\nbackend = [{{ url = "{engine.url}", slots = {slots} }}]'
        with Gateway("--drain-seconds", 0, config=config, environment=AS_IT_COMES) as gateway:
            engine.say(Say(said, fault="stall"), LONG)
            threads.submit(httpx.post, f"{gateway.url}/v1/chat/completions", json={"messages": HELLO}, timeout=60)
            wait_for(lambda: engine.requests)
            gateway.chat()
            settle()
            assert not warmings(engine)


@pytest.fixture(scope="module")
def two_workers():
    with serving("--workers", 2, kind="llamacpp") as (engine, gateway):
        # Each request gets a connection of its own, and so may reach either worker.
        gateway.http.headers["connection"] = "close"
        yield engine, gateway


@pytest.mark.parametrize("attempt", range(3))
def test_another_request_in_any_worker_cancels_it(two_workers, attempt):
    engine, gateway = two_workers
    engine.say(LONG, NEVER_ENDS, Say(SHORT, pace=0.02))
    gateway.chat()
    wait_for(lambda: warmings(engine))
    assert gateway.chat()["content"] == "Hello."
    wait_for(lambda: not engine.open_replies, 10)
    assert len(warmings(engine)) == 1


@pytest.mark.parametrize("attempt", range(3))
def test_the_request_that_it_warms_for_lets_it_finish_in_any_worker(two_workers, attempt):
    engine, gateway = two_workers
    open_beside = []

    class Noting(Say):
        async def send(self, exchange):
            open_beside.append(engine.open_replies - 1)
            return await super().send(exchange)

    engine.say(LONG, Say(SHORT, pace=0.3), Noting(SHORT))
    gateway.chat()
    wait_for(lambda: warmings(engine))
    gateway.chat(messages=NEXT_TURN)
    assert open_beside == [0]
    wait_for(lambda: tokens(gateway, "used") > 300 * (attempt + 1))


def test_an_engine_with_a_prefix_cache_goes_on_after_giving_way():
    with serving() as (engine, gateway):
        engine.say(LONG, NEVER_ENDS, Say(SHORT, pace=0.02))
        gateway.chat()
        wait_for(lambda: warmings(engine))
        gateway.chat()
        wait_for(lambda: tokens(gateway, "warmed"))
        first, again = warmings(engine)
        assert first["prompt"] == again["prompt"]


def test_it_does_not_hold_up_a_drain():
    with serving("--drain-seconds", 600) as (engine, gateway):
        engine.say(LONG, NEVER_ENDS)
        gateway.chat()
        wait_for(lambda: warmings(engine))
        gateway.process.terminate()
        assert gateway.process.wait(20) == 0 and "has drained" in gateway.log()


def test_a_caller_who_never_comes_back_gets_none_until_it_does():
    constants = {
        "gateway.turn.warming.records._MOST_UNUSED": 2,
        "gateway.turn.warming.records._TURNS_BETWEEN_PROBES": 1,
    }
    with serving("--api-key", "evals", "--api-key", "people", constants=constants) as (engine, gateway):

        def ask(key, *, is_warmed):
            gateway.http.headers["authorization"] = f"Bearer {key}"
            engine.say(LONG)
            before = tokens(gateway, "warmed")
            gateway.chat()
            wait_for(lambda: tokens(gateway, "warmed") > before) if is_warmed else settle()
            assert len(warmings(engine)) == is_warmed

        for is_warmed in (True, True, False, False):
            ask("evals", is_warmed=is_warmed)
        ask("people", is_warmed=True)
        ask("evals", is_warmed=False)
        engine.say(SHORT)
        gateway.chat(messages=NEXT_TURN)
        ask("evals", is_warmed=True)
