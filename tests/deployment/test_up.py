"""`make up` with a `docker` that hands the files to the real Compose, and starts nothing."""

import os
import re
import subprocess

import pytest

from harness.gateway import free_port
from tests.deployment.stack import copy_deployment, gateway_from, services_in, tool


class Host:
    def __init__(self, folder):
        self.folder = copy_deployment(folder)
        self.env_file = folder / ".env"
        (folder / "bin").mkdir()
        self.program("nvidia-smi", "exit 1")
        self.program(
            "docker",
            f"""[ "$2" != version ] || exit 0
            running=$({tool("docker-compose")} config --services) || exit
            echo "$2:" $(echo "$running" | sort) >> calls
            {tool("docker-compose")} config > started""",
        )

    def program(self, name, script):
        (file := self.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)

    def run(self, *command, **variables):
        environment = {"HOME": str(self.folder), "PATH": f"{self.folder}/bin:{os.environ['PATH']}", **variables}
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=120)

    def up(self, *arguments, **variables):
        result = self.run("make", "up", *arguments, **variables)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def secrets(self):
        return re.findall(r"(?m)^STACK_(?:API_KEY|SECRET|DATABASE_PASSWORD)=(.*)", self.env_file.read_text())

    def calls(self):
        return (self.folder / "calls").read_text().splitlines()


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_the_first_start_makes_secrets_and_prints_a_request_that_works(host):
    port = free_port()
    output = host.up(STACK_PORT=str(port), STACK_API_KEY="left-in-the-shell")
    secrets = host.secrets()
    assert len(set(secrets)) == 3 and all(re.fullmatch("[0-9a-f]{64}", secret) for secret in secrets)
    assert not any(secret in output for secret in secrets)
    assert host.env_file.stat().st_mode & 0o777 == 0o600
    assert host.calls() == ["up: demo"]
    assert f"HARMONY_GATEWAY_API_KEY: {secrets[0]}" in (host.folder / "started").read_text().replace('"', "")
    (request,) = [line for line in output.splitlines() if "curl" in line]
    with gateway_from(services_in(host.folder)["demo"]["environment"], {"/data": host.folder}, "--port", port):
        assert '"chat.completion"' in host.run("sh", "-c", request).stdout
        host.env_file.write_text(f'STACK_API_KEY="{secrets[0]},second"')
        assert '"chat.completion"' in host.run("sh", "-c", request).stdout
        host.env_file.write_text("STACK_API_KEY=wrong")
        assert "invalid_api_key" in host.run("sh", "-c", request).stdout


def test_later_starts_keep_the_secrets_and_choices_and_stop_the_last_profile(host):
    host.program("nvidia-smi", "exit 0")
    host.env_file.write_text("STACK_API_KEY=my-own\nSTACK_PORT=9000")
    host.up("MODEL=openai/gpt-oss-120b")
    secrets = host.secrets()
    assert secrets[0] == "my-own" and host.env_file.stat().st_mode & 0o777 == 0o600
    assert "127.0.0.1:9000/v1" in host.up()
    assert services_in(host.folder)["vllm"]["command"][0] == "openai/gpt-oss-120b"
    host.up("BACKEND=http://gpu-1:8000")
    host.up()
    assert services_in(host.folder)["gateway"]["environment"]["HARMONY_GATEWAY_BACKEND"] == "http://gpu-1:8000"
    host.up("PROFILE=llamacpp", "MODEL=some/GGUF")
    found = services_in(host.folder)
    assert found["gateway"]["environment"]["HARMONY_GATEWAY_BACKEND"] == "http://engine:8000"
    assert found["llamacpp"]["command"][:2] == ["--hf-repo", "some/GGUF"]
    assert host.secrets() == secrets
    assert host.calls() == [
        *["up: gateway vllm", "up: gateway vllm", "down: gateway vllm"],
        *["up: gateway", "up: gateway", "down: gateway", "up: gateway llamacpp"],
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("PROFILE=ollama", "PROFILE must be"),
        ("PROFILE=external", "needs BACKEND=URL"),
        ("PROFILE=demo MODEL=x", "MODEL does not apply"),
        ("PROFILE=vllm BACKEND=http://gpu-1:8000", "BACKEND goes with"),
        ("BACKEND=http://127.0.0.1:8000", "host.docker.internal"),
    ],
)
def test_a_bad_choice_is_named_and_not_saved(host, arguments, message):
    result = host.run("make", "up", *arguments.split())
    assert result.returncode and message in result.stderr
    assert not host.env_file.exists()


@pytest.mark.parametrize(("script", "message"), [("exit 127", "needs Docker"), ("[ $2 = version ]", "did not start")])
def test_no_request_is_printed_if_docker_fails(host, script, message):
    host.program("docker", script)
    result = host.run("make", "up")
    assert result.returncode and message in result.stderr and "curl" not in result.stdout
