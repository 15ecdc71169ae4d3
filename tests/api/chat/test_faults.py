import concurrent.futures
import json
import socket

import openai
import pytest

from harness.engine import Replay, Say, ScriptedEngine, refusal
from harness.gateway import HELLO, Gateway, free_port, wait_for
from harness.harmony import NEXT, THOUGHT, answer

ENDLESS = Say(answer(" more" * 20_000), pace=0.01)


@pytest.mark.parametrize("fault", ["error", "close", "abort"])
@pytest.mark.parametrize("choices", [1, 2])
def test_a_broken_stream_ends_in_an_error_event(gateway, engine, fault, choices):
    engine.say(Say(f"{THOUGHT}<|channel|>final<|message|>Half", fault=fault, pace=0.002))
    *chunks, last = gateway.events(n=choices)
    assert last["error"]["code"] == "engine_error"
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    with pytest.raises(openai.APIError):
        list(gateway.sdk.chat.completions.create(model="gpt-oss-20b", messages=HELLO, stream=True))


@pytest.mark.parametrize(
    ("reply", "status", "code"),
    [
        (refusal("This model's maximum context length is 9 tokens."), 400, "context_length_exceeded"),
        (refusal("min_p is not supported"), 400, "engine_refused"),
        (refusal("queue full", 503), 503, "engine_unavailable"),
        (Replay('{"error":"Unauthorized"}', 401), 503, "engine_unavailable"),
        (Replay("<html>oops</html>", 500), 502, "engine_error"),
        (Replay("data: not json\n\n"), 502, "engine_error"),
        (Replay(""), 502, "engine_error"),
    ],
)
def test_what_fails_before_the_first_token_has_its_status(gateway, engine, reply, status, code, stream):
    engine.say(reply)
    assert gateway.error(status, stream=stream)["code"] == code


@pytest.mark.parametrize("choices", [1, 2])
@pytest.mark.parametrize("reply", [ENDLESS, Replay(": waiting\n" * 10**5, piece=10)], ids=["generating", "queued"])
def test_a_hang_up_frees_the_engine(gateway, engine, reply, choices, stream):
    engine.say(reply)
    body = json.dumps({"messages": HELLO, "stream": stream, "n": choices})
    with socket.create_connection(("127.0.0.1", gateway.http.base_url.port)) as client:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        client.sendall((head + body).encode())
        wait_for(lambda: len(engine.requests) == choices)
    wait_for(lambda: engine.open_replies == 0, 5)


def test_an_engine_that_goes_on_after_the_turn_is_cut_off(gateway, engine):
    engine.say(Say(f"<|channel|>final<|message|>Done{NEXT[:-9]}user<|message|>" + " more" * 20_000, pace=0.01))
    assert gateway.chat(stream=True)["content"] == "Done"
    wait_for(lambda: engine.open_replies == 0, 5)


def test_the_gateway_outlasts_its_engine():
    port = free_port()
    with Gateway("--backend", f"http://127.0.0.1:{port}/v1/") as gateway:
        for context in (1000, 2000):
            assert gateway.http.get("/health").status_code == 200
            assert gateway.http.get("/ready").status_code == 503
            assert f"127.0.0.1:{port} does not answer" in gateway.error(503, stream=True)["message"]
            with ScriptedEngine(port=port, context=context):
                assert gateway.chat()["content"] == "Hello."
                assert gateway.http.get("/ready").status_code == 200
                assert gateway.sdk.models.retrieve("gpt-oss-20b").max_model_len == context


def test_shutdown_finishes_short_replies_and_ends_long_ones_in_an_error(engine):
    with Gateway("--backend", engine.url) as gateway, concurrent.futures.ThreadPoolExecutor() as pool:
        engine.say(ENDLESS, ENDLESS, Say(answer("Just in time"), pace=0.1))
        long = [pool.submit(gateway.error, 503), pool.submit(lambda: gateway.events()[-1]["error"])]
        wait_for(lambda: len(engine.requests) == 2)
        short = pool.submit(gateway.chat, stream=True)
        wait_for(lambda: len(engine.requests) == 3)
        gateway.process.terminate()
        assert short.result()["content"] == "Just in time"
        assert [reply.result()["code"] for reply in long] == ["shutting_down"] * 2
        assert gateway.process.wait(10) == 0
