import asyncio
import concurrent.futures
import json
import uuid

import agents
import pytest
from openai import AsyncOpenAI

from gateway.api.responses.shapes.items import ApprovalRequest, ApprovalResponse
from gateway.api.responses.tools import approvals
from gateway.core.errors import InvalidRequest
from gateway.store.encryption import Cipher
from harness.engine import Replay, Say
from harness.gateway import HELLO, Gateway
from harness.harmony import NEXT, THOUGHT, answer, call, ids
from harness.responses import texts
from tests.http.test_websocket import exchange, socket_to
from tests.tools.test_hosted import NOTES, item_of, kinds

agents.set_tracing_disabled(True)

GUARDED = {"type": "mcp", "server_label": "guarded"}
GO_ON = {"role": "user", "content": "Go on."}


class Note:
    """The model's call to write a note that no other test writes, and how often the server has run it."""

    def __init__(self, path):
        self._path = path
        self.arguments = json.dumps({"file": str(path)}, separators=",:")
        self.call = THOUGHT + call("guarded.append", self.arguments).replace("<|constrain|>", "")

    @property
    def runs(self):
        return len(self._path.read_text()) if self._path.exists() else 0


@pytest.fixture
def note(tmp_path):
    return Note(tmp_path / "note")


def ask(gateway, engine, note, stream=False, **fields):
    engine.say(note.call)
    response = gateway.respond(stream, **{"tools": [GUARDED], **fields})
    assert (response["status"], kinds(response)) == ("completed", ["mcp_list_tools", "mcp_approval_request"])
    engine.say(answer("Done."))
    return response


def decision(asked, approve=True, **more):
    request = item_of(asked, "mcp_approval_request")
    return {"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": approve, **more}


@pytest.mark.parametrize("way", ["chain", "conversation", "references", "items", "items without reasoning"])
def test_a_call_runs_once_it_is_approved(gateway, engine, note, way, stream):
    fields = {"tools": [GUARDED], "store": not way.startswith("items")}
    if way == "conversation":
        fields["conversation"] = gateway.sdk.conversations.create().id
    engine.say(note.call)
    asked = gateway.respond(stream, **fields)
    request, so_far = asked["output"][-1], engine.requests[0]["prompt"] + ids(note.call)
    assert (request["type"], request["server_label"], request["name"]) == ("mcp_approval_request", "guarded", "append")
    assert (request["arguments"], asked["tools"][0]["require_approval"], note.runs) == (note.arguments, "always", 0)

    def after(response, history):
        if way in ("chain", "conversation"):
            fields["previous_response_id"] = response["id"] if way == "chain" else None
            return []
        if way == "references":
            return [*history, *({"id": item["id"]} for item in response["output"])]
        return [*history, *(item for item in response["output"] if way == "items" or item["type"] != "reasoning")]

    engine.say(answer("Done."))
    history = [*after(asked, HELLO), decision(asked)]
    done = gateway.respond(stream, input=history, **fields)
    ran = done["output"][0]
    assert (kinds(done), texts(done), note.runs) == (["mcp_call", "message"], ["Done."], 1)
    assert (ran["approval_request_id"], ran["output"], ran["status"]) == (request["id"], "appended", "completed")
    assert engine.requests[0]["prompt"][: len(so_far)] == so_far and engine.prompt().count("appended") == 1

    later = gateway.respond(stream, input=[*after(done, history), GO_ON], **fields)
    assert (kinds(later), note.runs) == (["message"], 1)
    assert (engine.prompt().count("to=functions.guarded.append"), engine.prompt().count("appended")) == (1, 1)


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        (lambda asked: decision(asked, False, reason="Not now."), "declined it. Not now."),
        (lambda _: GO_ON, "not approved"),
    ],
    ids=["declined", "unanswered"],
)
def test_the_model_learns_why_a_call_was_not_run(gateway, engine, note, reply, shown):
    asked = ask(gateway, engine, note)
    response = gateway.respond(tools=[GUARDED], previous_response_id=asked["id"], input=[reply(asked)])
    assert (kinds(response), note.runs) == (["message"], 0)
    assert shown in engine.prompt() and note.call in engine.prompt()


def test_each_of_two_calls_has_its_own_decision(gateway, engine, note, tmp_path):
    other = Note(tmp_path / "other")
    engine.say(note.call.replace("<|call|>", NEXT) + other.call, answer("Done."))
    asked = gateway.respond(tools=[GUARDED])
    requests = [item for item in asked["output"] if item["type"] == "mcp_approval_request"]
    decisions = [
        decision({"output": [request]}, approve) for request, approve in zip(requests, (False, True), strict=True)
    ]
    gateway.respond(tools=[GUARDED], previous_response_id=asked["id"], input=decisions)
    assert (note.runs, other.runs, engine.prompt().count("declined"), engine.prompt().count("appended")) == (0, 1, 1, 1)


