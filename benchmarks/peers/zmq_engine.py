"""A scripted vLLM 0.36 engine core, a token a frame. Usage: python -m benchmarks.peers.zmq_engine PORT SCRIPT"""

import heapq
import math
import sys
import time
from pathlib import Path

import zmq
from msgspec.msgpack import decode, encode

from harness import script as scripts

ADD, ABORT, _UTILITY = b"\x00", b"\x01", b"\x03"
_STOP, _LENGTH = 0, 1
_DEFAULT_MAX_TOKENS = 16
_READY = {
    "max_model_len": scripts.CONTEXT,
    "num_gpu_blocks": 2**20,
    "block_size": 16,
    "dp_stats_address": None,
    "dtype": "bfloat16",
    "vllm_version": "0.36.0",
    "world_size": 1,
    "data_parallel_size": 1,
    "tensor_parallel_size": 1,
    "pipeline_parallel_size": 1,
    "decode_context_parallel_size": 1,
    "data_parallel_rank": 0,
    "max_num_seqs": 256,
    "max_num_batched_tokens": scripts.CONTEXT,
    "instance_id": "scripted",
    "supports_lora": False,
    "max_loras": 0,
}
_ANSWERS = {
    "get_supported_tasks": ["generate"],
    "is_sleeping": False,
    "is_scheduler_paused": False,
    "is_inference_ready": True,
    "get_weight_version": "default",
    "add_lora": True,
}


def _connect(kind, address, rank):
    assert address.startswith(("tcp://127.0.0.1:", "ipc://")), address
    socket = zmq.Context.instance().socket(kind)
    socket.hwm = 0
    if kind == zmq.DEALER:
        socket.identity = rank.to_bytes(2, "little")
    socket.connect(address)
    return socket


class Core:
    """Answers each request with the script, up to the request's limit."""

    def __init__(self, port, script_file, rank=0, **ready):
        self._script_file = script_file
        # A heap of the time, the request and the position of each next token.
        self._due = []
        self._running = {}
        self._rank = rank
        hello = {"local": False, "headless": True}
        self._handshake = _connect(zmq.DEALER, f"tcp://127.0.0.1:{port}", rank)
        self._handshake.send(encode({"status": "HELLO", **hello}))
        addresses = decode(self._handshake.recv())["addresses"]
        self._input = _connect(zmq.DEALER, addresses["inputs"][0], rank)
        self._output = _connect(zmq.PUSH, addresses["outputs"][0], rank)
        self._input.send(encode(_READY | ready | {"data_parallel_rank": rank}))
        if addresses.get("coordinator_input"):
            # With several ranks, each subscribes to their coordinator and waits for its word.
            self._coordinator = _connect(zmq.XSUB, addresses["coordinator_input"], rank)
            self._coordinator.send(b"\x01")
            self._coordinator.recv()
        self._handshake.send(encode({"status": "READY", **hello}))

    def run(self):
        while True:
            wait = max(0, math.ceil((self._due[0][0] - time.monotonic()) * 1000)) if self._due else None
            while self._input.poll(wait):
                wait = 0
                kind, *frames = self._input.recv_multipart()
                self._take(kind, decode(frames[0]), frames)
            now, step = time.monotonic(), []
            while self._due and self._due[0][0] <= now:
                step.append(heapq.heappop(self._due))
            for due, request, position in step:
                if request in self._running:
                    self._send([self._token(due, request, position, now)], now)

    def _send(self, outputs, now, *later_fields):
        """Sends an EngineCoreOutputs."""
        self._output.send(encode([self._rank, outputs, None, now, *later_fields]))

    def _take(self, kind, message, frames):
        if kind == ADD:
            script, (request, prompt, _, parameters, *_) = scripts.read(self._script_file), message
            # The ids come as a list, or as an array's type, shape and data.
            prompt_tokens = prompt[1][0] if isinstance(prompt[0], str) else len(prompt)
            self._running[request] = script, prompt_tokens, parameters.get("max_tokens", _DEFAULT_MAX_TOKENS)
            heapq.heappush(self._due, (time.monotonic() + script.due(1), request, 0))
        elif kind == ABORT:
            for request in message:
                self._running.pop(request, None)
        elif kind == _UTILITY:
            self._send([], time.monotonic(), [message[1], None, [None, _ANSWERS.get(message[2])]])

    def _token(self, due, request, position, now):
        """An EngineCoreOutput, whose fields go by position."""
        script, prompt_tokens, max_tokens = self._running[request]
        token, finish, stop, events, prefill = script.ids[position], None, None, None, None
        if position == 0:
            events = [{"type": 1, "timestamp": now}, {"type": 2, "timestamp": now}]
            prefill = {"num_prompt_tokens": prompt_tokens, "num_computed_tokens": prompt_tokens}
        if position + 1 == len(script.ids):
            finish, stop = _STOP, token if token == scripts.CALL else None
        elif position + 1 == max_tokens:
            finish = _LENGTH
        if finish is None:
            step = script.due(position + 2) - script.due(position + 1)
            heapq.heappush(self._due, (due + step, request, position + 1))
        else:
            del self._running[request]
        return [request, [token], None, None, finish, stop, events, None, None, None, prefill]


if __name__ == "__main__":
    Core(sys.argv[1], Path(sys.argv[2])).run()
