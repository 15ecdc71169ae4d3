"""Limits, draining and metrics, which must hold over several workers as they do in one."""

import concurrent.futures
import contextlib
import json
import socket
import subprocess
import time

import httpx
import psutil
import pytest
from websockets.sync.client import connect

from harness.engine import Say
from harness.gateway import COMMAND, HELLO, Gateway, clean_environment, free_port, run_command, wait_for
from harness.harmony import answer

ENDLESS = Say(answer(" more" * 20_000), pace=0.05)
KEYS = """
    [keys.operator]
    key = "operator"
    metrics = true
    [keys.few]
    key = "few"
    requests_per_minute = 5
    [keys.narrow]
    key = "narrow"
    concurrency = 3
"""


def post(gateway, key="operator", **fields):
    """On a new connection, which any worker may get."""
    headers = {"authorization": f"Bearer {key}", "connection": "close"}
    return gateway.http.post("/v1/chat/completions", json={"messages": HELLO, **fields}, headers=headers)


@contextlib.contextmanager
def open_streams(gateway, count, key="operator"):
    body = json.dumps({"messages": HELLO, "stream": True})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.http.base_url.port)))
            client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        yield


@pytest.fixture(scope="module", params=[1, 3], ids=["one worker", "three workers"])
def limited(request, shared_engine):
    flags = ("--workers", request.param, "--max-concurrency", 4, "--max-queue", 2)
    with Gateway("--backend", shared_engine.url, *flags, config=KEYS) as gateway:
        gateway.http.headers.update({"authorization": "Bearer operator", "connection": "close"})
        yield gateway


@pytest.fixture
def gateway(limited, engine):
    wait_for(lambda: limited.metric("running_replies") == 0)
    return limited


def test_requests_a_minute(gateway):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda _: post(gateway, "few"), range(12)))
    assert sorted(reply.status_code for reply in replies) == [200] * 5 + [429] * 7
    assert {reply.headers["x-ratelimit-limit-requests"] for reply in replies} == {"5"}
    assert replies[-1].headers["x-ratelimit-remaining-requests"] == "0"
    assert 1 < int(replies[-1].headers["retry-after"]) <= 12
    wait_for(lambda: gateway.metric("requests_total", key="few", status="429", error="rate_limit_exceeded") == 7)
    assert gateway.metric("requests_total", key="few", status="200") == 5


def test_a_keys_concurrency_counts_background_responses_too(gateway, engine):
    engine.say(ENDLESS)
    narrow = {"authorization": "Bearer narrow"}
    started = gateway.http.post("/v1/responses", json={"input": "Hi", "background": True}, headers=narrow).json()
    with open_streams(gateway, 2, "narrow"):
        wait_for(lambda: engine.open_replies == 3)
        engine.say(answer("Hello."))
        assert [post(gateway, "narrow").status_code for _ in range(6)] == [429] * 6
        assert post(gateway).status_code == 200
        gateway.http.post(f"/v1/responses/{started['id']}/cancel", headers=narrow)
        wait_for(lambda: post(gateway, "narrow").status_code == 200)


def test_the_queue_is_bounded_and_moves_on(gateway, engine):
    engine.say(ENDLESS)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        with open_streams(gateway, 4):
            wait_for(lambda: engine.open_replies == 4)
            engine.say(answer("Hello."))
            with open_streams(gateway, 2):
                wait_for(lambda: gateway.metric("queued_requests") == 2)
                refused = post(gateway, stream=True)
                assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
                assert "2 wait" in refused.json()["error"]["message"]
            wait_for(lambda: gateway.metric("queued_requests") == 0)
            assert "within 5 s" in post(gateway, stream=True).json()["error"]["message"]
            waiting = pool.submit(post, gateway, n=4)
            wait_for(lambda: gateway.metric("queued_requests") == 1)
            assert not engine.requests
        assert len(waiting.result().json()["choices"]) == 4
    assert post(gateway, n=5).json()["error"]["param"] == "n"


