import itertools
import sys
import tracemalloc

import openai_harmony
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.events import Opened
from gateway.harmony.parser import Parser
from harness.harmony import MARKERS, NEXT, THOUGHT, call, ids, ids_of_pieces, library, records

TOOLS = ("f", "g")
WORDS = ["analysis", "final", "commentary", "assistant", "user", " to=functions.f", " to=g", " to=assistant", " json"]
PIECES = st.sampled_from([*MARKERS, *WORDS, "{", '"', "\\", " ", "Some words.", 4103, 99, 102, 187]) | st.sampled_from(
    ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"]
)
ANY_IDS = st.lists(PIECES | st.integers(-5, 210_000), max_size=40).map(ids_of_pieces)


def parse(frames, functions=TOOLS, cut=False, **options):
    """Each message as its kind, or the function that it calls, and its text."""
    parser = Parser(functions, **options)
    messages = []
    for event in [event for frame in frames for event in parser.feed(frame)] + parser.finish(cut=cut):
        if isinstance(event, Opened):
            messages.append([event.name or event.kind.value, ""])
        else:
            messages[-1][1] += event.text
    return [tuple(message) for message in messages], parser


@pytest.mark.parametrize("case", records("outputs.jsonl"), ids=lambda case: case["id"])
def test_cases_whole_and_token_by_token(case):
    tokens = ids_of_pieces(case["output"])
    for frames in ([tokens], [[token] for token in tokens]):
        messages, _ = parse(frames, case["tools"], cut=case["finish"] == "length")
        texts = {"reasoning": ["reasoning"], "content": ["preamble", "answer"]}
        for field, kinds in texts.items():
            assert "\n".join(text for kind, text in messages if kind in kinds) == case["expect"][field]
        calls = [message for message in messages if message[0] not in ("reasoning", "preamble", "answer")]
        assert calls == [(each["name"], each["arguments"]) for each in case["expect"]["calls"]]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("<|channel|>analysis<|message|>a<|channel|>final<|message|>b", [("reasoning", "a"), ("answer", "b")]),
        ("<|channel|>final<|message|>a<|channel|>analysis<|message|>b", [("answer", "a"), ("reasoning", "b")]),
        ("<|channel|>analysis<|message|>Use <|channel|>final next", [("reasoning", "Use "), ("reasoning", "next")]),
        ("<|channel|>analysis Thinking hard<|return|>", [("reasoning", "Thinking hard")]),
        ("<|channel|>analysis<|channel|><|message|>secret<|return|>", [("reasoning", "secret")]),
        ("<|start|>analysis<|message|>secret<|return|>", [("reasoning", "secret")]),
        ("They want it.<|channel|>final<|message|>b", [("reasoning", "They want it."), ("answer", "b")]),
        ("<|start|>assistent<|channel|>final<|message|>b", [("answer", "b")]),
        ("<|channel|>thoughts<|message|>b<|endoftext|>more", [("answer", "b")]),
        ("<|channel|>commentary json<|message|>{}<|call|>", [("reasoning", "{}")]),
        ("<|channel|>commentary <|constrain|>functions.f<|message|>{}<|call|>", [("reasoning", "{}")]),
        ('{"a":1}<|call|>', [("reasoning", '{"a":1}')]),
        (call("f", '{"a":"x<|end|>y"}', "<|return|>"), [("f", '{"a":"x'), ("reasoning", 'y"}')]),
        (
            "<|channel|>analysis<|message|>So <|start|> opens one<|return|>",
            [("reasoning", "So "), ("reasoning", "opens one")],
        ),
        (f"<|channel|>final<|message|> \n{NEXT}<|channel|>final<|message|>\n a", [("answer", "\n a")]),
        ("Yes<|return|>", [("answer", "Yes")]),
        ("code review is done<|return|>", [("answer", "code review is done")]),
        ("<|channel|>final Write <a to=b> there<|return|>", [("answer", "Write <a to=b> there")]),
        ('<|channel|>final <|constrain|>json{"a":1}<|return|>', [("answer", '{"a":1}')]),
        ("<|channel|>final<|message|>a<|message|>b<|constrain|>c", [("answer", "abc")]),
        (f"{THOUGHT}<|channel|>final<|return|>", [("reasoning", "Let me think.")]),
        ('<|channel|>commentary to=functions.f{"a":"to=g"}<|call|>', [("f", '{"a":"to=g"}')]),
        ('<|channel|>commentary to=g json{"a":1}<|call|>', [("g", '{"a":1}')]),
        ("<|channel|>commentary to=functions.f<|call|>", [("f", "{}")]),
        (f"<|channel|>commentary to=functions.f{NEXT}{call('g', '{}')}", [("g", "{}")]),
        (" to=assistant<|channel|>final to=functions.f<|message|>{}<|return|>", [("f", "{}")]),
        ("<|channel|>commentary to=functions.<|message|>{}<|call|>", [("reasoning", "{}")]),
        ("<|channel|>final to=browser.open<|message|>{}<|call|>", [("reasoning", "{}")]),
        (call("f", "{}", "<|end|>") + "<|start|>f to=assistant<|channel|>commentary<|message|>made up", [("f", "{}")]),
        ("<|channel|>final<|message|>a<|end|>developer<|message|>b", [("answer", "a")]),
        ("<|channel|>final<|message|>a<|end|><|start|>user<|return|>", [("answer", "a")]),
    ],
)
def test_other_ways_to_break_the_format(output, expected):
    assert parse([ids(output)])[0] == expected


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["Unlabelled thoughts"], [("reasoning", "Unlabelled thoughts")]),
        (["<|channel|>", "fin"], []),
        (["<|start|>", "assi"], []),
        (["<|channel|>", "commentary to"], []),
        (["<|channel|>", "commentary to=functions.f ", "<|constrain|>", "js"], []),
        (["<|channel|>", "final", "<|message|>", "Tea ", 4103], [("answer", "Tea ")]),
        (["<|channel|>", "commentary to=functions.f", "<|message|>"], [("f", "")]),
    ],
)
def test_the_length_limit(pieces, expected):
    assert parse([ids_of_pieces(pieces)], cut=True)[0] == expected


