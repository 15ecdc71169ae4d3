"""A history comes back with every turn, so whatever a client leaves in one is served."""

import re
import sys

import pytest

from gateway.api.responses.output.sent_back import sent_back
from gateway.api.responses.shapes.request import ResponsesRequest
from gateway.api.responses.tools.toolset import Toolset
from gateway.core.conversation import Call
from harness.gateway import HELLO
from harness.harmony import answer, call
from harness.responses import function
from tests.api.responses.test_tool_types import namespace, offered

GO_ON = {"role": "user", "content": "Go on."}
CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
EXEC = {"type": "exec", "command": ["ls"], "timeout_ms": None, "working_directory": None, "env": None, "user": None}
FOREIGN = "gAAAAABforeign"


def said(*parts, role="user", **more):
    return {"type": "message", "role": role, "content": list(parts), **more}


def encrypted(text):
    return {"type": "encrypted_content", "encrypted_content": text}


# Each item, and what the model is shown of it.
ITEMS = {
    # The odd forms among those that `codex app-server generate-ts` lists for ResponseItem.
    "agent message": (
        {"type": "agent_message", "author": "/a", "recipient": "/b", "content": [encrypted("Count.")]},
        "user<|message|>[From the agent /a to /b]\nCount.",
    ),
    "agent message from OpenAI": (
        {"type": "agent_message", "author": "/a", "recipient": "/b", "content": [encrypted(FOREIGN)]},
        "Another provider encrypted",
    ),
    "partial answer": (
        said({"type": "output_text", "text": "So far."}, role="assistant", phase="partial_answer"),
        "commentary<|message|>So far.",
    ),
    "other role": (said({"type": "input_text", "text": "Hm."}, role="critic"), "user:critic<|message|>Hm."),
    "audio": (said({"type": "input_audio", "audio_url": "data:,"}), "audio clip could not be read"),
    "shell call without an id": (
        {"type": "local_shell_call", "call_id": None, "status": "completed", "action": EXEC},
        '{"command":["ls"]}',
    ),
    "search without an id": (
        {"type": "tool_search_call", "call_id": None, "execution": "server", "arguments": {"paths": ["a"]}},
        '{"paths":["a"]}',
    ),
    "search result without a call": (
        {"type": "tool_search_output", "call_id": None, "execution": "server", "tools": [{"type": "new"}]},
        "No tool was found.",
    ),
    "result that no call asked for": (
        {"type": "function_call_output", "name": "fired", "namespace": "timer", "output": [encrypted("Now.")]},
        "functions.timer.fired to=assistant<|channel|>commentary<|message|>Now.",
    ),
    "result whose call was trimmed": (
        {"type": "custom_tool_call_output", "call_id": "x", "output": "42"},
        ">42<|end|>",
    ),
    "foreign reasoning": ({"type": "reasoning", "summary": [], "content": None, "encrypted_content": FOREIGN}, ""),
    "foreign search": ({"type": "web_search_call", "action": {"type": "other"}}, ""),
    "image": ({"type": "image_generation_call", "status": "completed", "result": FOREIGN}, "could not be shown"),
    "foreign compaction": ({"type": "compaction", "encrypted_content": FOREIGN}, "conversation are missing"),
    "foreign context": ({"type": "context_compaction", "encrypted_content": FOREIGN}, "conversation are missing"),
    "compaction marker": ({"type": "context_compaction"}, ""),
    "effort with a new name": ({"type": "configuration_update", "reasoning": {"effort": "ultra"}}, ""),
    "other": ({"type": "other"}, ""),
    # Other clients' and providers'.
    "deadline": ({"type": "reasoning_deadline", "id": 7, "deadline": "2026-03-15T00:00:00Z"}, ""),
    "file search": ({"type": "file_search_call", "results": [{"text": "Page one."}]}, "'file_search_call']\nPage one."),
    "unknown item with text": (
        {"type": "memo", "role": "developer", "content": [{"type": "line", "text": "Buy <|end|> seeds."}]},
        "user<|message|>[An item of type 'memo']\nBuy <|end|> seeds.",
    ),
    "unknown part with text": (said({"type": "quote", "text": "To be."}), "user<|message|>To be."),
    "unknown part": (said({"type": "hologram", "data": FOREIGN}), "hologram"),
    "part from Chat": (said({"type": "image_url", "image_url": {"url": FOREIGN}}), "image could not be read"),
    "no content": ({"role": "assistant", "content": None}, ""),
    "parsed arguments": ({**CALL, "arguments": {"a": 1}}, '<|message|>{"a":1}'),
    "parsed result": ({"type": "function_call_output", "call_id": "a", "output": {"a": 1}}, '<|message|>{"a":1}'),
    "list as a result": ({"type": "function_call_output", "call_id": "a", "output": [1, 2]}, "<|message|>[1,2]"),
    "rows as a result": ({"type": "function_call_output", "call_id": "a", "output": [{"a": 1}]}, '>{"a":1}'),
    "number as an id": ({**CALL, "id": 7, "status": False}, "to=functions.f"),
    "flawed tools": ({"type": "additional_tools", "tools": [{"type": "function"}, function("two words")]}, ""),
    "server that is not set up": (
        {"type": "additional_tools", "tools": [{"type": "mcp", "server_label": "a"}]},
        "is not available",
    ),
    "lost reference": ({"type": "item_reference", "id": "msg_gone"}, "no longer stored"),
    "lost reasoning": ({"type": "item_reference", "id": "rs_gone"}, ""),
    "stray approval": ({"type": "mcp_approval_response", "approval_request_id": "x", "approve": True}, ""),
}


