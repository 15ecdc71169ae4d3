import io
import json
import os
import subprocess
import sys

import pytest

from gateway import cli
from harness import harmony
from harness.gateway import COMMAND, HELLO, clean_environment, free_port
from harness.harmony import THOUGHT, answer, call, tool
from harness.responses import function

HELLO_REQUEST = json.dumps({"model": "small", "messages": HELLO})


@pytest.fixture
def run(monkeypatch, capsys):
    """The command, in this process to save its start. A failing one gives its message."""
    for name in {"GATEWAY_API_KEY", *os.environ.keys() - clean_environment().keys()}:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(cli.logging, "basicConfig", lambda **_: None)

    def run(*arguments, stdin="", fails=False):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "argv", ["harmony-gateway", *map(str, arguments)])
        buffer = io.BytesIO(data)
        buffer.name = "<stdin>"
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(buffer))
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        assert bool(stop.value.code) == fails, (stop.value.code, err)
        return f"{err}{stop.value.code}" if fails else json.loads(out) if "--json" in arguments else out

    return run


def read_as(output):
    return [(message["name"] or message["kind"], message["text"]) for message in output["read_as"]]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("chat/completions", {"messages": HELLO, "tools": [tool()]}),
        ("chat/completions", {"messages": HELLO, "reasoning_effort": "none"}),
        ("responses", {"input": "caf\u00e9", "tools": [function()]}),
        ("responses", {"input": "Hello", "reasoning": {"effort": "none"}}),
    ],
)
def test_render_needs_no_engine_to_give_the_ids_that_one_is_sent(run, gateway, engine, path, body):
    shown = run("render", "-", "--json", "--date", "2026-03-14", stdin=json.dumps(body, ensure_ascii=False))
    gateway.http.post(f"/v1/{path}", json=body).raise_for_status()
    assert shown["token_ids"] == engine.requests[0]["prompt"]


def test_render_prints_each_message_with_its_count_and_ids(run):
    user = "<|start|>user<|message|>Hello<|end|>"
    printed = run("render", "-", "--ids", stdin=HELLO_REQUEST)
    assert f"--- user: 5 tokens\n{user}\n{harmony.ids(user)}\n" in printed
    assert printed.endswith("--- 68 tokens in all, read as a chat request\n")


def test_render_reads_a_file_saved_on_windows(run, tmp_path):
    file = tmp_path / "request.json"
    file.write_text(json.dumps({"input": "caf\u00e9"}, indent=2, ensure_ascii=False), "utf-8-sig", newline="\r\n")
    assert "<|message|>caf\u00e9<|end|>" in run("render", file)


def test_render_asks_a_running_gateway(run, keyed):
    arguments = ("render", "-", "--url", f"{keyed.url}/v1/")
    assert "Current date: 2020-02-02" in run(*arguments, "--api-key", "first-secret", stdin=HELLO_REQUEST)
    assert "API key is missing" in run(*arguments, stdin=HELLO_REQUEST, fails=True)
    assert "own settings" in run(*arguments, "--date", "2021-01-01", stdin=HELLO_REQUEST, fails=True)
    nobody = f"http://127.0.0.1:{free_port()}"
    assert "No gateway answers" in run("render", "-", "--url", nobody, stdin=HELLO_REQUEST, fails=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "JSON"),
        (b'{"messages": [', "JSON"),
        (b'{"messages": [{"role": "user"}]}', "messages[0].content"),
        (b'{"input": "Hi", "previous_response_id": "resp_1"}', "give its --url"),
        (HELLO_REQUEST.encode("utf-16"), "not UTF-8"),
    ],
)
def test_render_says_what_is_wrong_with_its_input(run, content, message):
    assert message in run("render", "-", stdin=content, fails=True)


@pytest.mark.parametrize("command", ["render", "parse"])
def test_a_missing_file_is_named(run, tmp_path, command):
    assert "absent.json': No such file" in run(command, tmp_path / "absent.json", fails=True)


@pytest.mark.parametrize(
    "written",
    [
        lambda text: text,
        lambda text: f"\ufeff{text}\r\n",
        lambda text: f"<|start|>assistant{text}\n",
        lambda text: json.dumps(harmony.ids(text), indent=1),
        lambda text: " ".join(map(str, harmony.ids(text))) + "\r\n",
    ],
    ids=["text", "windows", "with its start", "json ids", "bare ids"],
)
def test_parse_takes_text_or_ids(run, written):
    output = run("parse", "--json", stdin=written(THOUGHT + call("get_weather", '{"city": "Oslo"}')))
    assert read_as(output) == [("reasoning", "Let me think."), ("get_weather", '{"city": "Oslo"}')]
    assert (output["repairs"], output["unread_tokens"]) == ([], 0)


def test_parse_knows_declared_tools_and_length_limits(run):
    bare = "<|channel|>commentary to=lookup<|message|>"
    assert read_as(run("parse", "--json", stdin=bare + "{}")) == [("reasoning", "{}")]
    assert read_as(run("parse", "--json", "--tool", "lookup", stdin=bare)) == [("lookup", "{}")]
    assert read_as(run("parse", "--json", "--tool", "lookup", "--cut", stdin=bare)) == [("lookup", "")]


def test_parse_survives_odd_input(run):
    assert run("parse") == "--- no repairs\n"
    assert "stray_token" in run("parse", stdin="[999999999]")
    assert "invalid_utf8" in run("parse", stdin="200005 17196 200008 187 200002")
    assert "not UTF-8" in run("parse", stdin=b"\xff", fails=True)


def test_parse_counts_what_follows_the_end_of_the_turn(run):
    assert "--- tokens ignored after the end of the turn: 2\n" in run("parse", stdin=answer("Hi.") + "More text")


def test_the_installed_command_prints_repairs_and_no_control_characters():
    said = "<|channel|>analysis<|message|>Hm\x1b[2J<|start|>assistant<|channel|>final<|message|>Hi.<|return|>"
    done = subprocess.run([COMMAND, "parse"], input=said, capture_output=True, text=True, check=True, timeout=120)
    position = len(harmony.ids(said.partition("<|start|>")[0]))
    assert done.stdout.splitlines() == [
        "--- reasoning",
        r"Hm\x1b[2J",
        "--- answer",
        "Hi.",
        "--- repairs",
        f"at token {position}: unclosed_message. A header began without <|end|>; the open message is closed.",
    ]
