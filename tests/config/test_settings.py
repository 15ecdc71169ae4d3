import datetime
import os
import re

import pytest

from gateway.config import FLAGS, TABLES
from gateway.config.loading import load_settings
from gateway.core.counters import SharedCounters
from gateway.core.errors import StartError
from gateway.routing.fleet import Fleet
from harness.gateway import run_command
from harness.real_engines import ROOT

EXAMPLE = ROOT / "config/gateway.toml"


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("HARMONY_GATEWAY_")]:
        monkeypatch.delenv(name)

    def load(text="demo = true", flags=None, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"HARMONY_GATEWAY_{name}", value)
        (file := tmp_path / "gateway.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(flags or {}, file)

    return load


def test_flags_beat_the_environment_which_beats_the_file(load):
    text = "demo = true\nport = 1\ncontext_length = 1\ndate = 2026-03-14"
    settings = load(text, {"port": "3"}, PORT="2", CONTEXT_LENGTH="2", API_KEY="a, b", MODEL="")
    assert (settings.port, settings.context_length, settings.date) == (3, 2, datetime.date(2026, 3, 14))
    assert settings.api_key == ["a", "b"]


def test_only_a_variable_is_split_at_commas(load):
    secret = "x" * 32 + ",y"
    settings = load(f"demo = true\napi_key = 'a,long-secret'\nllama_arg = '3,1'\nold_secret = '{secret}'")
    assert (settings.api_key, settings.llama_arg, settings.old_secret) == (["a,long-secret"], ["3,1"], [secret])
    assert load(flags={"api_key": ["a,b"]}).api_key == ["a,b"]
    assert load("", BACKEND="http://a, http://b").backend == ["http://a", "http://b"]


def test_variables_are_expanded_in_every_string_of_the_file(load):
    text = """port = "${HARMONY_GATEWAY_MY_PORT}"
        api_key = ["${HARMONY_GATEWAY_ONE}", "pa$$word", "$${HARMONY_GATEWAY_ONE}"]
        [models.m]
        backend = [{ url = "http://engine:${HARMONY_GATEWAY_MY_PORT}" }]
        [mcp.m]
        command = "server --name ${HARMONY_GATEWAY_WORDS}" """
    settings = load(text, MY_PORT="9", ONE="a,${B}", WORDS="it's one")
    assert (settings.port, settings.api_key) == (9, ["a,${B}", "pa$$word", "${HARMONY_GATEWAY_ONE}"])
    assert settings.models["m"].backend[0].url == "http://engine:9"
    assert settings.mcp["m"].command == ["server", "--name", "it's one"]


def test_a_file_as_windows_saves_it(load):
    assert load("\ufeffdemo = true\r\nport = '9'\r\napi_key = 'k'\r\n") == load(
        "demo = true\nport = 9\napi_key = ['k']"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": "demo = true\napi-key = 'k'"}, r"unknown key in \S+: api-key \(did you mean api_key\?\)"),
        ({"text": "demo = true\nport = true"}, r"port in \S+gateway.toml"),
        ({"text": "demo = true\nport = "}, "line 2|end of document"),
        ({"text": "demo = true".encode("utf-16")}, "not UTF-8"),
        ({"text": "demo =\u00a0true"}, "column 7.*no-break space"),
        ({"text": "[keys.k]\nkey = '${NO_SUCH_NAME}'"}, "keys.k.key in .* NO_SUCH_NAME, which is unset"),
        ({"text": "api_key = 'k${HARMONY_GATEWAY_K}'", "K": ""}, "HARMONY_GATEWAY_K, which is unset or empty"),
        ({"text": "api_key = '${KEY:-secret}'"}, "api_key in .* not of the form"),
        ({"text": "api_key = '${KEY'"}, "api_key in .* not of the form"),
        ({"text": "api_key = ['$GATEWAY_KEY']"}, "api_key in .* without braces"),
        ({"text": "demo = true\n[mcp.m]\ncommand = 'a \"b'"}, "mcp.m.command in .*closing quotation"),
        ({"text": "backend = 'http://a,http://b'"}, "backend in .*write a list"),
        ({"text": "", "flags": {"backend": ["http://a,http://b"]}}, "--backend: .*repeat the flag"),
        ({"text": "demo = true\n[keys.k]\nkey = 'x'\nmodels = 'a,b'"}, "keys.k.models in .*write a list"),
        ({"PROT": "1"}, "HARMONY_GATEWAY_PROT .did you mean HARMONY_GATEWAY_PORT"),
        ({"PORT": "high"}, "bad value for HARMONY_GATEWAY_PORT"),
        ({"flags": {"call_header": "x"}}, "--call-header: .*'plain'"),
        ({"flags": {"api_key": [""]}}, "--api-key"),
        ({"text": "backend = 'localhost:8000'"}, "backend in .*such as http://"),
        ({"text": "backend = 'http://me:secret@host'"}, "no credentials"),
        ({"flags": {"backend_ca": __file__}}, "--backend-ca: it holds no PEM"),
        ({"BACKEND": "http://host"}, "got backend and demo"),
        ({"STORE": "postgresql://host/db"}, "every replica the same secret"),
        ({"STORE": "mysql://host/db"}, "HARMONY_GATEWAY_STORE: it must be the path"),
        ({"SECRET": "short"}, "HARMONY_GATEWAY_SECRET: .*32 characters"),
        ({"text": "[models.gpt-4.1]\nbackend = 'http://a'"}, "models.gpt-4.1 .*put a name that has a dot in quotes"),
        ({"text": "[models.m]\nbackend = 'http://a'\nport = 1"}, "models.m.port .*above the first table"),
        ({"text": "[models.m]\nbackend = 'http://a'\naliases = 'm'"}, "two models are named m"),
        ({"text": "[models.m]\nbackend = 'http://a'\n[keys.k]\nkey = 'x'\nmodels = 'n'"}, "keys.k.models names n"),
        ({"text": "demo = true\n[keys.k]\nconcurrency = 1"}, "keys.k in .*needs key or key_sha256"),
        ({"text": "demo = true\n[keys.k]\nkey_sha256 = 'my-key'"}, "keys.k.key_sha256 in .*64 hex digits"),
        ({"text": "demo = true\napi_key = 'x'\n[keys.k]\nkey = 'x'"}, "one key is given under two names"),
        ({"text": "demo = true\n[mcp.m]\nurl = 'http://a'\ncommand = 'b'"}, "mcp.m in .*either url or command"),
        ({"KEYS": "{}"}, "unknown environment variable"),
        ({"CORS_ORIGIN": "*"}, "every web page"),
        ({"CORS_ORIGIN": "chat.example.com"}, "an origin such as"),
        ({"HOST": "0.0.0.0"}, "--api-key KEY, or --allow-no-key"),
    ],
)
def test_a_mistake_is_named(load, arguments, message):
    with pytest.raises(StartError, match=message):
        load(**arguments)


