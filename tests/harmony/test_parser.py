import itertools
import json
import re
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
WORDS += ["functions/f", "thinking", " to=final"]
PIECES = st.sampled_from([*MARKERS, *WORDS, "{", '"', "\\", " ", "Some words.", 4103, 99, 102, 187]) | st.sampled_from(
    ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"]
)
ANY_IDS = st.lists(PIECES | st.integers(-5, 210_000), max_size=40).map(ids_of_pieces)


def parse(frames, functions=TOOLS, cut=False, constrained=False, **options):
    """Each message as its kind, or the function that it calls, and its text."""
    parser = Parser(functions, **options)
    parser.is_constrained = constrained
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
        ("<|channel|>reply<|message|>b<|endoftext|>more", [("answer", "b")]),
        ("<|channel|>thinking Let me see<|return|>", [("reasoning", "Let me see")]),
        ("<|channel|>final Analysis shows it<|return|>", [("answer", "Analysis shows it")]),
        ("Thinking caps on!<|return|>", [("answer", "Thinking caps on!")]),
        ("<|channel|>analysis to=final<|message|>secret<|return|>", [("reasoning", "secret")]),
        ("<|channel|>final to=user<|message|>b", [("answer", "b")]),
        ("<|channel|>commentary to=user<|message|>b", [("preamble", "b")]),
        ("<|channel|>commentary to=final<|message|>b", [("answer", "b")]),
        ("<|channel|>commentary <|constrain|>JSON<|message|>[1]<|call|>", [("reasoning", "[1]")]),
        ("<|channel|>commentary<|message|>\n {}<|call|>", [("reasoning", "\n {}")]),
        ("<|channel|>final <|constrain|>functions.h<|message|>{}<|return|>", [("reasoning", "{}")]),
        ('<|channel|>functions.f{"a":1}<|call|>', [("f", '{"a":1}')]),
        (
            "Use functions.f later<|channel|>final<|message|>b",
            [("reasoning", "Use functions.f later"), ("answer", "b")],
        ),
        ("<|channel|>final Write functions.f{} there<|return|>", [("answer", "Write functions.f{} there")]),
        ("<|start|>functions.f<|channel|>commentary to=assistant<|message|>made up", []),
        (call("f", "{}", "<|end|>") + "<|start|>functions.f<|channel|>commentary<|message|>{}", [("f", "{}")]),
        ("<|channel|>analysis, final; commentary... to=assistant json!<|return|>", []),
        ("assistant: final? final?<|channel|>final<|message|>b", [("answer", "b")]),
        ("<|channel|>commentary json<|message|>{}<|call|>", [("reasoning", "{}")]),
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


@pytest.mark.parametrize("name", ["thinking", "Thoughts", "reasoning", "ANALYSIS", "commentary:analysis"])
def test_a_channel_that_names_thought_is_never_the_answer(name):
    assert parse([ids(f"<|channel|>{name}<|message|>secret<|return|>")], ())[0] == [("reasoning", "secret")]


@pytest.mark.parametrize("name", ["f", "_g", "pantry.read-list"])
@pytest.mark.parametrize("punctuation", [".", "/", "::", "_", "..", "=", "-"])
def test_a_declared_function_in_any_slot_is_a_call(name, punctuation):
    for header in (
        "<|channel|>{}",
        "<|channel|>commentary {} json",
        "<|channel|>commentary{}",
        "<|channel|>commentary to={} <|constrain|>json",
        "<|channel|>final <|constrain|>{}",
        " {}<|channel|>commentary",
        "<|start|>{}<|channel|>commentary",
    ):
        output = header.format(f"functions{punctuation}{name}") + "<|message|>{}<|call|>"
        assert parse([ids(output)], [name])[0] == [(name, "{}")], output
        assert parse([ids(output)], ())[0] in ([], [("reasoning", "{}")]), output


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("<|channel|>commentary json<|message|>{}<|return|>", [("answer", "{}")]),
        ("<|channel|>commentary to=final<|message|>{}<|return|>", [("answer", "{}")]),
        ("<|channel|>commentary<|message|> {}<|return|>", [("answer", " {}")]),
        ("<|channel|>commentary json{}<|return|>", [("answer", "{}")]),
        ("<|channel|>commentary<|message|>One moment<|return|>", [("reasoning", "One moment")]),
        (
            f"<|channel|>commentary<|message|>[1]{NEXT}<|channel|>final<|message|>[2]",
            [("reasoning", "[1]"), ("answer", "[2]")],
        ),
    ],
)
def test_json_on_commentary_is_the_answer_to_a_json_format(output, expected):
    assert parse([ids(output)], (), hide_preambles=True, json_answer=True)[0] == expected


