"""The turn's state on its own: no engine, no server and no clock."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.conversation import Hosting, JsonFormat, Tool
from gateway.core.events import Finished, Kind, Repair
from gateway.core.options import Sampling, TurnOptions
from gateway.core.token_ids import PackedIds
from gateway.engines.base import Batch
from gateway.harmony import tokenizer
from gateway.harmony.grammar.turn import EntryPoint, TurnShape
from gateway.turn.plan import Plan
from gateway.turn.state import Generate, RunTool, TurnState
from harness.harmony import ids

PROMPT = [1, 2, 3]
THOUGHT = "<|channel|>analysis<|message|>Let me think about it."
NEXT = "<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
CALL = "<|channel|>commentary to=functions.f json<|message|>"
FUNCTION = Tool("f")


def new_state(*tools, format=None, context_length=1000, **options):
    plan = Plan(
        PackedIds.of(PROMPT),
        context_length,
        TurnOptions(**options),
        TurnShape(tools, format=format),
        uses_grammar=bool(tools or format),
        functions=frozenset(tool.name for tool in tools),
        hosted={tool.name: tool for tool in tools if tool.host},
    )
    return TurnState(plan)


def feed(state, text, size=1000):
    """Like an engine that breaks off, unless the text ends the generation."""
    assert state.next_step() == Generate()
    tokens = (ids(text) if isinstance(text, str) else text)[: state.request(whole_characters=False).max_tokens]
    for start in range(0, len(tokens), size):
        if not state.ends_before_engine:
            state.feed(Batch(piece := tokens[start : start + size], len(piece)))


def generate(state, text, size=1000):
    feed(state, text, size)
    state.end_generation()
    return state.next_step()


def suffix(state, whole_characters=False):
    prompt = state.request(whole_characters=whole_characters).prompt.unpacked()
    assert prompt[: len(PROMPT)] == PROMPT
    return tokenizer.decode(prompt[len(PROMPT) :])


def test_an_answer():
    output = f"{THOUGHT}{NEXT}{FINAL}Yes.<|return|>"
    finished = generate(state := new_state(), output + "Ignored")
    assert (finished.reason, finished.usage.completion, finished.usage.reasoning) == ("stop", len(ids(output)), 6)
    assert [(each.kind, each.text) for each in state.output.messages] == [
        (Kind.REASONING, "Let me think about it."),
        (Kind.ANSWER, "Yes."),
    ]


@pytest.mark.parametrize("limit", [{"max_tokens": 5}, {"context_length": len(PROMPT) + 5}])
def test_the_limit(limit):
    finished = generate(state := new_state(**limit), f"{FINAL}One two three four")
    assert (finished.reason, state.output.text(Kind.ANSWER)) == ("length", "One two")


@pytest.mark.parametrize(("tools", "opening"), [((), FINAL), ((FUNCTION,), "<|channel|>")])
def test_an_empty_turn_goes_on_once(tools, opening):
    state = new_state(*tools)
    assert generate(state, f"{THOUGHT}<|return|>") == Generate()
    assert suffix(state) == THOUGHT + NEXT + opening
    assert isinstance(generate(state, "<|return|>"), Finished)
    assert [repair for _, repair in state.repairs] == [Repair.EMPTY_TURN]


def test_the_log_keeps_what_a_continuation_supersedes():
    generate(state := new_state(), f"{THOUGHT}<|return|>")
    assert [(span.source, span.start, tokenizer.decode(span.superseded)) for span in state.log.spans] == [
        ("sampled", 0, ""),
        ("inserted", len(ids(THOUGHT)), "<|return|>"),
    ]
    assert tokenizer.decode(state.log.ids) == THOUGHT + NEXT + FINAL


@given(st.integers(1, 12))
def test_stop_rules_cut_at_the_same_place_however_the_ids_come(size):
    state = new_state(reasoning_budget=3, stop=("o th",))
    assert generate(state, THOUGHT, size) == Generate()
    assert suffix(state) == f"<|channel|>analysis<|message|>Let me think{NEXT}{FINAL}"
    finished = generate(state, "One two three four", size)
    assert (state.output.text(Kind.ANSWER), finished.stop_string, finished.usage.completion) == ("One tw", "o th", 9)


def test_a_model_that_will_not_stop_reasoning_is_made_to_answer_and_then_given_up():
    state = new_state(FUNCTION, reasoning_budget=1)
    generate(state, THOUGHT)
    assert suffix(state).endswith(f"{NEXT}<|channel|>")
    generate(state, "analysis<|message|>More")
    assert suffix(state).endswith(NEXT + FINAL)
    assert generate(state, NEXT + THOUGHT).reason == "length"


@pytest.mark.parametrize(
    ("sampled", "kept", "entry"),
    [
        (THOUGHT, THOUGHT, EntryPoint.REASONING),
        (f"{THOUGHT}{NEXT}<|channel|>comm", THOUGHT + NEXT, EntryPoint.ROLE),
        (f'{CALL}{{"a"', f'{CALL}{{"a"', None),
        (f"{FINAL}{{", f"{FINAL}{{", None),
    ],
)
def test_the_next_engine_gets_the_rest_of_the_grammar(sampled, kept, entry):
    feed(state := new_state(FUNCTION, format=JsonFormat()), sampled)
    state.interrupt()
    grammar = state.request(whole_characters=False).grammar
    assert (suffix(state), grammar and grammar.entry) == (kept, entry)


def test_half_a_character_is_taken_back_for_an_engine_that_needs_it():
    feed(state := new_state(), ids(f"{FINAL}Sun 🌤")[:-1])
    state.interrupt()
    assert (suffix(state), suffix(state, whole_characters=True)) == (f"{FINAL}Sun \ufffd", f"{FINAL}Sun ")
    generate(state, "🌤<|return|>")
    assert state.output.text(Kind.ANSWER) == "Sun 🌤"


def test_invalid_text_in_reasoning():
    feed(state := new_state(), THOUGHT)
    state.feed(Batch(ids("\ufffd"), 1, replaces_invalid_text=True))
    assert generate(state, f"{NEXT}{FINAL}Yes.<|return|>").reason == "stop"
    assert state.output.text(Kind.REASONING).endswith("it.\ufffd")
    assert [span.source for span in state.log.spans] == ["sampled", "inserted", "sampled"]


def test_a_hosted_call_is_followed_by_its_result_which_counts_as_input():
    state = new_state(Tool("f", host=Hosting("server", "f")), max_tool_calls=1)
    step = generate(state, f"{CALL}{{}}<|return|>")
    assert isinstance(step, RunTool) and (step.call.name, step.call.text) == ("f", "{}")
    result = "<|start|>functions.f to=assistant<|channel|>commentary<|message|>Done"
    state.add_result(ids(result))
    assert suffix(state) == f"{CALL}{{}}<|call|>{result}{NEXT}"
    assert state.request(whole_characters=False).grammar.tools == ()
    assert generate(state, f"{FINAL}Yes.<|return|>").usage.prompt == len(PROMPT) + len(ids(result + NEXT))


def stopping_at(text):
    (token,) = ids(text)
    return Sampling(stop_token_ids=(token,))


def test_a_stop_token_releases_what_was_held_for_a_stop_string():
    state = new_state(stop=(" twofold",), sampling=stopping_at(" three"))
    assert generate(state, f"{FINAL}One two three four").reason == "stop"
    assert state.output.text(Kind.ANSWER) == "One two"


@pytest.mark.parametrize("tool", [FUNCTION, Tool("f", host=Hosting("server", "f"))], ids=["client's", "hosted"])
@pytest.mark.parametrize(("stop", "written"), [("<|message|>", ""), (" two", '{"a":"One')])
def test_a_call_that_a_stop_token_cuts_is_not_complete(tool, stop, written):
    state = new_state(tool, sampling=stopping_at(stop), max_tool_calls=1)
    assert generate(state, f'{CALL}{{"a":"One two"}}<|call|>').reason == "length"
    assert [(each.name, each.text) for each in state.output.messages] == [("f", written)]


def test_a_stop_string_ends_nothing_before_min_tokens():
    state = new_state(stop=(" stop",), sampling=Sampling(min_tokens=6))
    finished = generate(state, f"{FINAL}One stop two three stop four")
    assert (state.output.text(Kind.ANSWER), finished.stop_string) == ("One stop two three", " stop")


def test_a_stop_string_is_found_just_after_half_a_character_was_taken_back():
    feed(state := new_state(stop=("!",)), ids(f"{FINAL}Sun\U00010348")[:-1])
    state.interrupt()
    state.request(whole_characters=True)
    assert generate(state, "! More<|return|>", size=1).stop_string == "!"
    assert state.output.text(Kind.ANSWER) == "Sun"
