import json
import re

import pytest

from gateway.harmony.grammar.lark import from_lark
from gateway.harmony.grammar.nodes import Inexpressible
from harness.engine import Say
from harness.gateway import HELLO
from harness.harmony import THOUGHT, answer, call
from harness.responses import function, texts
from harness.schemas import PATCH_GRAMMAR
from tests.harmony.test_grammar import admits

PATCH = '*** Begin Patch\n*** Add File: a "b".txt\n+{not json\n*** End Patch'
CUSTOM = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": PATCH_GRAMMAR},
}
SEARCH = {"type": "tool_search", "execution": "client", "description": "Find tools."}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": f"About {name}.", "tools": list(tools)}


def raw_call(name, text):
    return f"<|channel|>commentary to=functions.{name}<|message|>{text}<|call|>"


def second_prompt(gateway, engine, response, result, tools):
    """What the prompt gains when the call is answered."""
    first = engine.prompt()
    engine.say(answer("So."))
    result = {"call_id": response["output"][-1]["call_id"], **result}
    gateway.respond(input=[result], previous_response_id=response["id"], tools=tools)
    assert engine.prompt().startswith(first)
    return engine.prompt().removeprefix(first)


def test_equal_names_in_two_namespaces(gateway, engine, stream):
    tools = [namespace("mail", function("send")), namespace("chat", function("send")), function("send")]
    for model_name, space in (("mail.send", "mail"), ("chat.send", "chat"), ("send", None)):
        engine.say(call(model_name, "{}"))
        response = gateway.respond(stream, tools=tools)
        assert (response["output"][0]["name"], response["output"][0].get("namespace")) == ("send", space)
        assert f"type {model_name} = " in engine.prompt() and "About chat." in engine.prompt()
        gained = second_prompt(gateway, engine, response, {"type": "function_call_output", "output": "sent"}, tools)
        assert f"to=functions.{model_name} json" in gained and f"<|start|>functions.{model_name} to=" in gained


def test_a_choice_can_name_a_tool_in_a_namespace(gateway, engine):
    engine.say(call("mail.send", "{}"))
    gateway.respond(
        tools=[namespace("mail", function("send"), function("read"))], tool_choice={"type": "function", "name": "send"}
    )
    assert "mail.send" in engine.grammar() and "mail.read" not in engine.grammar()


def test_a_custom_tools_input_may_be_empty(gateway, engine, stream):
    engine.say(raw_call("note", ""))
    assert texts(gateway.respond(stream, tools=[{"type": "custom", "name": "note"}]), "custom_tool_call") == [""]


def test_a_custom_tool(gateway, engine, stream):
    engine.say(Say(THOUGHT + raw_call("patch", PATCH), pace=0.001))
    response = gateway.respond(stream, tools=[CUSTOM], tool_choice={"type": "custom", "name": "patch"})
    assert texts(response, "custom_tool_call") == [PATCH]
    assert "// start: begin hunk+ end" in engine.prompt() and "type patch = (_: string)" in engine.prompt()
    assert "*** Begin Patch" in engine.grammar() and "hunk" not in engine.grammar()
    gained = second_prompt(gateway, engine, response, {"type": "custom_tool_call_output", "output": "done"}, [CUSTOM])
    assert gained.startswith(THOUGHT + raw_call("patch", PATCH))


def test_a_custom_tool_in_chat(gateway, engine):
    engine.say(Say(raw_call("code", "ab12"), pace=0.002))
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": r"[a-z]+\d+"}}
    named = {"type": "custom", "custom": {"name": "code"}}
    request = {"tools": [{"type": "custom", "custom": {"name": "code", "format": grammar}}], "tool_choice": named}
    message = gateway.sdk.chat.completions.create(model="gpt-oss-20b", messages=HELLO, **request).choices[0].message
    assert (message.tool_calls[0].type, message.tool_calls[0].custom.to_dict()) == (
        "custom",
        {"name": "code", "input": "ab12"},
    )
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "ok"}
    deltas = [
        chunk["choices"][0]["delta"] for chunk in gateway.events(messages=[message.to_dict(), result], **request)[:-1]
    ]
    assert "".join(delta["tool_calls"][0]["custom"]["input"] for delta in deltas if "tool_calls" in delta) == "ab12"
    assert raw_call("code", "ab12") in engine.prompt()
    engine.say(raw_call("code", "12ab"))
    assert gateway.error(502, **request)["code"] == "invalid_model_output"


def test_a_lark_grammar_admits_its_language():
    language = from_lark(PATCH_GRAMMAR)
    update = "*** Begin Patch\n*** Update File: a\n@@ f\n-x\n+y\n \n*** Delete File: b\n*** End Patch\n"
    for text, expected in ((PATCH, True), (update, True), (update.replace("-x", "x"), False), ('"' + PATCH, False)):
        assert admits(language, {}, text) == expected


