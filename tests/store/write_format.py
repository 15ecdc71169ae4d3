"""Writes a sample store through a real gateway: `python -m tests.store.write_format FOLDER [COMMAND...]`.

A released format's sample is never written again. COMMAND runs another release in place of the installed one.
"""

import contextlib
import json
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

from harness.engine import ScriptedEngine
from harness.gateway import COMMAND, Gateway, free_port, wait_for
from harness.harmony import THOUGHT, answer, call
from harness.responses import function

FAR_AWAY = 4e10
SEARCH = '<|channel|>analysis to=browser.search json<|message|>{"query":"The query"}<|call|>'


def user(text, **more):
    return {"role": "user", "content": text, **more}


def fill(gateway, engine, store):
    engine.say(answer("Noted."), THOUGHT + call("get_weather", '{"city":"Oslo"}'))
    conversation = gateway.sdk.conversations.create(items=[user("The seed", id="mine")], metadata={"a": "b"}).id
    first = gateway.respond(input=[user("The seed"), user("The first")], conversation=conversation)
    second = gateway.respond(
        True, input="The second", previous_response_id=first["id"], tools=[function()], background=True
    )
    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as database:
        database.execute("UPDATE sealed_reasoning SET expires_at = ?", [FAR_AWAY])
        engine.say(SEARCH, answer("Found."))
        third = gateway.respond(input="The third", conversation=conversation, tools=[{"type": "web_search"}])
        # The search's result is now past its first day.
        database.execute("UPDATE sealed_reasoning SET expires_at = 1 WHERE expires_at < ?", [FAR_AWAY])

    paths = [f"/v1/conversations/{conversation}{tail}" for tail in ("", "/items")]
    paths += [f"/v1/responses/{each['id']}{tail}" for each in (first, second, third) for tail in ("", "/input_items")]
    paths += [f"/v1/responses/{second['id']}?stream=true"]
    reasoning, made = second["output"]
    result = {"type": "function_call_output", "call_id": made["call_id"], "output": "sleet"}
    blob = {"type": "reasoning", "encrypted_content": reasoning["encrypted_content"]}
    return {
        "pages": {path: gateway.http.get(path).raise_for_status().text for path in paths},
        "prompts": [
            [{"input": [result], "previous_response_id": second["id"]}, ["The seed", "Noted.", "The second", "Oslo"]],
            [{"input": [made, result]}, ["Let me think."]],
            [{"input": [blob]}, ["Let me think."]],
            [{"input": [{"id": "mine"}]}, ["The seed"]],
            [{"previous_response_id": third["id"]}, ["The third", "https://found.example/a"]],
            [{"conversation": conversation}, ["The first", "https://found.example/a"]],
        ],
    }


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main(folder, *command):
    store, port = Path(folder, "store.sqlite").absolute(), free_port()
    config = f'[mcp.browser]\nurl = "http://127.0.0.1:{port}/browser"\nheaders = {{ x-token = "secret" }}\n'
    with contextlib.ExitStack() as stack:
        browser = stack.enter_context(subprocess.Popen([sys.executable, "-m", "tests.tools.servers", str(port)]))
        stack.callback(browser.kill)
        wait_for(lambda: is_listening(port))
        engine = stack.enter_context(ScriptedEngine())
        flags = ("--backend", engine.url, "--store", store, "--api-key", "any", "--retention-days", 365_000)
        gateway = stack.enter_context(Gateway(*flags, config=config, command=command or (COMMAND,)))
        gateway.http.headers["authorization"] = "Bearer any"
        expected = fill(gateway, engine, store)
    Path(folder, "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
