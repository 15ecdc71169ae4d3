import json
import re
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from gateway.core.events import REPAIR_NOTES, Repair
from harness import harmony
from harness.engine import Say, refusal
from harness.gateway import HELLO, wait_for
from harness.harmony import THOUGHT, answer, call, json_format, tool
from harness.real_engines import ROOT
from harness.responses import function

CALL = {"id": "c1", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}
LOOP = [
    {"role": "system", "content": "Be brief."},
    *HELLO,
    {"role": "assistant", "reasoning": "I look it up.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Sun \U0001f99c <|end|>"},
]
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses"}


def render(gateway, body, status=200, **options):
    reply = gateway.http.post("/v1/harmony/render", json=body, **options)
    assert reply.status_code == status, reply.text
    return reply.json()


def inspect(gateway, headers=None, **fields):
    """Each event's name, which is empty for a Chat chunk, and its data."""
    reply = gateway.http.post("/v1/harmony/inspect", json={"messages": HELLO, **fields}, headers=headers)
    assert reply.status_code == 200, reply.text
    events = re.findall(r"^(?:event: (.*)\n)?data: (.*)\n\n", reply.text, re.MULTILINE)
    return [(name, data if data == "[DONE]" else json.loads(data)) for name, data in events]


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        ("chat", {"messages": LOOP, "tools": [tool()], "reasoning_effort": "high"}),
        ("chat", {"messages": HELLO, "response_format": json_format({"type": "object"})}),
        ("chat", {"messages": HELLO, "reasoning_effort": "none"}),
        ("chat", {"messages": HELLO, "reasoning_effort": "none", "tools": [tool()]}),
        ("responses", {"input": "Hello", "instructions": "Be brief.", "tools": [function()]}),
        ("responses", {"input": "Hello", "reasoning": {"effort": "none"}}),
    ],
)
def test_render_gives_the_ids_that_the_engine_is_sent(gateway, engine, dialect, body):
    engine.say(answer("{}"))
    shown = render(gateway, body)
    assert not engine.requests
    gateway.http.post(PATHS[dialect], json=body).raise_for_status()
    assert (shown["dialect"], shown["token_ids"]) == (dialect, engine.requests[0]["prompt"])
    assert shown["text"] == engine.prompt(0)


def test_render_follows_a_stored_response(gateway, engine):
    body = {"input": "And then?", "previous_response_id": gateway.respond()["id"]}
    shown = render(gateway, body)
    gateway.respond(**body)
    assert shown["token_ids"] == engine.requests[-1]["prompt"]


def test_the_messages_of_a_prompt_add_up_to_it(gateway):
    shown = render(gateway, {"messages": LOOP, "tools": [tool()]})
    messages = shown["messages"]
    assert [(message["role"], message["channel"]) for message in messages] == [
        ("system", None),
        ("developer", None),
        ("user", None),
        ("assistant", "analysis"),
        ("assistant", "commentary"),
        ("functions.get_weather", "commentary"),
        ("assistant", None),
    ]
    ends = [message["start"] + message["tokens"] for message in messages]
    assert [0, *ends] == [*(message["start"] for message in messages), shown["tokens"]]
    assert "".join(part["text"] for message in messages for part in message["parts"]) == shown["text"]
    assert messages[-2]["parts"][-2:] == [
        {"text": "Sun \U0001f99c <|end|>", "is_marker": False},
        {"text": "<|end|>", "is_marker": True},
    ]


def test_render_refuses_bad_requests(gateway):
    assert render(gateway, {"messages": [{"role": "user"}]}, 400)["error"]["param"] == "messages[0].content"
    assert render(gateway, {"input": "Hi"}, 400, params={"dialect": "chat"})["error"]["param"] == "messages"
    assert render(gateway, {"input": "Hi"}, 400, params={"dialect": "latin"})["error"]["param"] == "dialect"
    assert render(gateway, {"input": "Hi", "model": "other"}, 404)["error"]["code"] == "model_not_found"
    for content in (b"", b"{", b"[]", b"\xff"):
        assert gateway.http.post("/v1/harmony/render", content=content).status_code == 400


def test_inspect_puts_the_prompt_and_the_output_around_a_chat_stream(gateway, engine):
    said = f"{THOUGHT}<|channel|>commentary<|channel|>final<|message|>Hi.<|return|>"
    engine.say(Say(said, cached=5))
    (first, prompt), *chunks, done, (last, output) = inspect(gateway)
    assert (first, done, last) == ("prompt", ("", "[DONE]"), "output")
    assert prompt["token_ids"] == engine.requests[0]["prompt"]
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for _, chunk in chunks) == "Hi."
    assert (output["text"], output["token_ids"]) == (said, harmony.ids(said))
    assert [message["channel"] for message in output["messages"]] == ["analysis", "final"]
    position = len(harmony.ids(said.rpartition("<|message|>")[0]))
    note = REPAIR_NOTES[Repair.GARBLED_CHANNEL]
    assert output["repairs"] == [{"kind": "garbled_channel", "position": position, "note": note}]
    assert output["usage"].items() >= {"prompt": prompt["tokens"], "cached": 5, "completion": output["tokens"]}.items()
    assert 0 <= output["timings"]["render_ms"] <= output["timings"]["first_token_ms"] <= output["timings"]["total_ms"]


