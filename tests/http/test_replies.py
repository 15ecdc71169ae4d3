"""What the event stream does around any dialect's chunks."""

import http.client
import json

import pytest

from harness.engine import Replay
from harness.gateway import HELLO, wait_for
from harness.harmony import answer
from harness.responses import Paused

BODIES = {
    "/v1/chat/completions": {"messages": HELLO},
    "/v1/responses": {"input": "Hello"},
    "/v1/messages": {"messages": HELLO},
    "/v1/completions": {"prompt": "Hello"},
}


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("delay", [0, 0.2], ids=["at once", "after the library has started"])
def test_a_failure_before_the_first_token_has_its_own_status(gateway, engine, path, delay):
    engine.say(Replay('{"error": {"message": "No such sampler."}}', 400, delay=delay))
    reply = gateway.http.post(path, json=BODIES[path] | {"stream": True})
    assert (reply.status_code, reply.headers["content-type"]) == (400, "application/json")
    assert "No such sampler." in reply.json()["error"]["message"]
    assert gateway.log_line(reply)["error"] == "engine_refused"


@pytest.mark.parametrize("path", BODIES)
def test_a_hang_up_before_the_status_frees_the_engine_and_is_logged_as_one(gateway, engine, path):
    engine.say(Paused(answer("Hello."), frames=0))
    request_id = f"left{path.replace('/', '-')}"
    connection = http.client.HTTPConnection(gateway.url.removeprefix("http://"))
    connection.request("POST", path, json.dumps(BODIES[path] | {"stream": True}), {"x-request-id": request_id})
    wait_for(lambda: engine.open_replies == 1)
    connection.close()
    wait_for(lambda: engine.open_replies == 0)
    (line,) = wait_for(lambda: [line for line in gateway.log().split("\n")[:-1] if request_id in line])
    assert json.loads(line)["status"] == 499


def test_head_gets_the_headers_of_a_stream(gateway):
    response_id = gateway.respond(background=True)["id"]
    reply = gateway.http.head(f"/v1/responses/{response_id}?stream=true")
    assert reply.status_code == 200 and reply.headers["content-type"].startswith("text/event-stream")
    assert "error" not in gateway.log_line(reply)
