import contextlib
import json
import logging
import signal
import ssl
import sys
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest
import trustme
from websockets.sync.client import connect

from gateway.config.loading import load_settings
from gateway.core.counters import SharedCounters
from gateway.server import reloading
from gateway.server.reloading import Reloader, SharedSettings
from gateway.server.services import Services
from harness.engine import ScriptedEngine
from harness.gateway import HELLO, Gateway, run_command, wait_for
from harness.streams import held_stream

BACKEND = "backend = 'http://127.0.0.1:8000'\n"
ALICE, BOB = "[keys.alice]\nkey = 'alice'\n", "[keys.bob]\nkey = 'bob'\n"


class Watched:
    """A config file and its reloader, in this process."""

    def __init__(self, file, text):
        self.file, self.shared = file, SharedSettings(SharedCounters())
        file.write_text(text)
        self.reloader = Reloader(file, partial(load_settings, {}, file))

    def poll(self, times=1):
        for _ in range(times):
            self.reloader.poll(self.shared)
        return self.shared.latest() if self.shared.version else None

    def write(self, text):
        self.file.write_text(text)
        return self.poll(3)


@pytest.fixture
def watch(tmp_path, caplog):
    caplog.set_level(logging.INFO, "gateway")
    return partial(Watched, tmp_path / "gateway.toml")


def test_a_file_is_read_once_it_has_stopped_changing(watch):
    watched = watch(BACKEND + ALICE)
    assert watched.poll(3) is None
    for text in (BACKEND + BOB, BACKEND + BOB + ALICE):
        watched.file.write_text(text)
        assert watched.poll() is None
    assert list(watched.poll(3).keys) == ["bob", "alice"] and watched.shared.version == 1


def test_a_swapped_symlink_is_seen(tmp_path):
    """This is how the kubelet updates a ConfigMap or a Secret."""
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    (tmp_path / "second/gateway.toml").write_text(BACKEND + BOB)
    (tmp_path / "..data").symlink_to("first")
    (tmp_path / "gateway.toml").symlink_to("..data/gateway.toml")
    watched = Watched(tmp_path / "gateway.toml", BACKEND + ALICE)
    (tmp_path / "..data_tmp").symlink_to("second")
    (tmp_path / "..data_tmp").replace(tmp_path / "..data")
    assert list(watched.poll(2).keys) == ["bob"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (BACKEND + "[keys.al", "can't read"),
        (BACKEND + "[keys.alice]", "needs key"),
        (ALICE, "give exactly one of"),
        ("host = '0.0.0.0'\n" + BACKEND, "open to the network"),
        # The gateway would go on listening where it does.
        ("host = '127.0.0.1'\n" + BACKEND, "no key would be left"),
        ("host = '0.0.0.0'\nallow_no_key = true\n" + BACKEND, "no key would be left"),
    ],
)
def test_a_bad_file_changes_nothing_and_is_logged_once(watch, caplog, text, message):
    watched = watch("host = '0.0.0.0'\n" + BACKEND + ALICE)
    assert watched.write(text) is None and caplog.text.count(message) == 1
    assert list(watched.write("host = '0.0.0.0'\n" + BACKEND + BOB).keys) == ["bob"]


def test_a_missing_file_changes_nothing(watch, caplog):
    watched = watch(BACKEND + ALICE)
    watched.file.unlink()
    assert watched.poll(3) is None and "is missing" in caplog.text


def test_what_needs_a_restart_is_named_and_the_rest_is_taken(watch, caplog):
    settings = watch(BACKEND).write(f"port = 1\nsecret = '{'s' * 32}'\nmax_queue = 7\n" + BACKEND + ALICE)
    assert (settings.port, settings.secret, settings.max_queue, list(settings.keys)) == (8800, None, 7, ["alice"])
    assert "until then: port, secret." in caplog.text and "Changed: max_queue, keys." in caplog.text
    assert "sss" not in caplog.text


