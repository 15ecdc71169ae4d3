"""The Dockerfile's install steps in a folder, and the result started as the image would start it."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from harness.real_engines import ROOT
from tests.deployment.stack import AUTHORIZATION, KEY, image, image_environment, stages

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the image is for Linux")

NO_NETWORK = ["unshare", "--map-root-user", "--net"]
# Runs in the new network namespace, whose loopback starts out down.
VISIT = """
import fcntl, json, socket, struct, subprocess, sys, time, urllib.request
serve, check, headers = json.loads(sys.argv[1])
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
assert subprocess.run(check, capture_output=True).returncode == 1
gateway, deadline = subprocess.Popen(serve, stdout=sys.stderr), time.monotonic() + 180
try:
    while subprocess.run(check, capture_output=True).returncode:
        assert gateway.poll() is None and time.monotonic() < deadline
        time.sleep(0.5)
    request = urllib.request.Request("http://127.0.0.1:8800/v1/responses", b'{"input": "Hello"}', headers)
    print(urllib.request.urlopen(request, timeout=60).read().decode())
finally:
    gateway.terminate()
sys.exit(gateway.wait())
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Fetches the locked wheels, as the build does."""
    folder = tmp_path_factory.mktemp("image")
    source, prefix = folder / "src", folder / "gateway"
    source.mkdir()
    # Compiling every module would triple the time.
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}", "PIP_COMPILE": "0"}
    for instruction, argument in stages()[1]:
        if instruction == "COPY":
            *names, target = argument.split()
            for name in names:
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
        elif instruction == "RUN":
            command = argument.replace("/opt/gateway", str(prefix))
            subprocess.run(command, shell=True, cwd=source, env=environment, check=True, timeout=900)
    shutil.rmtree(source)
    yield prefix
    shutil.rmtree(folder)


def container(prefix, data, **more):
    variables = {name: value.replace("/data", str(data)) for name, value in image_environment().items()}
    return {"cwd": data, "env": {"PATH": f"{prefix}/bin:{os.defpath}", "HOME": str(data), **variables, **more}}


def command():
    return json.loads(image()["ENTRYPOINT"]) + json.loads(image()["CMD"])


def test_the_builder_gets_what_is_copied_and_nothing_else():
    everything, *rules = re.findall(r"(?m)^[^#\n].*", (ROOT / ".dockerignore").read_text())
    copied = {name for instruction, argument in stages()[1] if instruction == "COPY" for name in argument.split()[:-1]}
    assert everything == "*" and {rule[1:] for rule in rules if rule.startswith("!")} == copied


def test_the_base_is_pinned_and_the_user_is_not_root():
    assert re.match(r"python:3\.\d+\.\d+-slim", dict(stages()[0])["FROM"])
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", image()["USER"])


def test_it_does_not_start_without_a_key(installed, tmp_path):
    result = subprocess.run(
        [*command(), "--demo"], **container(installed, tmp_path), capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 1 and "--api-key" in result.stderr


def test_it_serves_and_turns_healthy_without_a_network(installed, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*NO_NETWORK, "true"]).returncode:
        pytest.skip("this user can't make a network namespace")
    check = json.loads(image()["HEALTHCHECK"].partition(" CMD ")[2])
    result = subprocess.run(
        [*NO_NETWORK, "python", "-c", VISIT, json.dumps([command(), check, AUTHORIZATION])],
        **container(installed, tmp_path, HARMONY_GATEWAY_DEMO="true", HARMONY_GATEWAY_API_KEY=KEY),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["status"] == "completed"
    assert (tmp_path / "store.sqlite").exists()
