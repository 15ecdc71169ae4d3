"""The scale profile on loopback: its nginx.conf in front of two replicas on PostgreSQL."""

import contextlib
import json
import socket
import socketserver
import struct
import subprocess
import sys
import threading

import httpx
import pytest
from websockets.sync.client import connect

from gateway.core import bounds
from harness.engine import Say, ScriptedEngine
from harness.gateway import HELLO, free_port, wait_for
from harness.harmony import answer, ids
from harness.real_engines import ROOT
from tests.deployment.stack import AUTHORIZATION, SECRETS, gateway_from, services, tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the replicas need two loopback addresses")

ADDRESSES = ("127.0.0.2", "127.0.0.3")
# One word comes at once, too little to fill a buffer, and the rest never.
ENDLESS = Say(answer("Hello again"), per_frame=len(ids(answer("Hello"))) - 1, pace=3600)
STREAMED = {"messages": HELLO, "stream": True}


class Names(socketserver.BaseRequestHandler):
    """Answers as Docker's DNS does for a service with replicas."""

    def handle(self):
        query, channel = self.request
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(ADDRESSES), 0, 0)
        records = [struct.pack("!3HIH", 0xC00C, 1, 1, 600, 4) + socket.inet_aton(address) for address in ADDRESSES]
        channel.sendto(header + query[12:] + b"".join(records), self.client_address)


class Scale:
    def __init__(self, stack, folder, engine, database):
        port, front = free_port(), free_port()
        # Both engines say the same, so it does not matter which one a request reaches.
        self.engines = [engine, stack.enter_context(ScriptedEngine())]
        places = {f"http://engine-{number}:8000": found.url for number, found in enumerate(self.engines)}
        places[f"postgresql://gateway:{SECRETS['STACK_DATABASE_PASSWORD']}@postgres/gateway"] = database
        self.replicas = []
        for address in ADDRESSES:
            replica = gateway_from(
                services("scale")["replica"]["environment"], places, "--host", address, "--port", port
            )
            self.replicas.append(stack.enter_context(replica))
            replica.http.base_url = f"http://{address}:{port}"
            replica.wait_until_ready()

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

    def say(self, reply):
        for engine in self.engines:
            engine.say(reply)

    def tries(self):
        """For each request so far, the statuses of the replicas that it was sent to."""
        return [json.loads(line)["replica_statuses"] for line in self._log.read_text().split("\n")[:-1]]

    def post_largest(self, extra=0):
        body = json.dumps({"messages": HELLO}).encode().ljust(bounds.BODY_BYTES + extra)
        return self.http.post("/v1/chat/completions", content=body)

    def post(self):
        return self.http.post("/v1/responses", json={"input": "Hello"})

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
            return any(tried.startswith(f"{status}, ") for tried in self.tries()[seen:])

        wait_for(met, 60)


@pytest.fixture(scope="module")
def shared_scale(tmp_path_factory, shared_engine, postgres):
    with contextlib.ExitStack() as stack:
        yield Scale(stack, tmp_path_factory.mktemp("proxy"), shared_engine, postgres.new_database())


@pytest.fixture
def scale(shared_scale):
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
    refusal = scale.post_largest(extra=1)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (413, "request_too_large")


# The rest come last, since they stop the replicas.
class TestADrainingReplica:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def draining(shared_scale):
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
    second.process.terminate()
    second.process.wait(90)
    refusal = scale.post()
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (502, "gateway_unavailable")