@pytest.mark.parametrize(("before", "after"), [("demo = true", BACKEND), (BACKEND, "demo = true")])
def test_the_gateways_own_engine_neither_comes_nor_goes(watch, before, after):
    watched = watch(before)
    assert watched.reloader.settings == watched.write(after)


def test_the_order_of_the_models_counts(watch):
    first, second = (f"[models.{name}]\n{BACKEND}" for name in "ab")
    assert list(watch(first + second).write(second + first).models) == ["b", "a"]


def test_the_runbook_names_the_settings_that_need_a_restart(watch):
    every = {name for name, _ in watch(BACKEND).reloader.settings}
    runbook = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    listed = runbook.partition("These need a restart")[2].partition(".\n")[0]
    assert set(listed.split("`")[1::2]) == every - reloading._RELOADABLE - reloading._OF_ENGINES


def test_caches_and_unchanged_servers_survive(tmp_path):
    watched = Watched(tmp_path / "gateway.toml", text := f"store = '{tmp_path}/store'\n{BACKEND}mcp.a.command = 'a'\n")
    with contextlib.ExitStack() as stack:
        services = Services(watched.reloader.settings, stack)
        before = services.runtime().pipeline._turns
        services.shared_settings.publish(watched.write(text + "mcp.b.command = 'b'"))
        after = services.runtime().pipeline._turns
    assert after._renderer is before._renderer and after._grammars is before._grammars
    assert list(after._servers) == ["a", "b"] and after._servers["a"] is before._servers["a"]


@contextlib.contextmanager
def reloaded(gateway, message="Reloaded the settings"):
    before = gateway.log().count(message)
    yield
    wait_for(lambda: gateway.log().count(message) > before)


def rewrite(gateway, text, *message):
    with reloaded(gateway, *message):
        gateway.config_file.write_text(text)


def post(gateway, key, **fields):
    """On a new connection, which any worker may get."""
    headers = {"authorization": f"Bearer {key}", "connection": "close"}
    return gateway.http.post("/v1/chat/completions", json={"messages": HELLO, **fields}, headers=headers)


def in_each_worker(gateway, ask):
    """A worker that is suspended accepts no connection."""
    workers = wait_for(lambda: len(found := psutil.Process(gateway.process.pid).children()) == 2 and found)
    answers = []
    for other in workers:
        # One that sleeps holds no lock.
        wait_for(lambda other=other: other.status() == "sleeping")
        other.suspend()
        try:
            answers.append(ask())
        finally:
            other.resume()
    return answers


def test_every_worker_follows_and_so_does_one_that_is_started_later(engine):
    no_pause = {"gateway.server.supervisor._RESTART_PAUSE_SECONDS": 0}
    with Gateway("--backend", engine.url, "--workers", 2, config=ALICE, constants=no_pause) as gateway:

        def statuses():
            headers = ({"authorization": f"Bearer {key}", "connection": "close"} for key in ("alice", "bob"))
            return [gateway.http.get("/v1/models", headers=each).status_code for each in headers]

        rewrite(gateway, BOB)
        assert in_each_worker(gateway, statuses) == [[401, 200]] * 2
        rewrite(gateway, "[keys", "not reloaded")
        for worker in psutil.Process(gateway.process.pid).children():
            worker.kill()
        wait_for(lambda: gateway.log().count("starting another") == 2)
        assert statuses() == [401, 200]


def test_sighup_reloads_and_ends_nothing(engine, workers):
    with Gateway("--backend", engine.url, "--workers", workers) as gateway, held_stream(gateway, engine):
        supervisor = psutil.Process(gateway.process.pid)
        with reloaded(gateway):
            for process in (supervisor, *supervisor.children()):
                process.send_signal(signal.SIGHUP)
        assert gateway.chat()["content"] == "Hello." and "starting another" not in gateway.log()


@pytest.fixture(scope="module")
def changing(shared_engine):
    with Gateway(config=f"backend = '{shared_engine.url}'\n{ALICE}") as gateway:
        gateway.http.headers["authorization"] = "Bearer alice"
        yield gateway