def test_a_dead_worker_is_replaced_and_what_it_held_is_freed(engine):
    with Gateway("--backend", engine.url, "--workers", 2, "--max-concurrency", 2) as gateway:
        gateway.http.headers["connection"] = "close"
        gateway.chat()
        engine.say(ENDLESS)
        supervisor = psutil.Process(gateway.process.pid)
        with open_streams(gateway, 2):
            wait_for(lambda: engine.open_replies == 2)
            for worker in supervisor.children():
                worker.kill()
            wait_for(lambda: gateway.log().count("starting another") == 2)
            engine.say(answer("Again."))
            assert gateway.choices(n=2)[0][1]["content"] == "Again."
        wait_for(lambda: gateway.metric("requests_total", status="200") == 2)
        workers = wait_for(lambda: len(found := supervisor.children()) == 2 and found)
        supervisor.kill()
        wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in workers))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_draining_gateway_says_so_and_finishes_its_streams(engine, workers):
    engine.say(Say(answer(" more" * 60), pace=0.05))
    flags = ("--backend", engine.url, "--workers", workers, "--drain-seconds", 100)
    with Gateway(*flags) as gateway, concurrent.futures.ThreadPoolExecutor() as pool:
        stream = pool.submit(gateway.chat, stream=True)
        wait_for(lambda: engine.requests)
        gateway.process.terminate()

        def status(path):
            # A worker with nothing open leaves at once, and may take a connection with it.
            with contextlib.suppress(httpx.TransportError):
                return gateway.http.get(path, headers={"connection": "close"}).status_code

        wait_for(lambda: status("/ready") == 503)
        wait_for(lambda: status("/health") == 200)
        if workers == 1:
            assert gateway.error(503)["code"] == "shutting_down"
        assert stream.result()["content"] == " more" * 60
        assert gateway.process.wait(30) == 0


def test_workers_share_the_demo_engine_and_report_one_that_fails(tmp_path):
    with Gateway("--demo", "--workers", 2) as gateway:
        assert "demo" in gateway.chat(stream=True)["content"]
    (tmp_path / "model.gguf").touch()
    result = run_command(
        "serve", "--port", 0, "--workers", 2, "--model", tmp_path / "model.gguf", "--llama-server", "false"
    )
    assert result.returncode == 1 and "before the model was loaded" in result.stderr


def test_a_client_that_does_not_read_holds_the_engine_back(engine):
    # Some 100 MB of chunks, if the gateway took all that the engine has.
    engine.say(Say(answer(" more" * 100_000), per_frame=50))
    body = json.dumps({"messages": HELLO, "stream": True, "logprobs": True, "top_logprobs": 3})
    with Gateway("--backend", engine.url, "--stall-seconds", 0.1) as gateway, socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", gateway.http.base_url.port))
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        client.sendall((head + body).encode())
        wait_for(lambda: engine.requests)
        time.sleep(4)
        assert gateway.metric("engine_open_replies") == 1
        client.close()
        assert 0 < wait_for(lambda: gateway.metric("tokens_total", kind="output")) < 50_000


def test_a_socket_is_told_that_the_drain_is_over(engine):
    engine.say(ENDLESS)
    with Gateway("--backend", engine.url, "--drain-seconds", 0) as gateway:
        with connect(gateway.url.replace("http", "ws") + "/v1/responses", proxy=None) as client:
            client.send(json.dumps({"type": "response.create", "input": "Hi"}))
            client.recv()
            gateway.process.terminate()
            assert "shutting_down" in next(event for event in client if json.loads(event)["type"] == "error")
        assert gateway.process.wait(30) == 0 and '"error":"shutting_down"' in gateway.log()


def test_a_stuck_worker_does_not_keep_the_gateway_alive():
    with Gateway("--demo", "--workers", 2, "--drain-seconds", 0) as gateway:
        gateway.wait_until_ready()
        psutil.Process(gateway.process.pid).children()[-1].suspend()
        gateway.process.terminate()
        assert gateway.process.wait(30) == 0


def test_a_log_that_nobody_reads_stops_nothing(engine, tmp_path):
    port = free_port()
    command = [COMMAND, "serve", "--backend", engine.url, "--port", str(port), "--store", tmp_path / "store"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=clean_environment()) as process:
        try:
            assert b"Listening" in process.stderr.readline()
            with httpx.Client(trust_env=False, headers={"x-request-id": "x" * 128}, timeout=30) as client:
                assert {client.get(f"http://127.0.0.1:{port}/v1/models").status_code for _ in range(600)} == {200}
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()
