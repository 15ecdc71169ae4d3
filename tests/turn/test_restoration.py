"""Reasoning comes back to the model, whatever the client keeps of it."""

import base64

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.gateway import HELLO, Gateway
from harness.harmony import THOUGHT, answer, call, ids_of_pieces, tool
from harness.responses import function
from harness.stores import as_other

OSLO = call("get_weather", '{"city":"Oslo"}')


def chat_history(gateway, **kept):
    made = gateway.post(tools=[tool()]).json()["choices"][0]["message"]["tool_calls"]
    return [
        *HELLO,
        {"role": "assistant", "tool_calls": made, **kept},
        {"role": "tool", "tool_call_id": made[0]["id"], "content": "x"},
    ]


def test_it_is_restored_across_replicas_and_dialects_but_not_keys(site, engine):
    engine.say(THOUGHT + OSLO, answer("So."))
    history = chat_history(site.first)
    site.second.chat(messages=history)
    assert f"<|start|>assistant{THOUGHT}<|channel|>commentary to=" in engine.prompt()
    call_id = history[2]["tool_call_id"]
    made = {"type": "function_call", "call_id": call_id, "name": "f", "arguments": ""}
    site.second.respond(input=[made, {"type": "function_call_output", "call_id": call_id, "output": "x"}])
    assert "Let me think." in engine.prompt()
    assert as_other(site.second, "POST", "/chat/completions", messages=history).status_code == 200
    assert "Let me think." not in engine.prompt(3)
    assert call_id not in site.first.log() + site.second.log()


def test_what_the_client_sends_wins(gateway, engine):
    engine.say(THOUGHT + OSLO, answer("So."))
    gateway.chat(messages=chat_history(gateway, reasoning="Edited."))
    assert "Edited." in engine.prompt() and "Let me think." not in engine.prompt()


def test_it_is_not_restored_once_the_loop_has_ended(gateway, engine):
    engine.say(THOUGHT + OSLO, answer("So."))
    gateway.chat(messages=[*chat_history(gateway), {"role": "assistant", "content": "So."}, *HELLO])
    assert "Let me think." not in engine.prompt()


def blob_reaches_the_prompt(gateway, engine, blob):
    gateway.respond(input=[*HELLO, {"type": "reasoning", "summary": [], "encrypted_content": blob}], store=False)
    return "Let me think." in engine.prompt()


def test_a_blob_opens_only_unchanged_and_for_its_owner(site, engine):
    blob = site.first.respond(store=False)["output"][0]["encrypted_content"]
    assert b"think" not in base64.urlsafe_b64decode(blob[4:])
    assert blob_reaches_the_prompt(site.second, engine, blob)
    for foreign in (blob[:20] + "AB"[blob[20] == "A"] + blob[21:], "gAAAAABforeign", "\U0001f99c", "hg1."):
        assert not blob_reaches_the_prompt(site.second, engine, foreign)
    as_other(
        site.second, "POST", "/responses", input=[*HELLO, {"type": "reasoning", "encrypted_content": blob}]
    ).raise_for_status()
    assert "Let me think." not in engine.prompt()


@pytest.mark.parametrize("keeps_old", [True, False])
def test_a_restart_with_a_new_secret(engine, tmp_path, keeps_old):
    flags = ("--backend", engine.url, "--store", tmp_path / "store")
    engine.say(answer("So."), THOUGHT + OSLO, answer("So."))
    with Gateway(*flags, "--secret", "a" * 32) as gateway:
        blob, history = gateway.respond()["output"][0]["encrypted_content"], chat_history(gateway)
    with Gateway(*flags, "--secret", "b" * 32, *(("--old-secret", "a" * 32) * keeps_old)) as gateway:
        assert blob_reaches_the_prompt(gateway, engine, blob) == keeps_old
        gateway.chat(messages=history)
        assert ("Let me think." in engine.prompt()) == keeps_old


TEXT = st.text(min_size=1, max_size=20).filter(str.strip)
CALLS = st.lists(
    st.tuples(st.sampled_from(["f", "g"]), st.sampled_from(["{}", '{ "a" : "\\u00e9\u00e9" }', "{broken"])),
    min_size=1,
    max_size=2,
)
TURNS = st.lists(st.tuples(st.lists(TEXT, max_size=2), st.lists(TEXT, max_size=1), CALLS), min_size=2, max_size=4)


def generated(thoughts, preambles, calls):
    messages = [("analysis", text) for text in thoughts] + [("commentary", text) for text in preambles]
    messages += [(f"commentary to=functions.{name} json", arguments) for name, arguments in calls]
    pieces = [
        piece
        for head, text in messages
        for piece in ("<|channel|>", head, "<|message|>", {"text": text}, "<|end|>", "<|start|>", "assistant")
    ]
    return ids_of_pieces([*pieces[:-3], "<|call|>"])


@settings(max_examples=40)
@given(TURNS, st.booleans(), st.sampled_from(["chat", "responses", "responses with reasoning"]))
def test_each_prompt_of_a_loop_starts_with_the_last_prompt_and_its_output(
    shared_gateway, shared_engine, turns, stream, client
):
    outputs = [generated(*turn) for turn in turns]
    shared_engine.say(*outputs)
    history = list(HELLO)
    for _ in turns:
        if client == "chat":
            message = shared_gateway.post(messages=history, tools=[tool("f"), tool("g")]).json()["choices"][0][
                "message"
            ]
            history += [{**message, "reasoning": None}]
            history += [{"role": "tool", "tool_call_id": made["id"], "content": "ok"} for made in message["tool_calls"]]
        else:
            output = shared_gateway.respond(stream, input=history, tools=[function("f"), function("g")], store=False)[
                "output"
            ]
            history += [item for item in output if item["type"] != "reasoning" or client != "responses"]
            history += [
                {"type": "function_call_output", "call_id": item["call_id"], "output": "ok"}
                for item in output
                if "call_id" in item
            ]
    prompts = [request["prompt"] for request in shared_engine.requests]
    for earlier, output, later in zip(prompts, outputs, prompts[1:], strict=False):
        assert later[: len(earlier) + len(output)] == earlier + output


def test_with_restoring_off_nothing_is_kept_or_put_back(engine, tmp_path):
    store = ("--backend", engine.url, "--store", tmp_path / "store")
    with Gateway(*store, "--no-restore-reasoning") as off, Gateway(*store) as on:
        for first, second, is_restored in ((off, on, False), (on, off, False), (on, on, True)):
            engine.say(THOUGHT + OSLO, answer("So."))
            second.chat(messages=chat_history(first))
            assert ("Let me think." in engine.prompt()) == is_restored
