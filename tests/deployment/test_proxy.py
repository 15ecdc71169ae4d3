"""The scale profile on loopback: its nginx.conf in front of two replicas on PostgreSQL."""

import contextlib
import json
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.sync.client import connect

from gateway.core import bounds
from gateway.harmony import tokenizer
from harness.engine import Say, ScriptedEngine
from harness.gateway import HELLO, free_port, wait_for
from harness.harmony import answer, call, ids
from harness.real_engines import ROOT
from tests.deployment.stack import AUTHORIZATION, SECRETS, gateway_from, services, tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the replicas need two loopback addresses")

ADDRESSES = ("127.0.0.2", "127.0.0.3")
# One word comes at once, too little to fill a buffer, and the rest never.
ENDLESS = Say(answer("Hello again"), per_frame=len(ids(answer("Hello"))) - 1, pace=3600)
NOTES = [{"type": "mcp", "server_label": "notes", "require_approval": "never"}]
STREAMED = {"messages": HELLO, "stream": True}


class Names(socketserver.BaseRequestHandler):
    """Answers as Docker's DNS does for a service with replicas."""

    def handle(self):
        query, channel = self.request
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(ADDRESSES), 0, 0)
        records = [struct.pack("!3HIH", 0xC00C, 1, 1, 600, 4) + socket.inet_aton(address) for address in ADDRESSES]
        channel.sendto(header + query[12:] + b"".join(records), self.client_address)


class StallAfterANote:
    """Has the gateway's own tool write a note, and then never ends its reply. A replay ends at once."""

    def __init__(self):
        self.calls = 0
        self.has_seen_the_note = False

    async def send(self, exchange):
        if " written" in tokenizer.decode(exchange.wire.prompt()):
            self.has_seen_the_note = True
            return await (ENDLESS if self.calls == 1 else Say(answer("Twice."))).send(exchange)
        self.calls += 1
        return await Say(call("notes.write", '{"text":"once"}')).send(exchange)


class Scale:
    def __init__(self, stack, folder, engine, database):
        port, front = free_port(), free_port()
        # Both engines say the same, so it does not matter which one a request reaches.
        self.engines = [engine, stack.enter_context(ScriptedEngine())]
        places = {f"http://engine-{number}:8000": found.url for number, found in enumerate(self.engines)}
        places[f"postgresql://gateway:{SECRETS['STACK_DATABASE_PASSWORD']}@postgres/gateway"] = database
        (tools := folder / "gateway.toml").write_text(
            f"[mcp.notes]\ncommand = {[sys.executable, str(ROOT / 'tests/tools/servers.py')]}"
        )

        def start_replica(address):
            flags = ("--host", address, "--port", port, "--config", tools)
            replica = stack.enter_context(gateway_from(services("scale")["replica"]["environment"], places, *flags))
            replica.http.base_url = f"http://{address}:{port}"
            replica.wait_until_ready()
            return replica

        self._start_replica = start_replica
        self.replicas = [start_replica(address) for address in ADDRESSES]

        names = stack.enter_context(socketserver.UDPServer(("127.0.0.1", 0), Names))
        threading.Thread(target=names.serve_forever, daemon=True).start()
        stack.callback(names.shutdown)
        config = (ROOT / "docker/nginx.conf").read_text()
        for old, new in {
            "/tmp/": f"{folder}/",
            "127.0.0.11": f"127.0.0.1:{names.server_address[1]}",
            "replica:8800": f"replica:{port}",
            "listen 8800": f"listen 127.0.0.1:{front}",
        }.items():
            assert old in config
            config = config.replace(old, new)
        (file := folder / "nginx.conf").write_text(config)
        _, *flags, _ = services("scale")["proxy"]["entrypoint"]
        # Under root its workers would become a user who can't write to the folder. Others ignore this.
        command = [tool("nginx", "sbin/nginx"), *flags, file, "-p", folder, "-g", "user root root;"]
        self._log = folder / "log"
        proxy = stack.enter_context(subprocess.Popen(command, stdout=stack.enter_context(self._log.open("a"))))
        stack.callback(proxy.terminate)
        self.url = f"127.0.0.1:{front}"
        client = httpx.Client(base_url=f"http://{self.url}", headers=AUTHORIZATION, timeout=60, trust_env=False)
        self.http = stack.enter_context(client)

        def is_up():
            assert proxy.poll() is None
            with contextlib.suppress(httpx.TransportError):
                return self.http.get("/health").status_code == 200

        wait_for(is_up)

    def restart_stopped(self):
        for number, address in enumerate(ADDRESSES):
            if self.replicas[number].process.poll() is not None:
                self.replicas[number] = self._start_replica(address)

    def say(self, reply):
        for engine in self.engines:
            engine.say(reply)

    def tries(self):
        """For each request so far, the statuses of the replicas that it was sent to."""
        return [json.loads(line)["replica_statuses"] for line in self._log.read_text().split("\n")[:-1]]

    def post_largest(self, extra=0):
        body = json.dumps({"messages": HELLO}).encode().ljust(bounds.BODY_BYTES + extra)
        return self.http.post("/v1/chat/completions", content=body)

    def post(self, **fields):
        return self.http.post("/v1/responses", json={"input": "Hello", **fields})

    def talk(self):
        url = f"ws://{self.url}/v1/responses"
        with connect(url, additional_headers=AUTHORIZATION, proxy=None, open_timeout=60) as channel:
            channel.send(json.dumps({"type": "response.create", "model": "gpt-oss-20b", "input": "Hello"}))
            while (event := json.loads(channel.recv(60)))["type"] not in ("response.completed", "error"):
                pass
            return event

    def passes_over(self, status, request):
        """Repeats `request`, which must succeed each time, until it has met a replica that gave `status`."""
        seen = len(self.tries())

        def met():
            assert request()
            return any(tried.startswith((f"{status}, ", f"{status} : ")) for tried in self.tries()[seen:])

        wait_for(met, 60)


