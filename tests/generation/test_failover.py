import asyncio
import concurrent.futures
import json
import threading

import pytest
from aiohttp import web

from gateway.harmony import tokenizer
from harness.engine import Relay, Replay, Say, ScriptedEngine, refusal
from harness.gateway import HELLO, Gateway, wait_for
from harness.harmony import NEXT, THOUGHT, answer, call, ids, json_format, tool
from harness.responses import texts

PARROT = answer("A parrot \U0001f99c says STO hello.")
CALL = f"{THOUGHT}<|channel|>commentary<|message|>One moment.{NEXT}" + call("get_weather", '{"city":"Paris"}')
CITY = tool()["function"]["parameters"]


class EndsInError(Say):
    """The output, and then an error frame as llama-server writes it."""

    def __init__(self, output, message):
        super().__init__(output, fault="error")
        self._frame = json.dumps({"error": {"code": 500, "message": message}}).encode()

    async def send(self, exchange):
        exchange.wire.failure = lambda _: [self._frame]
        return await super().send(exchange)


def place_after(output, text):
    return len(ids(output[: output.index(text) + len(text)]))


@pytest.mark.parametrize(
    ("output", "fields"),
    [(PARROT, {"stop": "STOP", "logprobs": True}), (CALL, {"tools": [tool(strict=True)]})],
    ids=["text", "call"],
)
def test_the_reply_is_the_same_wherever_an_engine_fails(fleet, front, output, fields, stream):
    fleet.say(Relay(output))
    unbroken = front.chat(stream, **fields)
    del unbroken["usage"]["prompt_tokens_details"]
    for place in range(len(ids(output))):
        relay = fleet.say(Relay(output, (place, "error")))
        reply = front.chat(stream, **fields)
        del reply["usage"]["prompt_tokens_details"]
        assert reply == unbroken, place
        assert len({port for port, _, _ in relay.attempts}) == 2


@pytest.mark.parametrize("fault", ["close", "abort", "hang up", "busy"])
def test_every_kind_of_failure_is_survived_and_counted(fleet, front, fault, question):
    before = front.metric("failovers_total")
    fleet.say(Relay(PARROT, (15, fault)))
    assert texts(front.respond(stream=True, input=question)) == ["A parrot \U0001f99c says STO hello."]
    # A request is counted after its last byte is sent.
    wait_for(lambda: front.metric("failovers_total") == before + 1)


