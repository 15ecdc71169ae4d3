import json

import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from gateway.core import bounds
from harness.engine import Say
from harness.gateway import wait_for
from harness.harmony import THOUGHT, answer, call
from harness.responses import Paused, added_up, function, texts


def socket_to(gateway, **headers):
    return connect(gateway.url.replace("http", "ws") + "/v1/responses", additional_headers=headers, proxy=None)


def exchange(socket, **fields):
    socket.send(json.dumps({"type": "response.create", "store": False, **fields}))
    events = [json.loads(socket.recv(10))]
    while events[0]["type"] != "error" and events[-1].get("response", {}).get("status", "in_progress") == "in_progress":
        events.append(json.loads(socket.recv(10)))
    return events[0] if len(events) == 1 else added_up(events)


def test_codexs_warm_up_and_tool_loop(gateway, engine):
    engine.say(THOUGHT + call("get_weather", "{}"), answer("Sleet."))
    with socket_to(gateway) as socket:
        warm = exchange(socket, generate=False, input=[{"role": "developer", "content": "The rule."}])
        assert (warm["status"], warm["output"], engine.requests) == ("completed", [], [])
        first = exchange(socket, input="Weather?", previous_response_id=warm["id"], tools=[function()])
        result = {"type": "function_call_output", "call_id": first["output"][1]["call_id"], "output": "sleet"}
        second = exchange(socket, input=[result], previous_response_id=first["id"], store=None)
        assert (
            exchange(socket, input="More", previous_response_id=second["id"], store=True)["error"]["param"] == "store"
        )
    assert (texts(second), second["store"]) == (["Sleet."], False)
    gateway.responses("GET", f"/{second['id']}", 404)
    assert all(text in engine.prompt(1) for text in ("The rule.", "Weather?", "Let me think.", "sleet"))


def test_lanes_run_side_by_side(gateway, engine):
    engine.say(Say(" more" * 20_000, pace=0.01), answer("Quick."))
    with socket_to(gateway) as socket:
        socket.send(json.dumps({"type": "response.create", "input": "Slow", "stream_id": "a"}))
        assert [json.loads(socket.recv(10))["stream_id"] for _ in range(2)] == ["a", "a"]
        assert texts(exchange(socket, input="Go", stream_id="b")) == ["Quick."]
        assert exchange(socket, input="Go", stream_id="b", temperature=9)["stream_id"] == "b"
    wait_for(lambda: engine.open_replies == 0, 5)


def test_errors_leave_the_socket_usable(gateway):
    with socket_to(gateway) as socket, socket_to(gateway) as another:
        first = exchange(socket, input="One")
        assert (
            exchange(another, input="Two", previous_response_id=first["id"])["error"]["code"]
            == "previous_response_not_found"
        )
        socket.send("{")
        assert json.loads(socket.recv(10))["status"] == 400
        assert exchange(socket, type="response.dance")["error"]["param"] == "type"
        assert exchange(socket, input="x", background=True)["error"]["param"] == "background"
        refused = {"input": "x", "tool_choice": "required"}
        assert [exchange(socket, **refused, previous_response_id=first["id"])["status"] for _ in range(2)] == [
            400,
            404,
        ]
        assert exchange(socket, input="Three")["status"] == "completed"


def test_half_a_surrogate_pair_is_served(gateway, engine):
    with socket_to(gateway) as socket:
        assert exchange(socket, input="Cut \ud83c here")["status"] == "completed"
    assert "Cut \ufffd here" in engine.prompt()


def test_the_sdk(gateway):
    with gateway.sdk.responses.connect() as connection:
        connection.response.create(model="gpt-oss-20b", input="Hi", stream_id="main")
        final = next(event for event in connection if event.type == "response.completed")
    assert (final.response.output_text, final.stream_id) == ("Hello.", "main")


