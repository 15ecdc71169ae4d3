import json
import os
import re
import subprocess
import threading
from pathlib import Path

import pytest

from gateway.harmony import tokenizer
from gateway.harmony.grammar.lark import from_lark
from harness.engine import Say
from harness.harmony import answer
from tests.clients.loop import ANSWER, result_of, run_loop, run_script, step
from tests.harmony.test_grammar import admits

SETTINGS = """
approval_policy = "never"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }
features.apps = false
features.plugins = false
features.remote_plugin = false
features.daemon_auto_start = false
features.daemon_updates = false
"""
TASK = "Change the greeting."
PATCH = "*** Begin Patch\n*** Update File: greeting.txt\n@@\n-Hello\n+Bye\n*** End Patch"
READ = step("Read it first.", "exec_command", {"cmd": "tr a-z A-Z < greeting.txt"})


@pytest.fixture(params=[False, True], ids=["http", "websocket"])
def on_websocket(request):
    return request.param


@pytest.fixture
def configure(node_modules, config_for, on_websocket):
    def configure(settings="", provider=""):
        config = Path.home() / ".codex/config.toml"
        config.parent.mkdir()
        transport = "supports_websockets = true" if on_websocket else ""
        config.write_text("\n".join([SETTINGS, settings, config_for("codex"), transport, provider]))

    return configure


@pytest.fixture
def codex(node_modules, configure, on_websocket, run):
    def codex(settings="", provider=""):
        configure(settings, provider)
        flags = ("--strict-config", "--skip-git-repo-check", "--sandbox", "workspace-write")
        done = run(node_modules / ".bin/codex", "exec", *flags, TASK, GATEWAY_API_KEY="any", RUST_LOG="codex_api=info")
        # It would fall back to HTTP, and to its own idea of the model, and still succeed.
        assert ("connected to Responses WebSocket" in done.stderr) == on_websocket
        assert not re.search("falling back|fallback metadata|reconnecting", done.stderr, re.IGNORECASE), done.stderr
        return done.stdout.strip()

    return codex


def test_a_command_and_a_patch(codex, engine, workspace):
    shown, patched = run_loop(engine, codex, READ, step("Now edit it.", "apply_patch", PATCH))
    assert "HELLO" in shown and "M greeting.txt" in patched
    assert (workspace / "greeting.txt").read_text() == "Bye\n"
    assert "You are a coding agent in the user's workspace." in engine.prompt(0)


def test_its_patch_grammar_is_enforced(codex, engine):
    run_script(engine, codex)
    shown = re.search(r"lark grammar:\n((?://.*\n)+)type apply_patch ", engine.prompt())[1]
    language = from_lark(re.sub(r"(?m)^// ?", "", shown))
    assert admits(language, {}, PATCH)
    assert not admits(language, {}, PATCH.replace("-Hello", "Hello"))
    assert "*** Begin Patch" in engine.grammar() and "*** Move to: " in engine.grammar()


def test_a_namespaced_tool_that_a_search_finds(codex, engine):
    search, use = step("Look for it.", "tool_search", {"query": "get goal"}), step("Ask it.", "goals.get_goal", {})
    run_script(engine, codex, search, use)
    assert "goals.get_goal" not in engine.prompt(0) and "type goals.get_goal = " in engine.prompt(1)
    assert search in engine.prompt(1)
    assert '"goal":null' in result_of(engine, 1, use)


@pytest.mark.parametrize("by_trigger", [True, False], ids=["trigger", "own-prompt"])
def test_compaction_within_a_turn(codex, engine, by_trigger):
    provider = 'capabilities = { remote_compaction = "v2" }' if by_trigger else ""
    # Reasoning long enough to pass the limit, and no loop.
    long_step = READ.replace("Read it first.", " ".join(map(str, range(1000, 5000))))
    summary = answer("The file has been read.")
    run_script(engine, lambda: codex("model_auto_compact_token_limit = 12000", provider), long_step, summary)
    assert long_step in engine.prompt(1) and "HELLO" in engine.prompt(1)
    assert ("Write that summary now" in engine.prompt(1)) == by_trigger
    # Its own request for a summary has no tools, so the engine's cache does not cover that one.
    assert engine.prompt(1).startswith(engine.prompt(0) + long_step) == by_trigger
    kept = (TASK, "The file has been read.", "You are a coding agent", "<permissions instructions>", "<cwd>")
    assert [engine.prompt(2).count(text) for text in (*kept, "HELLO")] == [1, 1, 1, 1, 1, 0]


def test_agents_write_to_each_other(codex, engine, monkeypatch):
    task = {"task_name": "count", "message": "Count the seed packets.", "fork_turns": "none"}
    record = engine.reply_to

    async def reply_to(exchange):
        """The two agents run side by side, so each is answered by what its prompt holds."""
        await record(exchange)
        prompt = tokenizer.decode((await exchange.request.json())["prompt"])
        if re.search(r"\[From the agent /root to /root/count\][^|]*Count the seed packets\.", prompt):
            return Say(answer("Twelve packets."))
        if re.search(r"\[From the agent /root/count to /root\][^|]*Twelve packets\.", prompt):
            return Say(answer(ANSWER))
        if "Hand it on." not in prompt:
            return Say(step("Hand it on.", "collaboration.spawn_agent", task))
        return Say(step("Wait for it.", "collaboration.wait_agent", {}))

    monkeypatch.setattr(engine, "reply_to", reply_to)
    assert codex("features.multi_agent_v2 = true") == ANSWER


class AppServer:
    """Speaks JSON-RPC to `codex app-server`, as Codex's desktop app does."""

    def __init__(self, process):
        self._process = process
        self.ask("initialize", clientInfo={"name": "test", "version": "1"})
        self._thread = self.ask("thread/start")["thread"]["id"]

    def ask(self, method, **params):
        print(json.dumps({"id": method, "method": method, "params": params}), file=self._process.stdin, flush=True)
        reply = self._next(id=method)
        assert "result" in reply, reply
        return reply["result"]

    def turn(self, *texts, **params):
        self.ask(
            "turn/start", threadId=self._thread, input=[{"type": "text", "text": text} for text in texts], **params
        )
        turn = self._next(method="turn/completed")["params"]["turn"]
        assert turn["status"] == "completed", turn

    def _next(self, **wanted):
        return next(message for message in map(json.loads, self._process.stdout) if wanted.items() <= message.items())


@pytest.fixture
def app_server(node_modules, configure, workspace):
    configure()
    command, environment = [node_modules / ".bin/codex", "app-server"], os.environ | {"GATEWAY_API_KEY": "any"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=workspace, env=environment, **pipes) as process:
        (watchdog := threading.Timer(90, process.terminate)).start()
        try:
            yield AppServer(process)
        finally:
            watchdog.cancel()
            process.terminate()


def test_the_app_server_sends_a_result_that_no_call_asked_for(app_server, engine):
    app_server.turn("Watch the greenhouse.")
    app_server.turn(toolOutput={"name": "fired", "namespace": "timer", "output": "Read the thermometer."})
    app_server.turn("And now?", effort="high")
    result = "<|start|>functions.timer.fired to=assistant<|channel|>commentary<|message|>Read the thermometer."
    assert [engine.prompt(number).count(result) for number in range(3)] == [0, 1, 1]
    assert "And now?" in engine.prompt(2) and "Reasoning: high" in engine.prompt(2)
