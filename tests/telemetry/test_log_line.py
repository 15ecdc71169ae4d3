"""What the log says of a request, and what it must never say."""

import json
import os
import threading

import pytest

from gateway.core.events import Usage
from gateway.core.stats import RequestStats, as_label
from gateway.telemetry.log_line import RequestLog
from gateway.telemetry.trace_context import valid_traceparent
from harness.engine import Say, ScriptedEngine
from harness.gateway import HELLO, Gateway, events_in, wait_for
from harness.harmony import THOUGHT, answer, json_format, tool

TRACEPARENT = f"00-{'ab' * 16}-{'cd' * 8}-01"
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": HELLO, "user": "ann"}),
        (CHAT, {"messages": HELLO, "user": "older", "safety_identifier": "ann"}),
        (RESPONSES, {"input": "Hi", "safety_identifier": "ann"}),
        (MESSAGES, {"messages": HELLO, "max_tokens": 50, "metadata": {"user_id": "ann"}}),
    ],
)
def test_the_line_has_the_replys_id_the_end_user_and_the_trace(gateway, path, body, stream):
    reply = gateway.http.post(path, json=body | {"stream": stream}, headers={"traceparent": TRACEPARENT})
    first = events_in(reply.text)[0] if stream else reply.json()
    line = gateway.log_line(reply)
    assert line["reply_id"] == (first.get("response") or first.get("message") or first)["id"]
    assert (line["user"], line["trace_id"]) == ("ann", "ab" * 16)


@pytest.mark.parametrize(
    ("user", "logged"), [(7, "7"), ({"a": 1}, None), ("\x1b[2J\x9b\n\0\u202e", r"\x1b[2J\x9b\n\x00\u202e")]
)
def test_any_user_is_served_and_stays_text(gateway, user, logged):
    line = gateway.log_line(gateway.post(user=user))
    assert (line["status"], line.get("user")) == (200, logged)


def test_long_labels_are_cut_and_stay_distinct():
    labels = {as_label(start * 10_000 + end) for start in ("x", "\0", "😀") for end in "ab"}
    assert len(labels) == 6 and all(len(label) == 256 and as_label(label) == label for label in labels)


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (CHAT, {"temperature": 9, "user": "ann"}, "temperature"),
        (CHAT, {"logit_bias": {"xyzzy": 1}}, "logit_bias.*"),
        (CHAT, {"tools": [tool()], "tool_choice": {"type": "function", "function": {"name": "xyzzy"}}}, "tool_choice"),
        (CHAT, {"response_format": json_format({"$ref": "#/xyzzy"})}, ...),
        (CHAT, {"structured_outputs": {"xyzzy": 1}}, ...),
        (CHAT, {"messages": [{"role": "xyzzy"}]}, ...),
        (RESPONSES, {"input": "Hi", "metadata": {"xyzzy": 1}}, "metadata.*"),
        (RESPONSES, {"input": "Hi", "previous_response_id": "xyzzy"}, "previous_response_id"),
    ],
)
def test_a_refusal_is_logged_in_our_own_words(gateway, path, fields, param):
    reply = gateway.http.post(path, json={"messages": HELLO} | fields if path == CHAT else fields)
    line, message = gateway.log_line(reply), reply.json()["error"]["message"]
    assert message.startswith(line["message"].partition("{")[0]) and "xyzzy" not in json.dumps(line)
    assert param in (..., line.get("param"))


def test_neither_the_models_nor_the_engines_words_are_logged(gateway, engine):
    engine.say(answer('{"a": "xyzzy"}'))
    reply = gateway.post(response_format=json_format({"type": "object", "properties": {"a": {"type": "integer"}}}))
    line = gateway.log_line(reply)
    assert line["error"] == "invalid_model_output" and line["message"] and "xyzzy" not in json.dumps(line)
    engine.say(Say(THOUGHT, fault="error"))
    reply = gateway.post()
    assert "out of memory" in reply.text and "out of memory" not in gateway.log_line(reply)["message"]


def test_a_404_has_its_path_or_the_model_that_was_asked_for(gateway):
    assert gateway.log_line(gateway.http.get("/v2/chat%0A?key=xyzzy"))["path"] == r"/v2/chat\n"
    assert gateway.log_line(gateway.post(model="gpt-4o"))["requested_model"] == "gpt-4o"
    line = gateway.log_line(gateway.http.get(f"/v1/conversations/conv_{'a' * 32}/items/ws_{'b' * 32}"))
    assert line["path"] == f"/v1/conversations/conv_{'a' * 32}/items/ws_…"


@pytest.mark.parametrize(
    "header",
    ["", "00-abc", TRACEPARENT.upper(), f"{TRACEPARENT}-x", f"ff{TRACEPARENT[2:]}", TRACEPARENT.replace("ab", "00")],
)
def test_a_bad_traceparent_is_ignored(header):
    assert valid_traceparent(header) is None
    assert valid_traceparent(f"01{TRACEPARENT[2:]}-later") == TRACEPARENT


def test_each_request_to_an_engine_has_its_own_id_and_the_trace():
    with ScriptedEngine("sglang") as engine, Gateway("--backend", engine.url) as gateway:
        gateway.http.headers.update({"x-request-id": "HEALTH_CHECK:1", "traceparent": TRACEPARENT})
        gateway.choices(n=2)
        gateway.http.headers["traceparent"] = "nonsense"
        gateway.chat()
    ids = [body["rid"] for body in engine.requests]
    assert ids == [headers["x-request-id"] for headers in engine.headers] and len(set(ids)) == 3
    assert all(each.startswith("hg-HEALTH_CHECK-1-") for each in ids)
    assert [headers.get("traceparent") for headers in engine.headers] == [TRACEPARENT, TRACEPARENT, None]


def test_lines_that_nobody_reads_are_counted(monkeypatch):
    is_stalled, is_read, written, dropped = threading.Event(), threading.Event(), [], []

    def write(_, data):
        is_stalled.set()
        is_read.wait()
        written.append(data.count(b"\n"))
        return len(data)

    monkeypatch.setattr(os, "write", write)
    log = RequestLog(dropped.append)
    log.add(RequestStats(), "", Usage())
    is_stalled.wait()
    for _ in range(20_005):
        log.add(RequestStats(), "", Usage())
    is_read.set()
    wait_for(lambda: sum(written) == 20_001)
    log.close()
    assert sum(dropped) == 5