@pytest.mark.parametrize(
    ("tool", "rule", "waiting"),
    [
        (GUARDED, None, ["read", "write"]),
        (GUARDED, "never", []),
        (GUARDED, {"never": {"tool_names": ["write"]}}, ["read"]),
        (GUARDED, {"never": {"read_only": True}}, ["write"]),
        (GUARDED, {"never": {}}, ["read", "write"]),
        (GUARDED, {"always": {"tool_names": ["read"]}, "never": {"tool_names": ["read", "write"]}}, ["read"]),
        (NOTES, None, []),
        (NOTES, "always", ["read", "write"]),
        (NOTES, {"always": {"read_only": False}}, ["write"]),
    ],
    ids=str,
)
def test_which_calls_wait(gateway, engine, tool, rule, waiting):
    for name in ("read", "write"):
        engine.say(call(f"{tool['server_label']}.{name}", '{"text":"a"}'), answer("Done."))
        response = gateway.respond(tools=[{**tool, "require_approval": rule}])
        assert kinds(response)[1] == ("mcp_approval_request" if name in waiting else "mcp_call")


def test_a_request_that_is_sent_again_gets_the_first_result(gateway, engine, note, stream):
    asked = ask(gateway, engine, note, store=False)
    again = {"tools": [GUARDED], "input": [*HELLO, *asked["output"], decision(asked)], "store": False}
    engine.say(Replay("", 500))
    gateway.http.post("/v1/responses", json={**again, "stream": stream})
    assert note.runs == 1
    engine.say(answer("Done."))
    assert (gateway.respond(stream, **again)["output"][0]["output"], note.runs) == ("appended", 1)


def test_replicas_run_a_call_once_between_them(new_site, engine, config, note, tmp_path):
    site, file = new_site(), tmp_path / "gateway.toml"
    file.write_text(config)
    with site.replica("--config", file) as first, site.replica("--config", file) as second:
        asked = ask(first, engine, note)
        fields = {"tools": [GUARDED], "previous_response_id": asked["id"], "input": [decision(asked)]}
        with concurrent.futures.ThreadPoolExecutor() as pool:
            responses = list(pool.map(lambda gateway: gateway.respond(**fields), [first, second] * 3))
        for response in responses:
            first.responses("DELETE", f"/{response['id']}")
        assert "not run again" in str(second.respond(**fields)["output"][0]["error"]) and note.runs == 1


def test_a_history_that_lost_the_call_does_not_run_it_later(gateway, engine, note):
    asked = ask(gateway, engine, note)
    history = [*HELLO, *asked["output"], decision(asked), {"role": "assistant", "content": "So."}, GO_ON]
    assert (kinds(gateway.respond(tools=[GUARDED], input=history)), note.runs) == (["message"], 0)


@pytest.mark.parametrize(
    ("key", "tools", "change", "cause"),
    [
        ("any", [GUARDED], {"arguments": "{}"}, "was changed"),
        ("any", [GUARDED], {"name": "write"}, "was changed"),
        ("any", [GUARDED, NOTES], {"server_label": "notes"}, "was changed"),
        ("any", [GUARDED], {"id": "mcpr_elsewhere"}, "was changed"),
        ("other", [GUARDED], {}, "for this key"),
        ("any", [{**GUARDED, "allowed_tools": ["read"]}], {}, "does not allow"),
        ("any", [{"type": "function", "name": "guarded.append"}], {}, "does not allow"),
        ("plain", [], {}, "does not allow"),
    ],
)
def test_an_approval_runs_only_what_was_asked_and_is_allowed(gateway, engine, note, key, tools, change, cause):
    request = ask(gateway, engine, note)["output"][-1] | change
    history = [*HELLO, request, decision({"output": [request]})]
    gateway.http.headers["authorization"] = f"Bearer {key}"
    assert cause in gateway.refusal(tools=tools, input=history)["message"]
    assert "mcp_call" not in kinds(gateway.respond(tools=tools, input=[*history, GO_ON]))
    assert note.runs == 0 and "no record that it ran" in engine.prompt()


def test_a_key_that_may_not_use_the_server_cant_approve_its_owners_call(gateway, engine, note):
    asked = ask(gateway, engine, note)
    gateway.http.headers["authorization"] = "Bearer plain"
    refusal = gateway.refusal(tools=[GUARDED], previous_response_id=asked["id"], input=[decision(asked)])
    assert (refusal["param"], note.runs) == ("tools[0].server_label", 0)