IN_A_STRING = [marker for marker in MARKERS if marker not in ("<|return|>", "<|call|>", "<|endoftext|>")]
STRINGS = st.lists(st.sampled_from([*IN_A_STRING, NEXT, call("g", "{}", ""), '"', "\\", "\n", "\U0001f426"]))


@given(st.dictionaries(STRINGS.map("".join), STRINGS.map("".join), max_size=3))
def test_under_a_grammar_a_marker_in_a_json_string_is_text(value):
    text = json.dumps(value, ensure_ascii=False)
    tokens = ids(f"{call('f', text, NEXT)}<|channel|>final<|message|>{text}<|return|>")
    for frames in ([tokens], [[token] for token in tokens]):
        messages, parser = parse(frames, constrained=True, json_answer=True)
        assert messages == [("f", text), ("answer", text)]
        assert parser.position == len(tokens)


ESCAPES = st.lists(st.sampled_from([r"\ud83c", r"\uDF45", r"\u00e9", r"\ud55c", r"\\", r"\"", "ud83c", "a"]))


@settings(max_examples=300)
@given(ESCAPES.map("".join), st.integers(1, 7))
def test_half_a_surrogate_pair_in_json_becomes_a_replacement_character(string, size):
    text = f'"{string}"'
    body = ids_of_pieces([{"text": text[at : at + size]} for at in range(0, len(text), size)])
    tokens = [*ids(call("f", "", "")), *body, *ids(f"{NEXT}<|channel|>final<|message|>"), *body]
    (_, arguments), (_, answer) = parse([[token] for token in tokens], constrained=True, json_answer=True)[0]
    assert arguments == answer
    assert len(answer) == len(text)
    assert json.loads(answer) == re.sub("[\ud800-\udfff]", "\ufffd", json.loads(text))


@pytest.mark.parametrize(("written", "shown"), [('"a\\', '"a\\'), (r'"a\ud83c\u', r'"a\ufffd\u')])
def test_an_escape_at_the_length_limit_is_not_lost(written, shown):
    assert parse([ids(call("f", written, ""))], cut=True)[0] == [("f", shown)]


def test_a_quote_in_text_that_is_not_json_hides_no_marker():
    output = call("f", 'say "a', NEXT) + f'<|channel|>final<|message|>5" long{NEXT}' + call("g", "{}")
    messages, _ = parse([ids(output)], constrained=True, raw_functions=["f"])
    assert messages == [("f", 'say "a'), ("answer", '5" long'), ("g", "{}")]


@settings(max_examples=1000)
@given(ANY_IDS, st.sets(st.integers(0, 60)), st.booleans(), st.booleans(), st.sampled_from([TOOLS, ()]))
def test_frames_never_change_the_result(tokens, cuts, cut, strictly, functions):
    borders = [0, *sorted(cuts), 10**6]
    frames = [tokens[start:end] for start, end in itertools.pairwise(borders)]
    options = {"cut": cut, "functions": functions}
    options |= dict.fromkeys(["one_call", "hide_preambles", "json_answer", "constrained"], strictly)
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
    assert parse([tokens], ())[0] == [(kinds[message.channel], message.content[0].text) for message in oracle]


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
    parser.is_constrained = True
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


@settings(max_examples=15)
@given(
    st.sampled_from(["", "<|channel|>final<|message|>", "<|message|>", call("f", '{"a":"', "")]),
    st.lists(PIECES, min_size=1, max_size=4),
)
def test_work_is_linear(opening, unit):
    small, large = (work(ids(opening) + ids_of_pieces(unit) * repeats) for repeats in (50, 400))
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
        ("<|channel|>reply<|message|>b", ["unknown_channel"]),
        ("<|channel|>thinking<|message|>b", ["garbled_channel"]),
        ("<|channel|>commentary to=final<|message|>b", ["answer_on_commentary"]),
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
