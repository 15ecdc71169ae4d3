import base64

import pytest

from harness.gateway import HELLO
from harness.harmony import answer, call, records
from tests.api.messages.client import CITY, THINKING, assistant, result, text, tool, use, user

IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0K"}}
FOUND = {"type": "tool_reference", "tool_name": "c"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.fixture
def prompt_for(client, engine):
    def prompt(**fields):
        client.message(max_tokens=1, **fields)
        return engine.prompt()

    return prompt


def system(*blocks, **more):
    return {"role": "system", "content": list(blocks), **more}


def change(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


@pytest.mark.parametrize("case", records("messages_requests.jsonl"), ids=lambda case: case["id"])
def test_real_clients_requests_reach_the_prompt_whole(client, engine, case):
    engine.say(call("get_weather", '{"city":"Oslo"}'))
    assert client.message(**case["body"])["stop_reason"] == "tool_use"
    for words in case["must_reach_prompt"]:
        assert words in engine.prompt()


def test_a_tool_loop_gives_the_prompt_that_chat_gives(gateway, engine, prompt_for):
    calls = [{"id": name, "function": {"name": "get_weather", "arguments": '{"city":"Oslo"}'}} for name in "ab"]
    gateway.chat(
        tools=[{"function": {"name": "get_weather", "parameters": CITY}}],
        messages=[
            {"role": "system", "content": "One.\n\nTwo."},
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "reasoning": "Old thought.", "content": "Hi."},
            {"role": "user", "content": "Weather?\nIn Oslo."},
            {"role": "assistant", "reasoning": "New thought.", "content": "Looking.", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "a", "content": "sleet"},
            {"role": "tool", "tool_call_id": "b", "content": "wind"},
            {"role": "user", "content": "Hurry."},
        ],
    )
    expected = engine.prompt()
    old, new = ({"type": "thinking", "thinking": f"{age} thought.", "signature": "foreign"} for age in ("Old", "New"))
    messages = [
        *HELLO,
        assistant(old, text("Hi.")),
        user(text("Weather?"), text("In Oslo.")),
        assistant(new, text("Looking."), use("a"), use("b")),
        user(result("b", [text("wind")]), text("Hurry."), result("a")),
    ]
    assert prompt_for(system=[text("One."), text("Two.")], tools=[tool()], messages=messages) == expected


def test_what_claude_code_adds_leaves_the_prompt_alone(prompt_for):
    cached = {"cache_control": {"type": "ephemeral"}}
    assert prompt_for(system="Be brief.", tools=[tool()]) == prompt_for(
        path="/v1/messages?beta=true",
        system=[text("x-anthropic-billing-header: cc_version=2.1.358.79a;"), text("Be brief.") | cached],
        messages=[user(text("Hello") | cached)],
        tools=[tool(**cached), tool("DeferredToolPlaceholder", defer_loading=True), SEARCH],
        metadata={"user_id": "{}"},
        thinking=THINKING | {"display": "omitted"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        a_field_of_tomorrow=1,
    )


def test_system_messages_keep_their_place_until_they_are_cleared(prompt_for):
    old, new = (system(text(f"{age} note"), clear_at="next_user_message") for age in ("Old", "New"))
    prompt = prompt_for(messages=[*HELLO, system(text("Kept")), old, assistant(text("Hi.")), *HELLO, new])
    assert "Old note" not in prompt
    assert prompt.index("Hello") < prompt.index("Kept") < prompt.rindex("Hello") < prompt.index("New note")


@pytest.mark.parametrize(
    ("fields", "effort"),
    [
        ({}, "medium"),
        ({"output_config": {"effort": "max"}}, "high"),
        ({"output_config": {"effort": "high"}, "messages": [system(output_config={"effort": "low"}), *HELLO]}, "low"),
        ({"output_config": {"effort": "high"}, "thinking": {"type": "disabled"}, "tools": [tool()]}, "low"),
    ],
)
def test_effort(prompt_for, fields, effort):
    assert f"Reasoning: {effort}" in prompt_for(**fields)


def test_disabled_thinking_opens_the_answer(prompt_for):
    assert prompt_for(thinking={"type": "disabled"}).endswith("<|channel|>final<|message|>")


def test_blocks_from_another_server_are_passed_over(prompt_for):
    foreign = [
        {"type": "thinking", "thinking": "", "signature": "Eq\u00e9"},
        {"type": "redacted_thinking", "data": "Eq"},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": {"error_code": "unavailable"}},
    ]
    plain, mixed = ([*HELLO, assistant(*blocks, use()), user(result())] for blocks in ([], foreign))
    assert prompt_for(messages=mixed) == prompt_for(messages=plain)


def test_text_after_a_call_does_not_end_the_tool_loop(prompt_for):
    thought = {"type": "thinking", "thinking": "Still needed.", "signature": ""}
    assert "Still needed." in prompt_for(messages=[*HELLO, assistant(thought, use(), text("Wait.")), user(result())])


@pytest.mark.parametrize("failure", [{"is_error": True}, {"status": "failed"}])
def test_a_failed_call_says_so(prompt_for, failure):
    prompt = prompt_for(messages=[*HELLO, assistant(use()), user(result(content="No such city", **failure))])
    assert "<|message|>[The call failed]\nNo such city<|end|>" in prompt


def document(kind, **source):
    return {"type": "document", "title": "Notes", "source": {"type": kind, **source}}


@pytest.mark.parametrize(
    ("block", "shown"),
    [
        (IMAGE, "[An attached image could not be read"),
        (document("text", data="Tides") | {"context": "From 1990"}, "[Attached document 'Notes']\nTides\nFrom 1990"),
        (document("content", content=[text("Tides"), IMAGE]), "Tides\n[An attached image"),
        (document("base64", data=base64.b64encode(b"%PDF-1.7").decode()), "file 'Notes' could not be read"),
        (document("url", url="https://example.com/a.pdf"), "file 'Notes' could not be read"),
        (
            {"type": "search_result", "source": "wiki", "title": "Tides", "content": [text("High")]},
            "wiki]\nTides\nHigh",
        ),
    ],
)
def test_attachments_in_messages_and_results(prompt_for, block, shown):
    assert prompt_for(messages=[user(block), assistant(use()), user(result(content=[block]))]).count(shown) == 2


@pytest.mark.parametrize(
    ("fields", "offered"),
    [
        ({}, "a"),
        ({"messages": [*HELLO, assistant(use()), user(result(content=[FOUND]))]}, "ac"),
        ({"messages": [*HELLO, assistant(use(name="b")), user(result())]}, "ab"),
        ({"messages": [*HELLO, system(change("addition", "b"), change("removal", "a"))]}, "b"),
        ({"messages": [*HELLO, system(change("removal", "a")), system(change("addition", "a"))]}, "a"),
        ({"tool_choice": {"type": "tool", "name": "c"}}, "ac"),
    ],
)
def test_deferred_tools_are_offered_once_loaded(prompt_for, fields, offered):
    prompt = prompt_for(tools=[tool("a"), tool("b", defer_loading=True), tool("c", defer_loading=True)], **fields)
    assert "".join(name for name in "abc" if f"type {name} =" in prompt) == offered


def test_tools_that_depend_on_a_server_tool(prompt_for):
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    from_code = tool("b", allowed_callers=["code_execution_20250825"])
    assert prompt_for(tools=[search, tool("a", defer_loading=True), from_code]) == prompt_for(tools=[tool("a")])


def test_tools_declared_by_type_and_examples_are_shown(prompt_for):
    typed = {"bash_20250124": "bash", "text_editor_20250728": "str_replace_based_edit_tool"}
    tools = [*({"type": kind, "name": name} for kind, name in typed.items()), tool(input_examples=[{"city": "Rome"}])]
    prompt = prompt_for(tools=tools)
    for words in ("type bash =", "restart?: boolean", "old_str?: string", '// Example: {"city":"Rome"}'):
        assert words in prompt


def test_tool_choice(client, engine):
    def names(**choice):
        reply = client.message(tools=[tool("f"), tool("g")], tool_choice=choice)
        return [block["name"] for block in reply["content"] if block["type"] == "tool_use"]

    engine.say(call("f", "{}", "<|end|><|start|>assistant") + call("g", "{}"))
    assert names(type="auto") == names(type="any") == ["f", "g"]
    assert names(type="auto", disable_parallel_tool_use=True) == names(type="tool", name="f") == ["f"]
    assert names(type="none") == []
    assert (
        "does not allow"
        in client.error(502, tools=[tool("f"), tool("g")], tool_choice={"type": "tool", "name": "g"}).message
    )
    engine.say(answer("No."))
    assert "called no tool" in client.error(502, tools=[tool()], tool_choice={"type": "any"}).message


def test_the_older_place_of_the_format(prompt_for):
    schema = {"type": "json_schema", "schema": CITY}
    assert prompt_for(output_format=schema) == prompt_for(output_config={"format": schema}) != prompt_for()


@pytest.mark.parametrize("query", ["", "?dialect=messages"])
def test_the_inspector_renders_the_prompt_that_is_sent(client, prompt_for, query):
    fields = {"system": "Be brief.", "tools": [tool()], "messages": [*HELLO, assistant(use()), user(result())]}
    shown = client.post(f"/v1/harmony/render{query}", **fields).json()
    assert (shown["dialect"], shown["text"]) == ("messages", prompt_for(**fields))
