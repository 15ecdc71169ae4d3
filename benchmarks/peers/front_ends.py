"""Starts a peer, with its defaults, from the folder that `install` made."""

import contextlib
import tempfile
from pathlib import Path

from benchmarks.rig import site
from benchmarks.rig.client import Client
from benchmarks.rig.processes import ROOT, Process
from gateway.harmony.tokenizer import VOCABULARY_FILE
from harness.gateway import free_port
from harness.script import CONTEXT, MODEL

TITLES = {"vllm-rust": "vLLM 0.36, Rust", "vllm-python": "vLLM 0.36, Python", "smg": "smg 1.13"}
_PROGRAMS = {
    "vllm-rust": "vllm/lib/python3.11/site-packages/vllm/vllm-rs",
    "vllm-python": "vllm/bin/python",
    "smg": "smg/bin/smg",
}
# They stay off the network. Without a host IP, vLLM probes a public address to find its own.
_ENVIRONMENT = {
    "HF_HUB_OFFLINE": 1,
    "HF_HUB_DISABLE_TELEMETRY": 1,
    "DO_NOT_TRACK": 1,
    "VLLM_NO_USAGE_STATS": 1,
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_TARGET_DEVICE": "cpu",
    "TIKTOKEN_ENCODINGS_BASE": VOCABULARY_FILE.parent,
    "PYTHONPATH": ROOT,
}


def installed(root):
    return [name for name, program in _PROGRAMS.items() if (root / program).exists()]


@contextlib.asynccontextmanager
async def start(name, root, *flags):
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port, engine_port, script_file = free_port(), free_port(), folder / "script.json"
        if name == "smg":
            engine = scripted_engine("grpc_engine", root, folder, engine_port, script_file, root / MODEL)
            await stack.enter_context(engine).listening(engine_port)
        process = stack.enter_context(front_end(name, root, folder, port, engine_port, *flags))
        if name != "smg":
            # The core greets only once, so it must not start knocking long before vLLM is there to hear it.
            await process.listening(engine_port)
            stack.enter_context(scripted_engine("zmq_engine", root, folder, engine_port, script_file))
        client = Client(process, port, script_file, is_peer=True)
        stack.push_async_callback(client.aclose)
        await site.first_reply(client)
        yield client


def scripted_engine(module, root, folder, *arguments):
    return _process("engine", folder, root / "fake/bin/python", "-m", f"benchmarks.peers.{module}", *arguments)


def front_end(name, root, folder, port, engine_port, *flags, ranks=1):
    arguments = [*_arguments(name, root / MODEL, engine_port, ranks), *flags]
    return _process(name, folder, root / _PROGRAMS[name], *arguments, "--host", "127.0.0.1", "--port", port)


def _process(log, folder, *command):
    return Process(command, folder / f"{log}.log", HOME=folder, **_ENVIRONMENT)


def _arguments(name, model, engine_port, ranks):
    if name == "smg":
        flags = f"--prometheus-host 127.0.0.1 --prometheus-port {free_port()} --log-level warn --policy round_robin"
        flags += f" --backend vllm --worker-urls grpc://127.0.0.1:{engine_port}"
        return ["launch", "--model-path", model, *flags.split()]
    flags = f"--served-model-name {MODEL} --max-model-len {CONTEXT} --disable-uvicorn-access-log"
    flags += f" --data-parallel-size {ranks} --data-parallel-size-local 0"
    flags += f" --data-parallel-address 127.0.0.1 --data-parallel-rpc-port {engine_port}"
    if name == "vllm-rust":
        return ["serve", model, *flags.split()]
    flags += " --enable-auto-tool-choice --tool-call-parser openai"
    return ["-m", "benchmarks.peers.vllm_python", "serve", model, *flags.split()]