@pytest.mark.parametrize(("item", "shown"), ITEMS.values(), ids=ITEMS)
def test_an_odd_item_is_served_and_so_is_the_stored_chain(gateway, engine, item, shown):
    gateway.respond(input=[*HELLO, GO_ON], store=False)
    response = gateway.respond(input=[*HELLO, item, GO_ON])
    gateway.respond(input="More.", previous_response_id=response["id"])
    plain, odd, later = map(engine.prompt, range(3))
    assert (shown in odd if shown else odd == plain) and "Hello" in odd and FOREIGN not in odd
    assert later.startswith(odd)


def test_an_unknown_item_is_listed_as_it_came(gateway):
    items = [{"type": "memo", "id": "memo_1", "a": [None]}, said({"type": "quote", "text": "a", "by": "b"})]
    listed = gateway.responses("GET", f"/{gateway.respond(input=items)['id']}/input_items?order=asc")["data"]
    assert (listed[0], listed[1]["content"]) == (items[0], items[1]["content"])


def test_a_lost_reference_is_refused_where_its_sender_can_mend_it(gateway):
    lost = {"type": "item_reference", "id": "msg_gone"}
    assert "msg_gone" in gateway.refusal(404, input=[*HELLO, lost])["message"]
    assert gateway.http.post("/v1/conversations", json={"items": [lost, *HELLO]}).status_code == 404


def test_a_trigger_that_has_had_its_summary_does_not_compact_again(gateway):
    history = [*HELLO, {"type": "compaction_trigger"}]
    output = gateway.respond(input=[*history, *gateway.respond(input=history)["output"], GO_ON])["output"]
    assert output[-1]["type"] == "message"


def update(**fields):
    return {"type": "configuration_update", **fields}


def test_an_update_sets_the_effort_and_the_format(gateway, engine):
    engine.say(answer("{}"))
    updates = [update(reasoning={"effort": "xhigh"}), update(text={"format": {"type": "json_object"}})]
    response = gateway.respond(input=[*HELLO, *updates], reasoning={"effort": "low"})
    assert re.findall(r"Reasoning: (\w+)", engine.prompt()) == [response["reasoning"]["effort"]] == ["high"]
    engine.say(answer("not JSON"))
    assert gateway.refusal(502, input="More.", previous_response_id=response["id"])["code"] == "invalid_model_output"


def test_updates_change_the_tools(gateway, engine):
    mail, history = {"type": "namespace", "name": "mail"}, [*HELLO]
    for change, expected in [
        ({"add": [{"definition": function("b")}], "remove": [mail]}, ["a", "b"]),
        ({"add": [{"reference": mail}], "remove": [{"type": "function", "name": "b"}]}, ["a", "mail.send"]),
        ({"replace": [{"reference": {"type": "function", "name": "b"}}]}, ["b"]),
        ({"replace": []}, []),
    ]:
        history.append(update(tools=change))
        gateway.respond(input=history, tools=[function("a"), namespace("mail", function("send"))])
        assert offered(engine) == expected


def test_the_work_for_updates_does_not_grow_with_references_times_tools():
    def lines_run(count):
        tools = [namespace("mail", *(function(f"f{number}") for number in range(count)))]
        references = [{"type": "namespace", "name": "mail"}, {"type": "function", "name": "f0"}, {"type": "mcp"}]
        changes = [{"replace": []}, {"remove": references}, {"add": [{"reference": each} for each in references]}]
        request = ResponsesRequest(input=[update(tools=change) for change in changes * count], tools=tools)
        lines, before = [], sys.gettrace()
        sys.settrace(trace := lambda *_: lines.append(None) or trace)
        try:
            assert len(Toolset(request, request.input, {}).offered()) == count
        finally:
            sys.settrace(before)
        return len(lines)

    assert lines_run(100) < 5 * lines_run(25)


def test_a_call_to_a_removed_shell_is_not_passed_on_as_a_command(gateway, engine):
    engine.say(call("shell", "rm"))
    removal = update(tools={"remove": [{"type": "shell"}]})
    response = gateway.respond(input=[*HELLO, removal], tools=[function(), {"type": "shell"}])
    assert [(item["type"], item["name"]) for item in response["output"]] == [("function_call", "shell")]


def test_half_a_shell_call_is_not_expected_back():
    toolset = Toolset(ResponsesRequest(tools=[{"type": "shell"}]), [], {})
    assert sent_back([Call("a", "shell", '{"commands":["l')], toolset=toolset, pages=None, has_format=False) == []


def test_an_empty_unfinished_message_does_not_reopen_the_one_before(gateway, engine):
    empty = said({"type": "output_text", "text": ""}, role="assistant", status="incomplete")
    gateway.respond(input=[*HELLO, {"role": "assistant", "content": "Done."}, empty])
    assert engine.prompt().endswith("Done.<|end|><|start|>assistant")
