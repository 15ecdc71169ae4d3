"""The deployment files as their own tools read them, and their containers as plain processes."""

import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.gateway import Gateway
from harness.real_engines import ROOT

KEY = "stack-key"
AUTHORIZATION = {"authorization": f"Bearer {KEY}"}
SECRETS = {"STACK_API_KEY": KEY, "STACK_SECRET": "s" * 32, "STACK_DATABASE_PASSWORD": "database-password"}


def tool(name, path=None):
    program = ROOT / ".tools" / name / (path or f"bin/{name}")
    assert program.exists(), f"{name} is missing; `make test` installs it"
    return str(program)


def copy_deployment(folder):
    """A checkout without the developer's own secrets and overrides."""
    shutil.copytree(ROOT / "docker", folder / "docker", ignore=shutil.ignore_patterns("secrets.env", "gateway.toml"))
    for name in ("compose.yaml", "Makefile"):
        shutil.copy(ROOT / name, folder)
    return folder


def compose(folder, *arguments, **variables):
    environment = {"HOME": str(folder), "PATH": os.defpath, **variables}
    command = [tool("docker-compose"), *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)


def services_in(folder, **variables):
    result = compose(folder, "config", "--format", "json", **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@functools.cache
def services(profile, **variables):
    with tempfile.TemporaryDirectory() as folder:
        return services_in(copy_deployment(Path(folder)), COMPOSE_PROFILES=profile, **SECRETS, **variables)


def stages():
    """Each stage of the Dockerfile, as (instruction, argument) pairs."""
    text = re.sub(r"(?m)^#.*\n", "", (ROOT / "docker/Dockerfile").read_text()).replace("\\\n", "")
    parts = re.split(r"(?m)^(?=FROM )", text)[1:]
    return [[tuple(line.split(" ", 1)) for line in part.splitlines() if line] for part in parts]


def image():
    return dict(stages()[-1])


def image_environment():
    return dict(pair.split("=", 1) for pair in image()["ENV"].split() if not pair.startswith("PATH="))


def gateway_from(environment, places, *flags):
    """The gateway with a container's environment, in which `places` swaps names for what stands in for them."""
    variables = {name: value for name, value in (image_environment() | environment).items() if value is not None}
    for old, new in places.items():
        assert any(old in value for value in variables.values()), old
        variables = {name: value.replace(old, str(new)) for name, value in variables.items()}
    gateway = Gateway(*flags, environment=variables | {"HARMONY_GATEWAY_HOST": "127.0.0.1"})
    gateway.http.headers.update(AUTHORIZATION)
    return gateway
