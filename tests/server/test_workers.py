"""Workers that die or are stuck, and readers that do not read."""

import fcntl
import json
import os
import socket
import time

import httpx
import psutil

from harness.engine import Say
from harness.gateway import COMMAND, HELLO, Gateway, clean_environment, free_port, run_command, start, wait_for
from harness.harmony import answer
from harness.streams import ENDLESS, open_streams


def test_a_dead_worker_is_replaced_and_what_it_held_is_freed(engine):
    no_pause = {"gateway.server.supervisor._RESTART_PAUSE_SECONDS": 0}
    with Gateway("--backend", engine.url, "--workers", 2, "--max-concurrency", 2, constants=no_pause) as gateway:
        gateway.http.headers["connection"] = "close"
        gateway.chat()
        wait_for(lambda: gateway.metric("requests_total", status="200") == 1)
        engine.say(ENDLESS)
        supervisor = psutil.Process(gateway.process.pid)
        with open_streams(gateway, 2):
            wait_for(lambda: engine.open_replies == 2)
            for worker in wait_for(lambda: len(found := supervisor.children()) == 2 and found):
                worker.kill()
            wait_for(lambda: gateway.log().count("starting another") == 2)
            engine.say(answer("Again."))
            assert gateway.choices(n=2)[0][1]["content"] == "Again."
        wait_for(lambda: gateway.metric("requests_total", status="200") == 2)
        workers = wait_for(lambda: len(found := supervisor.children()) == 2 and found)
        supervisor.kill()
        wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in workers))


def test_workers_share_the_demo_engine_and_report_one_that_fails(tmp_path):
    with Gateway("--demo", "--workers", 2) as gateway:
        assert "demo" in gateway.chat(stream=True)["content"]
    (tmp_path / "model.gguf").touch()
    result = run_command(
        "serve", "--port", 0, "--workers", 2, "--model", tmp_path / "model.gguf", "--llama-server", "false"
    )
    assert result.returncode == 1 and "before the model was loaded" in result.stderr


def test_a_stuck_worker_does_not_keep_the_gateway_alive(engine):
    soon = {"gateway.server.supervisor._SECONDS_TO_EXIT": 1}
    with Gateway("--backend", engine.url, "--workers", 2, "--drain-seconds", 0, constants=soon) as gateway:
        wait_for(psutil.Process(gateway.process.pid).children)[0].suspend()
        gateway.process.terminate()
        assert gateway.process.wait(30) == 0 and "cut its open requests" in gateway.log()


def test_a_client_that_does_not_read_holds_the_engine_back(engine):
    # Some 100 MB of chunks, if the gateway took all that the engine has.
    engine.say(Say(answer(" more" * 100_000), per_frame=50))
    body = json.dumps({"messages": HELLO, "stream": True, "logprobs": True, "top_logprobs": 3})
    with Gateway("--backend", engine.url, "--stall-seconds", 0.1) as gateway, socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", gateway.http.base_url.port))
        head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        client.sendall((head + body).encode())
        client.recv(1)

        def engine_is_held_back():
            sent = engine.counts["bytes"]
            # A gateway with one engine takes ten times stall_seconds of silence for a stall.
            time.sleep(0.6)
            return engine.counts["bytes"] == sent

        wait_for(lambda: engine_is_held_back() and engine_is_held_back())
        assert gateway.metric("engine_open_replies") == 1
        client.close()
        assert 0 < wait_for(lambda: gateway.metric("tokens_total", kind="output")) < 50_000


def test_a_log_that_nobody_reads_stops_nothing(engine, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    port, errors = free_port(), tmp_path / "errors"
    command = [COMMAND, "serve", "--backend", engine.url, "--port", str(port), "--store", str(tmp_path / "store")]
    with pipe.open("r+b", buffering=0) as stdout, errors.open("w") as stderr:
        lines_that_overfill_it = fcntl.fcntl(stdout, fcntl.F_SETPIPE_SZ, 4096) // 64
        process = start(command, stdout=stdout, stderr=stderr, env=clean_environment())
        try:
            wait_for(lambda: "Listening" in errors.read_text())
            with httpx.Client(trust_env=False, headers={"x-request-id": "x" * 128}, timeout=30) as client:
                for _ in range(lines_that_overfill_it):
                    assert client.get(f"http://127.0.0.1:{port}/v1/models").status_code == 200
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()