@pytest.fixture(scope="module")
def shared_scale(tmp_path_factory, shared_engine, postgres):
    with contextlib.ExitStack() as stack:
        yield Scale(stack, tmp_path_factory.mktemp("proxy"), shared_engine, postgres.new_database())


@pytest.fixture
def scale(shared_scale):
    shared_scale.restart_stopped()
    shared_scale.say(answer("Hello."))
    return shared_scale


def test_replicas_share_the_store_and_want_the_key(scale):
    response = scale.post().json()
    for replica in scale.replicas:
        assert replica.responses("GET", f"/{response['id']}")["output"] == response["output"]
    assert scale.http.get("/v1/models", headers={"authorization": ""}).status_code == 401


def test_a_stream_arrives_before_it_ends_and_a_hang_up_frees_the_engine(scale):
    scale.say(ENDLESS)
    with scale.http.stream("POST", "/v1/chat/completions", json=STREAMED) as reply:
        lines = reply.iter_lines()
        assert any("Hello" in line for line in lines)
        assert sum(engine.open_replies for engine in scale.engines) == 1
    wait_for(lambda: not any(engine.open_replies for engine in scale.engines))


def test_a_websocket_passes(scale):
    assert scale.talk()["type"] == "response.completed"


def test_the_largest_body_passes_and_a_larger_one_gets_an_error_in_json(scale):
    assert scale.post_largest().json()["choices"][0]["message"]["content"] == "Hello."
    reply = scale.post_largest(extra=1)
    assert (reply.status_code, reply.json()["error"]["code"]) == (413, "request_too_large")


def test_a_batch_file_may_be_larger_than_a_body(scale):
    reply = scale.http.post("/v1/files", data={"purpose": "batch"}, files={"file": bytes(bounds.BODY_BYTES + 1)})
    assert reply.json()["bytes"] == bounds.BODY_BYTES + 1
    with socket.create_connection(("127.0.0.1", scale.http.base_url.port)) as client:
        client.sendall(b"POST /v1/files HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % (2 * bounds.FILE_BYTES))
        assert b"larger than 200 MiB" in client.recv(4096)


def end_the_drain_early(replica):
    replica.process.terminate()
    wait_for(lambda: replica.http.get("/ready").status_code == 503)
    replica.process.send_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("stop", "code"),
    [(end_the_drain_early, "shutting_down"), (lambda replica: replica.process.kill(), "gateway_unavailable")],
)
def test_a_request_whose_tool_has_run_is_not_replayed(scale, stop, code):
    scale.say(script := StallAfterANote())
    with ThreadPoolExecutor() as threads:
        asking = threads.submit(scale.post, tools=NOTES)
        wait_for(lambda: script.has_seen_the_note)
        (replica,) = [replica for replica in scale.replicas if replica.metric("running_replies")]
        stop(replica)
        replica.process.wait(30)
    reply = asking.result()
    assert script.calls == 1
    assert (reply.status_code, reply.json()["error"]["code"], reply.headers["x-should-retry"]) == (502, code, "false")


def test_no_request_is_lost_from_a_replicas_sigterm_to_after_its_exit(scale):
    process = scale.replicas[0].process

    def keep_asking():
        statuses = set()
        while not has_exited.is_set():
            statuses.add(scale.post().status_code)
        return statuses | {scale.post().status_code}

    has_exited, seen = threading.Event(), len(scale.tries())
    with ThreadPoolExecutor(8) as threads:
        clients = [threads.submit(keep_asking) for _ in range(8)]
        try:
            wait_for(lambda: len(scale.tries()) > seen + 16)
            process.terminate()
            assert process.wait(90) == 0
        finally:
            has_exited.set()
    assert all(client.result() == {200} for client in clients), set(scale.tries()[seen:])


class TestADrainingReplica:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def draining(shared_scale):
        shared_scale.restart_stopped()
        replica = shared_scale.replicas[0]
        shared_scale.say(ENDLESS)
        with replica.http.stream("POST", "/v1/chat/completions", json=STREAMED):
            replica.process.terminate()
            wait_for(lambda: replica.http.get("/ready").status_code == 503)
            yield
        assert replica.process.wait(90) == 0

    def test_is_passed_over(self, scale):
        scale.passes_over(503, lambda: scale.post().status_code == 200)

    def test_is_passed_over_by_the_largest_body(self, scale):
        scale.passes_over(503, lambda: scale.post_largest().status_code == 200)

    def test_is_passed_over_by_a_websocket(self, scale):
        scale.passes_over(503, lambda: scale.talk()["type"] == "response.completed")


def test_a_replica_that_is_down_is_passed_over(scale):
    first, second = scale.replicas
    first.process.terminate()
    first.process.wait(90)
    scale.passes_over(502, lambda: scale.post().status_code == 200)
    scale.passes_over(502, lambda: scale.post_largest().status_code == 200)
    second.process.terminate()
    second.process.wait(90)
    reply = scale.post()
    assert (reply.status_code, reply.json()["error"]["code"]) == (502, "gateway_unavailable")
