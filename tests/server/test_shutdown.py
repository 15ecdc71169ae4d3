"""The drain, and the handover of the port to a successor."""

import concurrent.futures
import contextlib
import json
import signal
import socket
import threading

import httpx
import pytest
from websockets.sync.client import connect

from harness.gateway import HELLO, Gateway, run_command, wait_for
from harness.streams import ENDLESS, held_stream


def drain(gateway, workers):
    """Returns when only workers with an open request are left."""
    gateway.process.terminate()
    wait_for(lambda: gateway.log().count("Shutting down") == workers)
    wait_for(lambda: gateway.log().count("has drained") == workers - 1)


def test_a_draining_gateway_says_so_and_finishes_its_streams(engine, workers):
    with Gateway("--backend", engine.url, "--workers", workers, "--drain-seconds", 100) as gateway:
        with held_stream(gateway, engine):
            drain(gateway, workers)
            assert [gateway.http.get(path).status_code for path in ("/ready", "/health")] == [503, 200]
            assert gateway.error(503)["code"] == "shutting_down"
        assert gateway.process.wait(30) == 0
        assert "The gateway has stopped" in gateway.log() and "cut" not in gateway.log()


@pytest.mark.parametrize(("seconds", "signals"), [(0, [signal.SIGTERM]), (100, [signal.SIGTERM, signal.SIGINT])])
def test_the_client_and_the_log_are_told_of_a_stream_that_is_cut(engine, seconds, signals):
    engine.say(ENDLESS)
    with Gateway("--backend", engine.url, "--drain-seconds", seconds) as gateway:
        with gateway.http.stream("POST", "/v1/chat/completions", json={"messages": HELLO, "stream": True}) as reply:
            for number in signals:
                gateway.process.send_signal(number)
                wait_for(lambda: "Shutting down" in gateway.log())
            assert b"shutting_down" in reply.read()
        assert gateway.process.wait(30) == 0 and "cut with the error shutting_down: 1." in gateway.log()
        assert gateway.log_line(reply)["error"] == "shutting_down"


def test_a_socket_is_told_that_the_drain_is_over(engine):
    engine.say(ENDLESS)
    with Gateway("--backend", engine.url, "--drain-seconds", 0) as gateway:
        with connect(gateway.url.replace("http", "ws") + "/v1/responses", proxy=None) as client:
            client.send(json.dumps({"type": "response.create", "input": "Hi"}))
            client.recv()
            gateway.process.terminate()
            assert "shutting_down" in next(event for event in client if json.loads(event)["type"] == "error")
        assert gateway.process.wait(30) == 0 and '"error":"shutting_down"' in gateway.log()


def test_a_successor_listens_while_the_gateway_drains(engine, workers):
    flags = ("--backend", engine.url, "--workers", workers, "--drain-seconds", 100)
    with Gateway(*flags) as old, held_stream(old, engine):
        drain(old, workers)
        with Gateway(*flags, "--port", old.http.base_url.port) as new:
            assert new.http.get("/ready").status_code == 200
            assert new.chat()["content"] == "Hello."


@contextlib.contextmanager
def steady_requests(url):
    """Gives the statuses so far, from clients that keep their connections and clients that don't. None retries."""
    statuses, has_ended = [], threading.Event()

    def ask(connection):
        with httpx.Client(base_url=url, headers={"connection": connection}, trust_env=False, timeout=60) as client:
            while not has_ended.wait(0.005):
                statuses.append(client.post("/v1/chat/completions", json={"messages": HELLO}).status_code)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        clients = [pool.submit(ask, connection) for connection in ("keep-alive", "close") * 2]
        try:
            yield statuses
        finally:
            has_ended.set()
        for client in clients:
            client.result()


def test_an_upgrade_refuses_nothing(engine, workers):
    flags = ("--backend", engine.url, "--workers", workers, "--drain-seconds", 100)
    with contextlib.ExitStack() as gateways:
        old = gateways.enter_context(Gateway(*flags))
        port = old.http.base_url.port
        with contextlib.ExitStack() as load:
            with held_stream(old, engine):
                statuses = load.enter_context(steady_requests(old.url))
                wait_for(lambda: len(statuses) > 10)
                new = gateways.enter_context(Gateway(*flags, "--port", port, "--replace"))
                wait_for(lambda: new.log().count("/v1/chat/completions") > 10)
            assert old.process.wait(30) == 0
            before = len(statuses)
            wait_for(lambda: len(statuses) > before + 10)
        assert set(statuses) == {200} and "cut" not in old.log()
        # The successor answers the next one in its turn.
        assert "in use by another gateway" in run_command("serve", *flags, "--port", port).stderr


def test_a_start_that_fails_takes_nothing_over(gateway, engine, tmp_path):
    flags = ("serve", "--backend", engine.url, "--port", gateway.http.base_url.port)
    by_mistake = run_command(*flags)
    assert by_mistake.returncode == 1 and "in use by another gateway; see --replace" in by_mistake.stderr
    assert run_command(*flags, "--replace", "--config", tmp_path / "missing.toml").returncode == 1
    assert gateway.chat()["content"] == "Hello." and "Shutting down" not in gateway.log()


def test_a_port_that_another_program_has_is_a_clear_error(engine):
    with socket.create_server(("127.0.0.1", 0)) as other:
        result = run_command("serve", "--backend", engine.url, "--port", other.getsockname()[1], "--replace")
    assert result.returncode == 1 and "Address already in use" in result.stderr
