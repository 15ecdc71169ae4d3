"""The prompt that is warmed is the start of the one that each dialect's client then sends."""

import pytest

from harness.gateway import Gateway, wait_for
from harness.harmony import NEXT, THOUGHT, answer, call
from tests.turn.conversations import FUNCTION, Chat, Messages, Responses
from tests.turn.warming.conftest import AS_IT_COMES

LONG = "word " * 300
ARGUMENTS = f'{{ "city": "{LONG}", "days": 1.50 }}'
PREAMBLE = f"<|channel|>commentary<|message|>Looking.{NEXT}"
CALL = call("get_weather", ARGUMENTS)
TURNS = {
    "call": THOUGHT + CALL,
    "long reasoning": f"<|channel|>analysis<|message|>{' '.join(map(str, range(150)))}{NEXT}"
    + call("get_weather", "{}"),
    "two preambles": THOUGHT + PREAMBLE + PREAMBLE + CALL,
    "parallel calls": THOUGHT + call("get_weather", '{"city":"Oslo"}', NEXT) + CALL,
    "answer": answer(LONG),
    "preamble and answer": THOUGHT + PREAMBLE + answer(LONG),
}
CLIENTS = {
    "chat": Chat,
    "chat, dropping reasoning": lambda gateway: Chat(gateway, keeps_reasoning=False),
    "chat, replayed": lambda gateway: Chat(gateway, return_token_ids=True),
    "responses": Responses,
    "responses, stored": lambda gateway: Responses(gateway, is_stored=True),
    "responses, all reasoning": lambda gateway: Responses(gateway, reasoning={"context": "all_turns"}),
    "messages": Messages,
    "messages, thinking": lambda gateway: Messages(gateway, thinking={"type": "adaptive"}),
}


def warmed_and_next(gateway, engine, client, output):
    """Runs a turn that says `output`, waits for its warming, and runs the next."""
    warmed_before, used_before = (gateway.metric("warming_tokens_total", kind=kind) for kind in ("warmed", "used"))
    engine.say(output, call("get_weather", "{}"))
    client.turn()
    tokens = wait_for(lambda: gateway.metric("warming_tokens_total", kind="warmed") - warmed_before)
    client.turn()
    assert gateway.metric("warming_tokens_total", kind="used") - used_before == tokens
    assert [request["max_tokens"] == 1 for request in engine.requests] == [False, True, False]
    assert engine.prompt(2).startswith(engine.prompt(1))
    return engine.prompt(1), engine.prompt(2).removeprefix(engine.prompt(1))


@pytest.mark.parametrize("turn", TURNS)
@pytest.mark.parametrize("client", CLIENTS)
def test_only_the_new_message_is_left_to_read(warming_gateway, own_engine, client, turn):
    _, rest = warmed_and_next(warming_gateway, own_engine, CLIENTS[client](warming_gateway), TURNS[turn])
    assert rest.startswith("user<|message|>And now?" if "answer" in turn else "functions.get_weather to=assistant")
    assert rest.count("<|start|>assistant") == 1


@pytest.mark.parametrize("client", [name for name in CLIENTS if name != "responses, all reasoning"])
def test_a_short_answer_warms_its_whole_loop_without_the_reasoning(warming_gateway, own_engine, client):
    client = CLIENTS[client](warming_gateway)
    own_engine.say(THOUGHT + call("get_weather", '{"city":"Oslo"}'))
    for _ in range(12):
        client.turn()
    warmed, _ = warmed_and_next(warming_gateway, own_engine, client, answer("Sunny."))
    assert warmed.count("Oslo") == 12 and "Let me think" not in warmed and warmed.endswith("Sunny.<|end|><|start|>")


def test_a_shell_call_is_warmed_as_its_item_comes_back(warming_gateway, own_engine):
    client = Responses(warming_gateway, tools=[{"type": "shell"}, {"type": "function", **FUNCTION}])
    output = THOUGHT + call("shell", f'{{"timeout_ms": 5, "commands": ["{LONG}"]}}')
    warmed, _ = warmed_and_next(warming_gateway, own_engine, client, output)
    assert warmed.endswith('"timeout_ms":5}<|call|><|start|>')


def test_a_truncated_history_is_warmed_as_it_will_be_cut(own_engine):
    with Gateway("--backend", own_engine.url, "--context-length", 1200, environment=AS_IT_COMES) as gateway:
        client = Responses(gateway, truncation="auto")
        old = [{"role": "user", "content": "old " * 700}, {"role": "assistant", "content": "Yes."}]
        client.history = [*old, *client.history]
        warmed, _ = warmed_and_next(gateway, own_engine, client, answer(LONG))
    assert "old old" in own_engine.prompt(0) and "old old" not in warmed