def test_a_call_without_declared_tools_is_reasoning():
    assert parse([ids(call("f", "{}"))], ())[0] == [("reasoning", "{}")]


@settings(max_examples=2000)
@given(ANY_IDS, st.sets(st.integers(0, 60)), st.booleans(), st.booleans())
def test_frames_never_change_the_result(tokens, cuts, cut, strictly):
    borders = [0, *sorted(cuts), 10**6]
    frames = [tokens[start:end] for start, end in itertools.pairwise(borders)]
    options = {"cut": cut, "one_call": strictly, "hide_preambles": strictly}
    (whole, first), (streamed, second) = parse([tokens], **options), parse(frames, **options)
    assert whole == streamed
    assert (first.reasoning_tokens, first.position) == (second.reasoning_tokens, second.position)


@given(
    st.lists(
        st.tuples(st.sampled_from(["analysis", "commentary", "final"]), st.text(min_size=1).filter(str.strip)),
        min_size=1,
    )
)
def test_well_formed_turns_parse_as_the_library_parses_them(messages):
    pieces = [
        piece for name, text in messages for piece in ("<|channel|>", name, "<|message|>", {"text": text}, *ids(NEXT))
    ]
    tokens = ids_of_pieces(pieces)[:-2]
    kinds = {"analysis": "reasoning", "commentary": "preamble", "final": "answer"}
    oracle = library().parse_messages_from_completion_tokens(tokens, openai_harmony.Role.ASSISTANT)
    assert parse([tokens])[0] == [(kinds[message.channel], message.content[0].text) for message in oracle]


def work(tokens):
    """Lines run and bytes allocated: unlike time, these don't depend on the machine."""
    lines = allocated = 0

    def count(*_):
        nonlocal lines, allocated
        lines += 1
        now, peak = tracemalloc.get_traced_memory()
        allocated += peak - now
        tracemalloc.reset_peak()
        return count

    parser = Parser(TOOLS)
    previous = sys.gettrace()
    tracemalloc.start()
    sys.settrace(count)
    try:
        for token in tokens:
            parser.feed([token])
        parser.finish()
    finally:
        sys.settrace(previous)
        tracemalloc.stop()
    return lines, allocated


@settings(max_examples=25)
@given(
    st.sampled_from(["", "<|channel|>final<|message|>", "<|message|>", call("f", '{"a":"', "")]),
    st.lists(PIECES, min_size=1, max_size=4),
)
def test_work_is_linear(opening, unit):
    small, large = (work(ids(opening) + ids_of_pieces(unit) * repeats) for repeats in (100, 800))
    assert large[0] <= 10 * small[0]
    assert large[1] <= 16 * small[1] + 10_000


@pytest.mark.parametrize(
    ("output", "repairs"),
    [
        (THOUGHT + "<|channel|>final<|message|>b\ufffd<|return|>", []),
        (THOUGHT + call("f", "{}"), []),
        (" to=functions.f<|channel|>commentary json<|message|>{}<|call|>", []),
        (f"{THOUGHT} to=functions.f<|channel|>commentary json<|message|>{{}}<|call|>", []),
        ("<|channel|>analysis<|message|>a<|end|><|channel|>final<|message|>b", ["garbled_role"]),
        (f"{THOUGHT[:-9]}user<|message|>", ["foreign_role"]),
        ("<|channel|>analysis<|message|>a<|start|>assistant<|channel|>final<|message|>b", ["unclosed_message"]),
        ("<|channel|>final Hello there<|return|>", ["missing_message_marker"]),
        ("They want it.<|channel|>final<|message|>b", ["text_in_header"]),
        ("<|channel|>thoughts<|message|>b", ["unknown_channel"]),
        ("<|channel|>final?<|message|>b", ["garbled_channel"]),
        ("<|channel|>commentary to=g<|message|>{}", ["garbled_recipient"]),
        ("<|channel|>analysis to=container.exec<|message|>{}", ["unknown_recipient"]),
        ("<|channel|>commentary json<|message|>{}", ["lost_recipient"]),
        (call("f", ""), ["empty_arguments"]),
        ("<|channel|>final<|message|>a<|reserved_200013|>b", ["stray_token"]),
    ],
)
def test_each_repair_is_named(output, repairs):
    assert [repair for _, repair in parse([ids(output)])[1].repairs] == repairs
