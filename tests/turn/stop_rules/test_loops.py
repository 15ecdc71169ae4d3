import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.conversation import Tool
from gateway.core.events import Repair
from gateway.core.options import TurnOptions
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Batch
from gateway.harmony.grammar.turn import TurnShape
from gateway.turn.plan import Plan
from gateway.turn.state import RunTool, TurnState
from harness.engine import Say
from harness.gateway import Gateway, wait_for
from harness.harmony import NEXT, call, ids, tool
from harness.responses import texts
from tests.api.messages.client import Client, joined

THINK = "<|channel|>analysis<|message|>"
FINAL = "<|channel|>final<|message|>"
DOUBT = "Wait, let me check that again. "
LOOPS_THEN_ANSWERS = Say(f"{THINK}{DOUBT * 600}{NEXT}{FINAL}At last.<|return|>", per_frame=100)


def new_turn(**hosted):
    options = TurnOptions(stop_reasoning_loops=True, max_tool_calls=100)
    return TurnState(Plan(PackedIds.of([1]), 131_072, options, TurnShape(), False, frozenset("f"), hosted, None))


def cut_at(tokens, batch=10**6):
    """The number of tokens after which the reasoning is ended, or None."""
    state = new_turn()
    for start in range(0, len(tokens), batch):
        if state.wants_tokens:
            state.feed(Batch(piece := tokens[start : start + batch], len(piece)))
    return next((at for at, repair in state.repairs if repair is Repair.REASONING_LOOP), None)


@settings(max_examples=20)
@given(st.integers(0, 4000), st.integers(1, 750) | st.sampled_from([1, 2, 500, 512, 750]), st.integers(2, 300))
def test_a_loop_ends_at_one_place_within_4000_tokens(start, period, batch):
    words = random.Random(period).choices(range(300, 199_000), k=start + period)
    lead_in = ids(THINK) + words[:start]
    tokens = lead_in + list(itertools.islice(itertools.cycle(words[start:]), 5000))
    assert cut_at(tokens) == cut_at(tokens, batch) == cut_at(tokens, 1)
    assert 3000 < cut_at(tokens) - len(lead_in) < 4000


@pytest.mark.parametrize("words", range(1, 4))
def test_a_loop_over_many_messages_ends(words):
    tokens = ids(f"{THINK}{' again' * words}{NEXT}") * 800
    assert cut_at(tokens) == cut_at(tokens, 1) < 4000


@pytest.mark.parametrize(
    "output",
    [
        pytest.param(FINAL + DOUBT * 1000, id="answer"),
        pytest.param(f"{FINAL}{DOUBT * 1000}{NEXT}{THINK}" + str([*range(500)]), id="answer, then reasoning"),
        pytest.param(call("f", '{"a":[' + "0," * 4000, ""), id="arguments"),
        pytest.param(THINK + "".join(f"| {row} |{' 0 |' * 150}\n" for row in range(20)), id="numbered rows"),
        pytest.param(THINK + "".join(f"{' 0' * at} 1{' 0' * (79 - at)}\n" for at in range(80)), id="identity matrix"),
        pytest.param(THINK + f"{' 0' * 30}\n" * 30 + str([*range(1000)]), id="empty grid"),
    ],
)
def test_what_is_no_loop(output):
    assert len(tokens := ids(output)) > 4000
    assert cut_at(tokens) is None


def test_polling_a_hosted_tool_is_no_loop():
    state, poll = new_turn(f=Tool("f")), ids(f"{THINK}{DOUBT * 20}{NEXT}{call('f', '{}')}")
    for _ in range(40):
        state.feed(Batch(poll, len(poll)))
        state.end_generation()
        assert isinstance(state.next_step(), RunTool)
        state.add_result(ids("<|start|>functions.f to=assistant<|channel|>commentary<|message|>Not yet."))
    assert not state.repairs


def chat(gateway, stream, **fields):
    return gateway.chat(stream, **fields)["content"]


def responses(gateway, stream, **fields):
    return "".join(texts(gateway.respond(stream, store=False, **fields)))


def messages(gateway, stream, **fields):
    client = Client(gateway)
    with client.sdk:
        return joined(client.message(stream, max_tokens=20_000, **fields), "text")


@pytest.mark.parametrize("ask", [chat, responses, messages])
def test_the_model_answers_after_a_loop_unless_the_request_says_no(gateway, engine, ask, stream):
    engine.say(LOOPS_THEN_ANSWERS, "Done.<|return|>", LOOPS_THEN_ANSWERS)
    assert ask(gateway, stream) == "Done."
    assert engine.requests[0]["stream"]
    assert engine.prompt().endswith(NEXT + FINAL)
    assert ask(gateway, stream, stop_reasoning_loops=False) == "At last."


def test_the_model_may_call_after_a_loop(gateway, engine):
    engine.say(LOOPS_THEN_ANSWERS, call("f", "{}").removeprefix("<|channel|>"))
    assert gateway.chat(tools=[tool("f")])["calls"] == [{"name": "f", "arguments": "{}"}]


def test_the_setting_is_a_default_and_cuts_are_counted(engine):
    with Gateway("--backend", engine.url, environment={"HARMONY_GATEWAY_STOP_REASONING_LOOPS": "false"}) as gateway:
        engine.say(LOOPS_THEN_ANSWERS, LOOPS_THEN_ANSWERS, "Done.<|return|>")
        assert chat(gateway, False) == "At last."
        assert chat(gateway, False, stop_reasoning_loops=True) == "Done."
        wait_for(lambda: gateway.metric("repairs_total", kind="reasoning_loop") == 1)
