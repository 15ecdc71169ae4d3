"""The installed gateway as a process, and its replies as a client adds them up."""

import datetime
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import openai
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from prometheus_client.parser import text_string_to_metric_families

from harness.forked import Forked
from harness.responses import added_up, checked_response

COMMAND = str(Path(sys.executable).with_name("harmony-gateway"))
HELLO = [{"role": "user", "content": "Hello"}]
# Tests count an engine's requests and a store's rows. Warming adds to the first at a moment of its own, and at night
# the dates of conversations add to the second. A test that wants either sets its variable to "".
_STEADY = {"HARMONY_GATEWAY_WARM_PROMPTS": "false", "HARMONY_GATEWAY_DATE": datetime.date.today().isoformat()}


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def clean_environment(**more):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HARMONY_GATEWAY_")}
    return inherited | (_STEADY if "PYTEST_VERSION" in os.environ else {}) | more


def start(command, **options):
    """The tests fork the installed command. Benchmarks, and tests that name another command, really run it."""
    is_forked = command[0] == COMMAND and "PYTEST_VERSION" in os.environ
    return (Forked if is_forked else subprocess.Popen)(command, **options)


def run_command(*arguments, **environment):
    command = [COMMAND, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        environment = clean_environment(HARMONY_GATEWAY_STORE=f"{folder}/store", **environment)
        with outputs[0].open("w") as stdout, outputs[1].open("w") as stderr:
            process = start(command, stdout=stdout, stderr=stderr, env=environment)
        try:
            return subprocess.CompletedProcess(command, process.wait(240), *(file.read_text() for file in outputs))
        finally:
            process.kill()


class Gateway:
    def __init__(self, *flags, environment=None, command=(COMMAND,), config=None, **options):
        self._folder = tempfile.TemporaryDirectory()
        self.config_file = Path(self._folder.name, "gateway.toml")
        if config:
            self.config_file.write_text(config)
            flags = (*flags, "--config", "gateway.toml")
        self._log = Path(self._folder.name, "log")
        with self._log.open("w") as log:
            self.process = start(
                [*command, "serve", "--port", "0", *map(str, flags)],
                stdout=log,
                stderr=log,
                cwd=self._folder.name,
                env=clean_environment(**{"HARMONY_GATEWAY_STORE": f"{self._folder.name}/store"} | (environment or {})),
                **options,
            )
        self.url = f"http://127.0.0.1:{wait_for(self._port)}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.sdk = openai.OpenAI(base_url=f"{self.url}/v1", api_key="any", max_retries=0)

    def _port(self):
        assert self.process.poll() is None, self.log()
        found = re.search(r"Listening on \S+:(\d+)/v1", self.log())
        return found and found[1]

    def log(self):
        return self._log.read_text(errors="replace")

    def log_line(self, reply):
        request_id = f'"request_id":"{reply.headers["x-request-id"]}"'
        (line,) = wait_for(lambda: [line for line in self.log().split("\n")[:-1] if request_id in line])
        return json.loads(line)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").raise_for_status().text)
        samples = [sample for family in families for sample in family.samples]
        return sum(
            sample.value
            for sample in samples
            if sample.name == f"harmony_gateway_{name}" and labels.items() <= sample.labels.items()
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.sdk.close()
        self.process.terminate()
        self.process.wait(30)
        log = self.log()
        self._folder.cleanup()
        assert "Traceback" not in log and "Unexpected" not in log, log

    def wait_until_ready(self):
        wait_for(lambda: self.http.get("/ready").status_code == 200, 120)

    def respond(self, stream=False, **fields):
        """The response that a Responses request ends in, checked against the SDK's types."""
        if stream:
            return added_up(self.response_events(**fields))
        return checked_response(self.responses("POST", "", **{"input": "Hello", **fields}))

    def response_events(self, **fields):
        reply = self.http.post("/v1/responses", json={"input": "Hello", "stream": True, **fields})
        assert reply.status_code == 200, reply.text
        *events, done = events_in(reply.text)
        assert done == "[DONE]"
        assert re.findall(r"^event: (.*)", reply.text, re.MULTILINE) == [event["type"] for event in events]
        return events

    def responses(self, method, path, status=200, **fields):
        reply = self.http.request(method, f"/v1/responses{path}", json=fields or None)
        assert reply.status_code == status, reply.text
        return reply.json()

    def refusal(self, status=400, **fields):
        return self.responses("POST", "", status, **{"input": "Hello", **fields})["error"]

    def post(self, **fields):
        return self.http.post("/v1/chat/completions", content=json.dumps({"messages": HELLO, **fields}))

    def error(self, status=400, **fields):
        response = self.post(**fields)
        assert response.status_code == status, response.text
        error = response.json()["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error

    def events(self, **fields):
        response = self.post(stream=True, **fields)
        assert response.status_code == 200, response.text
        return events_in(response.text)

    def chat(self, stream=False, **fields):
        """The first choice, with the usage."""
        choices, usage = self.choices(stream, **fields)
        return {**choices[0], "usage": usage}

    def choices(self, stream=False, **fields):
        if stream:
            *chunks, done = self.events(stream_options={"include_usage": True}, **fields)
            assert done == "[DONE]", done
            for chunk in chunks:
                ChatCompletionChunk.model_validate(chunk)
            parts = [(choice, choice["delta"]) for chunk in chunks for choice in chunk["choices"]]
            return _added_up(parts), chunks[-1]["usage"]
        response = self.post(**fields)
        assert response.status_code == 200, response.text
        reply = response.json()
        ChatCompletion.model_validate(reply)
        return _added_up([(choice, choice["message"]) for choice in reply["choices"]]), reply["usage"]

    def complete(self, stream=False, **fields):
        """The choices and the usage of /v1/completions, with a stream's chunks added up."""
        streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        response = self.http.post("/v1/completions", json={"prompt": "Hello", **streaming, **fields})
        assert response.status_code == 200, response.text
        if not stream:
            return response.json()["choices"], response.json()["usage"]
        *chunks, done = events_in(response.text)
        assert done == "[DONE]", done
        totals = {}
        for choice in (choice for chunk in chunks for choice in chunk["choices"]):
            total = totals.get(choice["index"], {})
            assert total.get("finish_reason") is None
            totals[choice["index"]] = _joined(total, choice)
        return [totals[index] for index in range(len(totals))], chunks[-1]["usage"]


def _joined(before, more):
    if isinstance(more, dict):
        return (before or {}) | {name: _joined((before or {}).get(name), value) for name, value in more.items()}
    return before + more if before and isinstance(more, str | list) else more


def events_in(text):
    lines = [line.removeprefix("data: ") for line in text.split("\n") if line.startswith("data: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def _added_up(parts):
    totals = {}
    for choice, part in parts:
        empty = {"reasoning": "", "content": "", "calls": [], "logprobs": [], "finish_reason": None}
        total = totals.setdefault(choice["index"], empty)
        assert total["finish_reason"] is None
        total["finish_reason"] = choice["finish_reason"]
        total["reasoning"] += part.get("reasoning", "")
        total["content"] += part.get("content") or ""
        total["logprobs"] += (choice["logprobs"] or {"content": []})["content"]
        for call in part.get("tool_calls", ()):
            if "id" in call:
                total["calls"].append({"name": call["function"]["name"], "arguments": ""})
            total["calls"][call.get("index", -1)]["arguments"] += call["function"]["arguments"]
    return [totals[index] for index in range(len(totals))]