def test_an_approval_needs_its_request(gateway, engine, note):
    asked = ask(gateway, engine, note)
    assert "not in the input" in gateway.refusal(tools=[GUARDED], input=[*HELLO, decision(asked)])["message"]


def test_a_request_expires(monkeypatch):
    cipher = Cipher(["secret"])
    with monkeypatch.context() as past:
        past.setattr("time.time", lambda: 1000)
        request = ApprovalRequest("mcp_approval_request", "notes", "write", "{}")
        request = approvals.signed(request, f"call_{uuid.uuid4().hex}", cipher, "")
    with pytest.raises(InvalidRequest, match="30 days old"):
        approvals.calls_to_run([request, ApprovalResponse("mcp_approval_response", request.id, True)], None, cipher, "")


def test_nothing_runs_for_a_request_that_is_refused_counted_or_compacted(gateway, engine, note):
    asked = ask(gateway, engine, note)
    fields = {"tools": [GUARDED], "previous_response_id": asked["id"], "input": [decision(asked)]}
    assert gateway.refusal(**fields, max_tool_calls=0)["param"] == "max_tool_calls"
    gateway.refusal(**fields, text={"format": {"type": "json_schema", "schema": {"$ref": "#/nowhere"}}})
    gateway.responses("POST", "/input_tokens", **fields)
    gateway.responses("POST", "/compact", model="gpt-oss-20b", **fields)
    assert note.runs == 0


def test_an_approved_call_meets_tool_choice_and_counts_toward_the_limit(gateway, engine, note):
    asked = ask(gateway, engine, note, tool_choice="required")
    fields = {"previous_response_id": asked["id"], "input": [decision(asked)], "tool_choice": "required"}
    assert texts(gateway.respond(tools=[GUARDED, NOTES], max_tool_calls=1, **fields)) == ["Done."]
    assert "notes.read" not in engine.grammar()


def test_half_a_call_asks_for_nothing(gateway, engine, note, stream):
    engine.say(Say(note.call[:-20], "length"))
    assert kinds(gateway.respond(stream, tools=[GUARDED])) == ["mcp_list_tools"]


def test_on_a_websocket_that_stores_nothing(gateway, engine, note):
    engine.say(note.call, answer("Done."))
    with socket_to(gateway, authorization="Bearer any") as socket:
        asked = exchange(socket, input="Hi", tools=[GUARDED])
        done = exchange(socket, input=[decision(asked)], tools=[GUARDED], previous_response_id=asked["id"])
    assert (kinds(done), note.runs) == (["mcp_call", "message"], 1)


def test_in_the_background(gateway, engine, note):
    asked = ask(gateway, engine, note, stream=True, background=True)
    fields = {"tools": [GUARDED], "previous_response_id": asked["id"], "input": [decision(asked)]}
    assert (kinds(gateway.respond(True, background=True, **fields)), note.runs) == (["mcp_call", "message"], 1)


@pytest.mark.parametrize("approves", [True, False], ids=["approved", "declined"])
@pytest.mark.parametrize("way", ["callback", "interruption"])
def test_the_agents_sdk(gateway, engine, note, way, approves, stream):
    async def run(agent, given):
        if not stream:
            return await agents.Runner.run(agent, given)
        result = agents.Runner.run_streamed(agent, given)
        async for _ in result.stream_events():
            pass
        return result

    async def final_output():
        callback = (lambda _: {"approve": approves}) if way == "callback" else None
        tool = agents.HostedMCPTool({**GUARDED, "require_approval": "always"}, callback)
        async with AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key="any", max_retries=0) as client:
            agent = agents.Agent(name="Helper", model=agents.OpenAIResponsesModel("gpt-oss-20b", client), tools=[tool])
            result = await run(agent, "Take a note.")
            if way == "interruption":
                assert note.runs == 0
                state = result.to_state()
                (state.approve if approves else state.reject)(*result.interruptions)
                result = await run(agent, state)
            return (await run(agent, [*result.to_input_list(), GO_ON])).final_output

    engine.say(note.call, answer("Done."), answer("Still done."))
    assert (asyncio.run(final_output()), note.runs) == ("Still done.", int(approves))
    assert engine.prompt(1).startswith(engine.prompt(0) + note.call)
    assert engine.prompt(2).count("appended" if approves else "declined") == 1


def test_a_call_that_is_replayed_as_written_can_be_approved(engine, config, note):
    with Gateway("--backend", engine.url, "--call-header", "as-written", config=config) as gateway:
        asked = ask(gateway, engine, note)
        done = gateway.respond(tools=[GUARDED], previous_response_id=asked["id"], input=[decision(asked)])
        assert (kinds(done), note.runs) == (["mcp_call", "message"], 1)