@pytest.fixture
def gateway(changing, engine):
    return changing


@pytest.fixture
def backend(engine):
    return f"backend = '{engine.url}'\n"


def test_buckets_keep_their_level_and_the_gateways_own_limits_change(gateway, backend):
    rewrite(gateway, f"{backend}{ALICE}{BOB}requests_per_minute = 1")
    assert [post(gateway, "bob").status_code for _ in range(2)] == [200, 429]
    assert post(gateway, "alice", n=2).status_code == 200
    rewrite(gateway, f"max_concurrency = 1\n{backend}{ALICE}{BOB}requests_per_minute = 2")
    refused = post(gateway, "bob")
    assert (refused.status_code, refused.headers["x-ratelimit-limit-requests"]) == (429, "2")
    assert "at most 1 replies" in post(gateway, "alice", n=2).text


def test_a_stream_ends_on_the_engine_that_was_taken_out(gateway, engine, backend):
    rewrite(gateway, backend + ALICE)
    with ScriptedEngine(model="next") as other:
        with held_stream(gateway, engine):
            rewrite(gateway, f"{ALICE}[models.new]\nbackend = '{other.url}'")
            assert post(gateway, "alice", model="new").status_code == 200 and len(other.requests) == 1
            assert [model["id"] for model in gateway.http.get("/v1/models").json()["data"]] == ["new"]
        assert len(other.requests) == 1
        wait_for(lambda: f"Engine {engine.url} has left" in gateway.log())


def test_a_key_that_is_revoked_stops_working_on_an_open_socket(gateway, backend):
    rewrite(gateway, backend + ALICE)
    with reloaded(gateway):
        key = run_command("key", "add", "carol", "--config", gateway.config_file).stdout.strip()
    url = gateway.url.replace("http", "ws") + "/v1/responses"
    with connect(url, additional_headers={"authorization": f"Bearer {key}"}, proxy=None) as client:

        def respond():
            client.send(json.dumps({"type": "response.create", "input": "Hi"}))
            return next(each for each in client if json.loads(each)["type"] in ("response.completed", "error"))

        assert "Hello." in respond()
        with reloaded(gateway):
            run_command("key", "revoke", "carol", "--config", gateway.config_file)
        assert "invalid_api_key" in respond()


def test_an_mcp_server_comes_and_goes(gateway, backend):
    server = Path(__file__).parents[1] / "tools/servers.py"
    tools = [{"type": "mcp", "server_label": "notes"}]
    rewrite(gateway, f"{backend}{ALICE}[mcp.notes]\ncommand = ['{sys.executable}', '{server}']")
    assert "write" in [tool["name"] for tool in gateway.respond(tools=tools)["output"][0]["tools"]]
    rewrite(gateway, backend + ALICE)
    assert "notes" in gateway.refusal(tools=tools)["message"]


def test_tls_and_the_renewal_of_its_certificate(engine, tmp_path, workers):
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"

    def issue():
        authority, trust = trustme.CA(), ssl.create_default_context()
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        authority.configure_trust(trust)
        return trust

    def is_ready(trust):
        with contextlib.suppress(httpx.ConnectError):
            return httpx.get(gateway.url.replace("http", "https") + "/ready", verify=trust, trust_env=False).is_success

    first = issue()
    flags = ("--backend", engine.url, "--workers", workers, "--ssl-certfile", certificate, "--ssl-keyfile", key)
    with Gateway(*flags) as gateway:
        assert is_ready(first) and "Listening on https://" in gateway.log()
        with reloaded(gateway, "not reloaded"):
            key.write_text("half a key")
        for worker in psutil.Process(gateway.process.pid).children():
            worker.kill()
        wait_for(lambda: gateway.log().count("starting another") == (2 if int(workers) > 1 else 0))
        assert is_ready(first)
        second = issue()
        wait_for(lambda: is_ready(second))