def test_the_limit_covers_all_engines(fleet, front):
    relay = fleet.say(Relay(PARROT, (5, "error"), (9, "error")))
    reply = front.chat(stream=True, max_tokens=16)
    assert (reply["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 16)
    assert [body["max_tokens"] for _, body, _ in relay.attempts] == [16, 11, 7]


@pytest.mark.parametrize(
    ("after", "start", "first_part"),
    [
        ("Let me", "Let me", "any_tokens"),
        ("One", "One", "any_tokens"),
        ("to=functions", "One moment." + NEXT, "star"),
        ('{"city', '{"city', None),
    ],
)
def test_the_grammar_goes_on_from_the_place_reached(fleet, front, after, start, first_part):
    relay = fleet.say(Relay(CALL, (place_after(CALL, after), "error")))
    front.chat(stream=True, tools=[tool(strict=True)])
    _, body, place = relay.attempts[1]
    assert place == place_after(CALL, start)
    part = json.loads(body.get("structured_outputs", {}).get("structural_tag", "{}")).get("format")
    while part and part["type"] == "sequence":
        part = part["elements"][0]
    assert (part and part["type"]) == first_part


def test_json_that_goes_wrong_without_its_grammar_is_an_error(fleet, front):
    output = answer('{"city":7}')
    fleet.say(Relay(output, (place_after(output, '{"city'), "error")))
    assert front.events(response_format=json_format(CITY))[-1]["error"]["code"] == "invalid_model_output"


def test_a_custom_tools_input_goes_on_without_its_grammar(fleet, front):
    output = THOUGHT + "<|channel|>commentary to=functions.f<|message|>a a a<|call|>"
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "a" (" a")*'}
    tools = [{"type": "custom", "name": "f", "format": grammar}]
    for after in ("Let me", "a a"):
        fleet.say(Relay(output, (place_after(output, after), "error")))
        assert front.respond(stream=True, tools=tools)["status"] == "completed"
    invalid = output.replace("a a a", "a a b")
    fleet.say(Relay(invalid, (place_after(invalid, "a a"), "error")))
    assert front.respond(stream=True, tools=tools)["status"] == "failed"


@pytest.mark.parametrize("places", [[0] * 9, [4, 5, 6, 7]], ids=["at once", "later"])
def test_a_request_that_kills_engines_is_not_passed_round(fleet, front, question, places):
    relay = fleet.say(Relay(PARROT, *[(place, "close") for place in places]))
    if not places[0]:
        # Two engines may have been stopped under the only request that there was.
        assert front.post(messages=question).status_code == 503
    for _ in range(3):
        reply = front.post(messages=question)
        assert (reply.json()["error"]["code"], reply.headers["x-should-retry"]) == ("request_breaks_engines", "false")
    assert len(relay.attempts) == 3
    fleet.say(PARROT)
    assert front.chat()["finish_reason"] == "stop"


def test_the_only_request_is_served_again_after_two_engines_stopped_under_it(fleet, front, question):
    fleet.say(Relay(PARROT, (0, "close"), (0, "close")))
    assert front.error(503, messages=question)["code"] == "engine_unavailable"
    assert front.chat(messages=question)["finish_reason"] == "stop"


def test_busy_engines_are_all_tried_and_blame_nobody(fleet, front, question):
    fleet.say(Relay(PARROT, *[(0, "busy")] * 4))
    reply = front.post(messages=question)
    assert (reply.status_code, reply.headers["retry-after"], fleet.asked()) == (503, "1", [1] * 4)
    assert front.chat(messages=question)["finish_reason"] == "stop"


class Held:
    """Requests wait for their first token, and each engine drops its own when the test says so."""

    def __init__(self):
        self.stop = threading.Event()

    async def send(self, exchange):
        while not self.stop.is_set():
            await asyncio.sleep(0.01)
        exchange.request.transport.abort()
        return web.Response()


@pytest.mark.parametrize("workers", [1, 2])
def test_two_engines_that_stop_one_after_the_other_blame_no_prompt(workers):
    def ask(number):
        return gateway.post(messages=[{"role": "user", "content": f"Say {number}."}])

    with (
        ScriptedEngine() as a,
        ScriptedEngine() as b,
        concurrent.futures.ThreadPoolExecutor(20) as threads,
        Gateway("--backend", a.url, "--backend", b.url, "--workers", workers) as gateway,
    ):
        a.say(first := Held())
        b.say(second := Held())
        wait_for(lambda: gateway.log().count("Engine ready") == 2 * workers)
        replies = threads.map(ask, range(20))
        wait_for(lambda: a.open_replies + b.open_replies == 20)
        first.stop.set()
        wait_for(lambda: b.open_replies == 20)
        second.stop.set()
        assert {(reply.status_code, reply.headers["x-should-retry"]) for reply in replies} == {(503, "true")}
        a.say(PARROT)
        b.say(PARROT)
        assert {reply.status_code for reply in threads.map(ask, range(20))} == {200}


def test_the_engines_retry_after_is_passed_on(gateway, engine, stream):
    class Busy:
        async def send(self, _):
            return web.json_response({"error": "Slow down."}, status=429, headers={"retry-after": "30"})

    engine.say(Busy())
    reply = gateway.post(stream=stream)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "30")


def test_a_stalled_engine_loses_its_reply_and_sits_out(fleet):
    with fleet.gateway("--stall-seconds", "1") as gateway:
        relay = fleet.say(Relay(PARROT, (0, "stall"), (15, "stall")))
        assert gateway.chat()["content"] == "A parrot \U0001f99c says STO hello."
        gateway.chat(stream=True)
        first, second, third, later = [port for port, _, _ in relay.attempts]
        assert len({first, second, third}) == 3 and later == third
        wait_for(lambda: sum(engine.open_replies for engine in fleet.engines) == 0)


def test_a_paused_reply_moves_and_its_engine_stays(fleet):
    with fleet.gateway("--stall-seconds", "1") as gateway:
        fleet.say(Say(ids(answer(" more" * 20_000)), pace=0.01))
        with gateway.sdk.chat.completions.create(model="gpt-oss-20b", messages=HELLO, stream=True):
            relay = fleet.say(Relay(PARROT, (15, "stall")))
            assert gateway.chat(stream=True)["content"] == "A parrot \U0001f99c says STO hello."
            gateway.chat()
        home, other, later = [port for port, _, _ in relay.attempts]
        assert home == later != other


def test_an_only_engine_that_hangs_has_one_deadline_for_streamed_and_unstreamed_requests(engine):
    with Gateway("--backend", engine.url, "--stall-seconds", "0.1") as gateway:
        engine.say(Relay(PARROT, *[(15, "stall")] * 2))
        with concurrent.futures.ThreadPoolExecutor() as threads:
            whole = threads.submit(gateway.error, 502)
            assert gateway.events()[-1]["error"]["message"] == "The engine sent no token for 1 s."
            assert whole.result()["message"] == "The engine sent no token for 1 s."


@pytest.mark.parametrize("logprobs", [False, True])
def test_invalid_utf8_in_reasoning_with_no_tools_becomes_a_replacement_character(gateway, engine, logprobs, stream):
    before = "<|channel|>analysis<|message|>Let me"
    after = f" think{NEXT}<|channel|>final<|message|>Done.<|return|>"
    engine.say(EndsInError(before, "Failed to parse input at pos 9: \ufffd"), after)
    reply = gateway.chat(stream, logprobs=logprobs)
    assert (reply["reasoning"], reply["content"]) == ("Let me\ufffd think", "Done.")


def test_a_reply_that_llama_server_evicts_goes_on_there(gateway, engine):
    full = "Context size has been exceeded."
    engine.say(refusal(full, 500), EndsInError(ids(PARROT)[:15], full), Relay(PARROT))
    assert gateway.chat(stream=True)["content"] == "A parrot \U0001f99c says STO hello."


def test_after_one_overflow_llama_server_gets_only_what_fits_its_cache_together():
    class Counted(Say):
        async def send(self, exchange):
            at_once.append(llama.open_replies)
            return await super().send(exchange)

    with ScriptedEngine("llamacpp", context=1000) as llama, Gateway("--backend", llama.url) as gateway:
        at_once = []
        llama.say(refusal("Context size has been exceeded.", 500), Counted(PARROT, pace=0.005))
        gateway.chat()
        choices, _ = gateway.choices(n=3, messages=[{"role": "user", "content": " word" * 400}])
        assert {choice["finish_reason"] for choice in choices} == {"stop"} and at_once == [1] * 4


def test_llama_server_takes_over_at_the_start_of_a_split_character():
    half = place_after(PARROT, "A parrot") + 1
    rest = [{"tokens": [*tokenizer.encode("\U0001f99c!"), 200002], "stop": False, "tokens_predicted": 1}]
    frames = "".join(f"data: {json.dumps(frame)}\n\n" for frame in [*rest, {"stop": True, "tokens_predicted": 1}])
    with ScriptedEngine() as vllm, ScriptedEngine("llamacpp") as llama:
        llama.say(Replay(frames))
        with Gateway("--backend", vllm.url, "--backend", llama.url) as gateway:
            wait_for(lambda: gateway.metric("engine_up") == 2)
            vllm.say(Relay(PARROT, (half, "error")))
            replies = (gateway.chat(stream=True, prompt_cache_key=str(number)) for number in range(100))
            assert next(reply for reply in replies if vllm.requests)["content"] == "A parrot \U0001f99c!"
        assert llama.prompt().endswith("<|message|>A parrot ")


def test_choices_do_not_spread_a_prompt_that_kills_engines(fleet, front, question):
    relay = fleet.say(Relay(PARROT, *[(0, "hang up")] * 40))
    assert front.error(503, messages=question, n=32)["code"] == "engine_unavailable"
    assert len(relay.attempts) == 2


def test_a_turn_that_has_begun_waits_for_busy_engines(fleet, front, question):
    fleet.say(Relay(PARROT, (15, "close"), *[(0, "busy")] * 7))
    assert front.chat(stream=True, messages=question)["finish_reason"] == "stop"


def test_engines_that_only_fail_sit_out_and_blame_one_request_at_most(fleet):
    with fleet.gateway() as gateway:
        fleet.say(PARROT)
        for engine in fleet.engines[:2]:
            engine.say(Replay("oops", 500))
        statuses = [gateway.post(messages=[{"role": "user", "content": str(n)}]).status_code for n in range(60)]
        assert statuses.count(200) >= 59 and max(fleet.asked()[:2]) <= 4