def test_serving_needs_an_engine():
    assert "exactly one of --backend" in run_command("serve").stderr


def test_the_command_names_a_mistake_without_showing_a_key():
    result = run_command("serve", "--demo", "--api-key", "my secret")
    assert result.returncode == 1 and result.stderr.startswith("Error: bad value for --api-key")
    assert "my secret" not in result.stderr


def test_the_example_loads_and_shows_every_setting_with_a_valid_value(load):
    assert load(EXAMPLE.read_text()).backend
    general, _, tables = EXAMPLE.read_text().partition("# Tables come last")
    lines = dict(re.findall(r"^#? ?(\w+) = (.+)$", general, re.MULTILINE))
    assert set(lines) == set(FLAGS)
    load(
        "\n".join(
            f"{name} = {lines[name]}"
            for name in set(lines) - {"model", "demo", "backend_ca", "ssl_certfile", "ssl_keyfile"}
        )
    )
    settings = load("\n".join(re.findall(r"^# (\[.*|\w+ = .*)$", tables, re.MULTILINE)))
    assert all(getattr(settings, name) for name in TABLES)


def test_an_engine_takes_what_it_lacks_from_its_model_and_then_from_the_general_settings(load):
    text = """backend_key = "general"
        context_length = 9
        [models.m]
        backend_key = "model"
        backend = ["http://a/v1", { url = "http://b", backend_key = "own", engine = "sglang" }]"""
    engines = [backend.settings for backend in Fleet(load(text), SharedCounters()).backends]
    assert [(each.url, each.backend_key, each.engine, each.context_length) for each in engines] == [
        ("http://a", "model", None, 9),
        ("http://b", "own", "sglang", 9),
    ]
