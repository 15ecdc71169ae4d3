import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness.gateway import Gateway, free_port, wait_for

SERVERS = Path(__file__).with_name("servers.py")
KEYS = """
    [keys]
    a = { key = "any", owner = "team" }
    b = { key = "other" }
    c = { key = "plain", owner = "team", mcp = ["python"] }
"""


@pytest.fixture(scope="package")
def servers_url():
    port = free_port()

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, SERVERS, str(port)]) as process:
        wait_for(is_up)
        yield f"http://127.0.0.1:{port}"
        process.kill()


@pytest.fixture(scope="package")
def config(servers_url):
    """`guarded` is the notes server once more, without the operator's mark that it needs no approval."""
    return f"""
        [mcp]
        browser = {{ url = "{servers_url}/browser", headers.x-token = "secret" }}
        python = {{ url = "{servers_url}/python", headers.x-token = "secret" }}
        guarded = {{ url = "{servers_url}/notes", headers.x-token = "secret" }}
        local = {{ command = ["{sys.executable}", "{SERVERS}"], require_approval = "never" }}
        absent = {{ url = "http://127.0.0.1:{free_port()}/mcp" }}
        [mcp.notes]
        url = "{servers_url}/notes"
        headers.x-token = "secret"
        max_result_chars = 1000
        require_approval = "never"
    """


@pytest.fixture(scope="package")
def hosting(shared_engine, config):
    with Gateway("--backend", shared_engine.url, "--date", "2026-03-14", config=config + KEYS) as gateway:
        yield gateway


@pytest.fixture
def gateway(hosting, engine):
    hosting.http.headers["authorization"] = "Bearer any"
    return hosting