def test_keys_and_origins_count_as_for_http(gateway, site):
    for target, headers, status in ((gateway, {"origin": "https://page.example"}, 403), (site.first, {}, 401)):
        with pytest.raises(InvalidStatus, match=str(status)):
            socket_to(target, **headers)
    stored = site.first.respond()["id"]
    for key, status in (("any", "completed"), ("other", 404)):
        with socket_to(site.second, authorization=f"Bearer {key}") as socket:
            assert exchange(socket, input="More", previous_response_id=stored)["status"] == status


def test_the_size_limit(gateway):
    with socket_to(gateway) as socket, pytest.raises(ConnectionClosedError):
        exchange(socket, input=" " * bounds.BODY_BYTES)


def test_a_hang_up_frees_the_engine(gateway, engine):
    engine.say(Say(" more" * 20_000, pace=0.01))
    with socket_to(gateway) as socket:
        socket.send(json.dumps({"type": "response.create", "input": "Go"}))
        wait_for(lambda: engine.open_replies == 1)
    wait_for(lambda: engine.open_replies == 0, 5)


def steered(connection, reply, until, request=None, **steer):
    """The events from the steering of a new response up to one of the type `until`."""
    connection.response.create(input="Plan it.", instructions="The rule.", store=False, **request or {})
    response_id = connection.recv().response.id
    connection.send({"type": "response.steer", "previous_response_id": response_id, "input": "Go left.", **steer})
    events = read_to(connection, "response.steer.accepted", "response.steer.failed")
    reply.resume()
    return response_id, events if events[-1].type == until else events + read_to(connection, until)


def read_to(connection, *until):
    events = [connection.recv()]
    while events[-1].type not in until:
        events.append(connection.recv())
    for event in events:
        type(event).model_validate(event.to_dict())
    return events


def test_steering_brings_a_successor(gateway, engine):
    engine.say(reply := Paused(answer("Straight on.")), answer("Left."))
    with gateway.sdk.responses.connect() as connection:
        first, events = steered(connection, reply, "response.completed")
        successor = read_to(connection, "response.completed")[-1].response
    assert "response.steer.accepted" in [event.type for event in events]
    assert [event.sequence_number for event in events] == list(range(1, len(events) + 1))
    assert (successor.previous_response_id, successor.instructions, successor.output_text) == (
        first,
        "The rule.",
        "Left.",
    )
    assert engine.prompt().endswith("Straight on.<|end|><|start|>user<|message|>Go left.<|end|><|start|>assistant")


def test_steering_waits_for_a_tools_result(gateway, engine):
    engine.say(reply := Paused(call("get_weather", "{}")), answer("Left."))
    with gateway.sdk.responses.connect() as connection:
        first, events = steered(connection, reply, "response.steer.pending", {"tools": [function()]})
        (stub,) = events[-1].required_input
        connection.response.create(input=[{**stub.to_dict(), "output": "sleet"}], previous_response_id=first)
        read_to(connection, "response.completed")
    assert len(engine.requests) == 2 and engine.prompt().count("Go left.") == engine.prompt().count("sleet") == 1


@pytest.mark.parametrize(
    ("steer", "fault", "code"),
    [
        ({"previous_response_id": "resp_none"}, None, "response_not_found"),
        ({"model": "gpt-oss-20b"}, None, "invalid_input"),
        ({}, "error", "response_not_active"),
    ],
)
def test_steering_that_fails_returns_its_input(gateway, engine, steer, fault, code):
    engine.say(reply := Paused(THOUGHT * 2, fault=fault))
    with gateway.sdk.responses.connect() as connection:
        failure = steered(connection, reply, "response.steer.failed", **steer)[1][-1]
    assert (failure.error.code, failure.steer.input) == (code, "Go left.")
    wait_for(lambda: engine.open_replies == 0, 5)


def test_a_conversation_on_a_socket_has_the_size_limit_too(gateway):
    with socket_to(gateway) as socket:
        half = {"generate": False, "input": "x" * (bounds.BODY_BYTES // 2)}
        assert exchange(socket, previous_response_id=exchange(socket, **half)["id"], **half)["status"] == 413