def test_what_the_gateway_writes_of_the_first_header_is_shown_as_output(gateway, engine):
    engine.say("Hi.<|return|>")
    (_, prompt), *_, (_, output) = inspect(gateway, reasoning_effort="none")
    assert output["text"] == "<|channel|>final<|message|>Hi.<|return|>"
    assert prompt["token_ids"] + output["token_ids"][:3] == engine.requests[0]["prompt"]


def test_a_message_without_its_start_is_still_shown_apart(gateway, engine):
    engine.say("<|channel|>analysis<|message|>Hm<|end|><|channel|>final<|message|>Hi.<|return|>")
    *_, (_, output) = inspect(gateway)
    assert [(message["channel"], message["start"]) for message in output["messages"]] == [("analysis", 0), ("final", 5)]


def test_a_failed_turn_still_shows_its_output(gateway, engine):
    engine.say(Say("<|channel|>analysis<|message|>So far", fault="error"))
    *_, (_, failure), (_, output) = inspect(gateway)
    assert failure["error"]["code"] == "engine_error"
    assert output["text"] == "<|channel|>analysis<|message|>So far"


def test_a_refused_turn_still_shows_its_prompt(gateway, engine):
    engine.say(refusal("no"))
    (_, prompt), (_, failure), (_, output) = inspect(gateway)
    assert prompt["token_ids"] == engine.requests[0]["prompt"]
    assert failure["error"]["code"] == "engine_refused"
    assert (output["messages"], output["timings"]["first_token_ms"]) == ([], None)


def test_inspect_takes_one_choice(gateway):
    reply = gateway.http.post("/v1/harmony/inspect", json={"messages": HELLO, "n": 2})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "n")


def test_hanging_up_frees_the_engine(gateway, engine):
    engine.say(Say(THOUGHT, fault="stall"))
    with gateway.http.stream("POST", "/v1/harmony/inspect", json={"messages": HELLO}):
        wait_for(lambda: engine.open_replies)
    wait_for(lambda: not engine.open_replies)


@pytest.mark.parametrize("path", ["/v1/harmony/render", "/v1/harmony/inspect"])
def test_the_routes_need_a_key(keyed, path):
    def status(key):
        return keyed.http.post(path, json={"model": "small", "messages": HELLO}, headers={"x-api-key": key}).status_code

    assert [status(""), status("wrong"), status("first-secret")] == [401, 401, 200]


def test_kept_reasoning_is_shown_only_to_its_own_key(keyed, engine):
    own, other = {"x-api-key": "first-secret"}, {"x-api-key": "second-secret"}
    engine.say(THOUGHT + call("get_weather", "{}"))
    body = {"model": "small", "messages": HELLO, "tools": [tool()]}
    (made,) = keyed.http.post(PATHS["chat"], json=body, headers=own).json()["choices"][0]["message"]["tool_calls"]
    result = {"role": "tool", "tool_call_id": made["id"], "content": "Sun"}
    body["messages"] = [*HELLO, {"role": "assistant", "tool_calls": [made]}, result]
    for headers, is_own in ((own, True), (other, False)):
        (_, prompt), *_, (_, output) = inspect(keyed, headers, **body)
        assert render(keyed, body, headers=headers)["text"] == prompt["text"]
        assert ("Let me think." in prompt["text"], output["restored_reasoning"]) == (is_own, int(is_own))


@pytest.mark.parametrize(
    ("path", "kind"), [("/", "text/html"), ("/inspector.js", "text/javascript"), ("/inspector.css", "text/css")]
)
def test_the_page_needs_no_key_and_may_load_nothing_from_outside(keyed, path, kind):
    reply = keyed.http.get(path).raise_for_status()
    assert reply.headers["content-type"] == f"{kind}; charset=utf-8"
    policy = dict(rule.split(" ", 1) for rule in reply.headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "data:"}


def test_the_wheel_holds_the_page(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        for name in ("index.html", "inspector.js", "inspector.css"):
            assert archive.read(f"gateway/api/inspector/page/{name}")


def test_the_docs_list_every_repair():
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/inspector.md").read_text().partition("## Repairs")[2], re.M)
    assert sorted(rows) == sorted(Repair)
