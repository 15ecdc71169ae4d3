import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest

from harness.gateway import run_command

# Set by `make test-clients`.
NODE_MODULES = os.environ.get("TEST_NODE_MODULES")


@pytest.fixture(autouse=True)
def clean_process(gateway, tmp_path):
    """No client sees the developer's keys, proxies, tracing settings or config files."""
    (tmp_path / "home").mkdir()
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path / "home"),
        "LANG": "C.UTF-8",
        "DO_NOT_TRACK": "1",
        "LANGSMITH_TRACING": "false",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }
    with mock.patch.dict(os.environ, environment, clear=True):
        yield


@pytest.fixture(scope="session")
def node_modules():
    if not NODE_MODULES:
        pytest.skip("`make test-clients` installs and runs the clients from npm")
    return Path(NODE_MODULES)


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    (folder / "greeting.txt").write_text("Hello\n")
    return folder


@pytest.fixture
def run(workspace):
    def run(*command, **environment):
        done = subprocess.run(
            command,
            cwd=workspace,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def config_for(gateway):
    return lambda client: run_command("connect", client, "--url", gateway.url, "--api-key", "any").stdout
