"""Starts the gateway with its scripted engines and its store."""

import contextlib
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.inputs import turns
from benchmarks.rig import dialects
from benchmarks.rig.client import FAILURES, Client
from benchmarks.rig.processes import ROOT, Process
from harness.gateway import free_port
from harness.postgres import Postgres
from harness.stores import SECRET


@dataclass(frozen=True)
class Setup:
    wire: str = "vllm"
    engines: int = 1
    flags: tuple[str, ...] = ()
    # It may name the engines' URLs as {0} and {1}, in place of the `--backend` flags.
    config: str = ""
    key: str | None = None
    postgres: bool = False


PLAIN = Setup()


@contextlib.asynccontextmanager
async def gateway(command, setup=PLAIN):
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        script_file, urls = folder / "script.json", []
        for number in range(setup.engines):
            port = free_port()
            engine = [
                sys.executable,
                "-m",
                "harness.engine",
                "--port",
                port,
                "--script",
                script_file,
                "--wire",
                setup.wire,
            ]
            await stack.enter_context(Process(engine, folder / f"engine-{number}.log", PYTHONPATH=ROOT)).listening(port)
            urls.append(f"http://127.0.0.1:{port}")
        flags = [*setup.flags, *(f"--backend={url}" for url in urls if "{0}" not in setup.config)]
        if setup.config:
            (folder / "gateway.toml").write_text(setup.config.format(*urls))
            flags += ["--config", "gateway.toml"]
        if setup.postgres:
            flags += ["--store", stack.enter_context(Postgres()).new_database(), "--secret", SECRET]
        port = free_port()
        process = stack.enter_context(serve(command, folder, port, *flags))
        client = Client(process, port, script_file, urls)
        stack.push_async_callback(client.aclose)
        await first_reply(client, setup.key)
        yield client


def serve(command, folder, port, *flags):
    arguments = [*command, "serve", "--port", port, *flags]
    return Process(arguments, folder / "gateway.log", HARMONY_GATEWAY_STORE=folder / "store.sqlite")


async def first_reply(client, key=None):
    client.say(turns.call())
    request = dialects.request("chat", "Hello", stream=False, tools=turns.tools(1))
    if key:
        request.headers["authorization"] = f"Bearer {key}"
    client.check(await client.process.until(lambda: client.send(request), FAILURES))
