"""A history is resent with every turn, so nothing that a client leaves in it may be refused."""

import json

import pytest

from harness.gateway import HELLO

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
USE = {"type": "tool_use", "id": "a", "name": "look", "input": {"at": "sky"}}
CALL = {"id": "a", "function": {"name": "look", "arguments": "{}"}}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def assistant(*parts, **fields):
    return {"role": "assistant", "content": list(parts), **fields}


def prompt_after(gateway, engine, path, *history):
    reply = gateway.http.post(path, content=json.dumps({"messages": [*history, *HELLO]}))
    assert reply.status_code == 200, reply.text
    return engine.prompt()


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
@pytest.mark.parametrize(
    ("history", "shown"),
    [
        ([user({"type": "smell", "text": "Roses"})], "<|message|>Roses<|end|>"),
        ([user({"type": "smell", "content": "Roses", "source": 5, "name": []})], "<|message|>Roses<|end|>"),
        ([user({"type": "smell"})], "part of the type 'smell' could not be read"),
        ([user({"type": "text", "text": 5}, {"type": "text", "text": None})], "<|message|>5<|end|>"),
        ([{"role": "user", "content": None}], "user<|message|><|end|>"),
        ([user({"type": "text", "text": "a\ud83c \udf24 \U0001f324 \\ud83c"})], "a\ufffd \ufffd \U0001f324 \\ud83c"),
        ([assistant(USE), user({"type": "tool_result", "tool_use_id": "a", "content": "Blue"})], "look to=assistant"),
        ([assistant(USE | {"input": '{"at": 1'})], '<|message|>{"at": 1<|call|>'),
        ([assistant(USE | {"name": None, "id": None})], "to=functions.unknown_tool"),
        ([user({"type": "tool_result", "content": "Blue"})], "commentary<|message|>Blue<|end|>"),
    ],
)
def test_what_both_dialects_may_hold(gateway, engine, path, history, shown):
    assert shown in prompt_after(gateway, engine, path, *history)


@pytest.mark.parametrize(
    ("history", "shown"),
    [
        ([assistant(tool_calls=[CALL]), {"role": "tool", "content": "Blue"}], "look to=assistant"),
        ([{"role": "tool", "name": "look", "content": {"sky": 1}}], '<|message|>{"sky":1}<|end|>'),
        ([{"role": "tool", "content": [{"sky": 1}, {"sea": 2}]}], '<|message|>{"sky":1}\n{"sea":2}<|end|>'),
        ([{"role": "tool", "content": [1, 2]}], "<|message|>[1,2]<|end|>"),
        ([{"role": "function", "content": "Blue"}], "<|message|>Blue<|end|>"),
        ([assistant("Hm", tool_calls=[{"id": "a", "type": "mcp"}])], "<|message|>Hm<|end|>"),
        ([assistant(tool_calls=[{"function": {"name": "look", "arguments": [1]}}])], "<|message|>[1]<|call|>"),
        (
            [assistant(tool_calls=[CALL], reasoning_details=[{"text": "Look "}, {"data": "x"}, {"text": "up."}])],
            "analysis<|message|>Look up.<|end|>",
        ),
    ],
)
def test_what_chat_may_hold(gateway, engine, history, shown):
    assert shown in prompt_after(gateway, engine, CHAT, *history)


def test_a_call_that_is_repeated_as_a_part_is_shown_once(gateway, engine):
    assert prompt_after(gateway, engine, CHAT, assistant(USE, tool_calls=[CALL])).count("to=functions.look") == 1


def test_what_messages_may_hold(gateway, engine):
    cited = {"type": "document", "source": {"type": "text", "data": "Tides"}, "citations": {"enabled": True}}
    foreign = assistant({"type": "server_tool_use", "id": "s"}, {"type": "compaction", "content": "So far, so good."})
    result = {"type": "tool_result", "tool_use_id": "a", "content": {"sky": 1}}
    prompt = prompt_after(gateway, engine, MESSAGES, user(cited), foreign, assistant(USE), user(result))
    assert all(text in prompt for text in ("Tides", "So far, so good.", '{"sky":1}')) and "server_tool" not in prompt


def test_a_flawed_change_of_tools_is_passed_over(gateway, engine):
    definitions = [{"name": "no schema"}, {"name": "sound", "input_schema": {"type": "object"}}]
    added = [{"type": "tool_addition", "tool": {"type": "tool_definition", "definition": each}} for each in definitions]
    assert "type sound" in prompt_after(gateway, engine, MESSAGES, {"role": "system", "content": added})