@pytest.mark.parametrize(
    "definition",
    [
        'start: start "a" | "a"',
        'start: a start "x" | "y"\na: "b"?',
        'start: a*\na: "b"?',
        'start: "a"\n%ignore " "',
        'start: "a"i',
        'start: "\\u0000"',
        "start: r0\n" + "".join(f'r{level}: r{level + 1} "a" | r{level + 1} "b"\n' for level in range(30)) + 'r30: "c"',
    ],
)
def test_a_grammar_that_is_not_safe_for_an_engine_is_left_to_the_check(gateway, engine, definition):
    with pytest.raises(Inexpressible):
        from_lark(definition)
    engine.say(raw_call("patch", "garbage"))
    tools = [{**CUSTOM, "format": {**CUSTOM["format"], "definition": definition}}]
    assert gateway.http.post("/v1/responses", json={"input": "Hi", "tools": tools}).status_code == 502
    assert definition.splitlines()[0] in engine.prompt() and '"grammar"' not in engine.grammar()


@pytest.mark.parametrize(
    ("kind", "arguments", "fields", "result", "shown"),
    [
        (
            "shell",
            {"commands": ["ls", "sleep 9"], "timeout_ms": 5},
            {"action": {"commands": ["ls", "sleep 9"], "timeout_ms": 5}},
            [
                {"stdout": "a.py", "stderr": "hm", "outcome": {"type": "exit", "exit_code": 2}},
                {"stdout": "", "stderr": "", "outcome": {"type": "timeout"}},
            ],
            "a.py\n[stderr]\nhm\n[exit code 2]\n\n[timed out]",
        ),
        (
            "local_shell",
            {"command": ["ls"]},
            {"action": {"type": "exec", "env": {}, "command": ["ls"]}},
            "a.py",
            "a.py",
        ),
        (
            "apply_patch",
            {"type": "update_file", "path": "a", "diff": "@@\n-x\n+y"},
            {"operation": {"type": "update_file", "path": "a", "diff": "@@\n-x\n+y"}},
            None,
            "The patch was applied.",
        ),
    ],
)
def test_tools_that_are_declared_by_type_alone(gateway, engine, kind, arguments, fields, result, shown, stream):
    written, tools = json.dumps(arguments, separators=",:"), [{"type": kind}]
    engine.say(Say(THOUGHT + call(kind, "{}"), pace=0.001))
    assert (gateway.respond(stream, tools=tools)["status"] == "failed") if stream else gateway.refusal(502, tools=tools)
    engine.say(Say(call(kind, written[:9], ""), "length"))
    assert gateway.respond(stream, tools=tools)["output"] == []
    engine.say(call(kind, written))
    response = gateway.respond(stream, tools=tools)
    (item,) = response["output"]
    assert item == {
        "id": item["id"],
        "call_id": item["call_id"],
        "type": f"{kind}_call",
        "status": "completed",
        **fields,
    }
    gained = second_prompt(gateway, engine, response, {"type": f"{kind}_call_output", "output": result}, tools)
    assert f"<|message|>{written}<|call|>" in gained and f"<|message|>{shown}<|end|>" in gained


def offered(engine):
    return re.findall(r"^type (\S+) = ", engine.prompt(), re.MULTILINE)


def test_tool_search_loads_deferred_tools(gateway, engine, stream):
    goals = namespace("goals", function("create", defer_loading=True))
    engine.say(call("tool_search", '{"query":"aims"}'), call("goals.create", "{}"))
    response = gateway.respond(stream, tools=[SEARCH, goals])
    (item,) = response["output"]
    assert (item["type"], item["arguments"], item["execution"]) == ("tool_search_call", {"query": "aims"}, "client")
    assert offered(engine) == ["tool_search"]
    found = {"type": "tool_search_output", "call_id": item["call_id"], "tools": [goals]}
    response = gateway.respond(stream, input=[found], previous_response_id=response["id"], tools=[SEARCH, goals])
    assert offered(engine) == ["tool_search", "goals.create"] and response["output"][0]["namespace"] == "goals"


def test_without_a_search_that_the_client_runs_nothing_is_deferred(gateway, engine):
    hosted = [{"type": "tool_search"}, {"type": "shell", "environment": {"type": "container_auto"}}]
    gateway.respond(tools=[*hosted, function(defer_loading=True)])
    assert offered(engine) == ["get_weather"]


def test_tools_inside_the_input(gateway, engine):
    engine.say(raw_call("exec", "1 + 2"))
    added = {
        "type": "additional_tools",
        "role": "developer",
        "tools": [namespace("functions", {"type": "custom", "name": "exec"})],
    }
    assert texts(gateway.respond(input=[added, *HELLO]), "custom_tool_call") == ["1 + 2"]
