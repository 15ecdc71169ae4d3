"""Whole turns under structural tags, on xgrammar's own matcher and the real vocabulary."""

import msgspec
import pytest

from gateway.core.conversation import JsonFormat, RawInput, Tool
from gateway.harmony import markers, tokenizer
from gateway.harmony.grammar import structural_tag
from gateway.harmony.grammar.turn import EntryPoint, TurnShape, describe
from harness.harmony import NEXT, THOUGHT, answer, call, ids, tool
from harness.schemas import PATCH_GRAMMAR
from harness.xgrammar_matcher import admits_ids

CITY = msgspec.json.encode(tool()["function"]["parameters"])
TOOLS = (Tool("loose"), Tool("tight", parameters=CITY, strict=True))
AUTO, OSLO = TurnShape(TOOLS), '{"city":"Oslo"}'
RESUMED = TurnShape(TOOLS, may_reason=False, entry=EntryPoint.CHANNEL)
IN_REASONING = TurnShape(TOOLS, entry=EntryPoint.REASONING)
BUILT_IN = TurnShape((*TOOLS, Tool("python", raw=RawInput(), is_builtin=True), Tool("browser.open", is_builtin=True)))
PATCHING = TurnShape((Tool("patch", raw=RawInput("lark", PATCH_GRAMMAR)),))
CASES = [
    (AUTO, answer("Any <text> | at all \U0001f99c"), True),
    (AUTO, f"{THOUGHT}{THOUGHT}<|channel|>commentary<|message|>Wait.{NEXT}" + call("tight", OSLO), True),
    (AUTO, call("loose", '{\n  "any": [1, {"key": null}]\n}', NEXT) + call("tight", OSLO), True),
    (AUTO, " to=functions.loose<|channel|>commentary json<|message|>{}<|call|>", True),
    (AUTO, "<|channel|>analysis to=functions.loose code<|message|>{}<|call|>", True),
    (AUTO, "<|channel|>commentary to=functions.loose<|constrain|>json<|message|>{}<|return|>", True),
    (AUTO, "<|channel|>commentary to=functions.loose<|message|>{}<|call|>", True),
    (AUTO, call("tight", OSLO + "\n"), True),
    (AUTO, call("loose", "{} \r\n", NEXT) + call("loose", "{}\n\n"), True),
    (AUTO, f"<|channel|>commentary<|message|>Wait.{NEXT}{THOUGHT}" + call("tight", OSLO), True),
    (AUTO, f"<|channel|>commentary:analysis<|message|>Hm.{NEXT}" + call("tight", OSLO), True),
    (AUTO, "<|channel|>final <|constrain|>JSON<|message|>{}<|return|>", True),
    (AUTO, call("loose", "{}" + " " * 20), False),
    (AUTO, call("unknown", "{}"), False),
    (AUTO, call("loose", "[]"), False),
    (AUTO, call("tight", '{"city":5}'), False),
    (AUTO, call("tight", "{}"), False),
    (AUTO, "<|channel|>analysis<|message|>Only thinking.<|return|>", False),
    (TurnShape(TOOLS, parallel=False), call("loose", "{}", NEXT) + call("loose", "{}"), False),
    (TurnShape(TOOLS, may_answer=False), answer("No."), False),
    (TurnShape(), call("loose", "{}"), False),
    (TurnShape(TOOLS, format=JsonFormat(CITY)), f"<|channel|>final <|constrain|>json<|message|>{OSLO}<|return|>", True),
    (TurnShape(TOOLS, format=JsonFormat(CITY)), answer("Oslo"), False),
    (RESUMED, "final<|message|>Done.<|return|>", True),
    (RESUMED, "commentary to=functions.loose json<|message|>{}<|call|>", True),
    (RESUMED, f"analysis<|message|>More.{NEXT}<|channel|>final<|message|>Done.<|return|>", False),
    (IN_REASONING, f" me think.{NEXT}" + call("tight", OSLO), True),
    (IN_REASONING, f"{NEXT}<|channel|>final<|message|>Done.<|return|>", True),
    (IN_REASONING, f" me think.{NEXT}" + call("tight", "{}"), False),
    (TurnShape(TOOLS, entry=EntryPoint.PREAMBLE), f" moment.{NEXT}" + call("loose", "{}"), True),
    (TurnShape(TOOLS, entry=EntryPoint.PREAMBLE), f" moment.{NEXT}" + answer("Done."), True),
    (PATCHING, call("patch", "*** Begin Patch\n*** Add File: a\n+caf\u00e9\r\n*** End Patch"), True),
    (PATCHING, call("patch", "*** Begin Patch\n*** End Patch"), False),
    (BUILT_IN, "<|channel|>analysis to=python code<|message|>print(1)<|call|>", True),
    (BUILT_IN, "<|channel|>analysis to=browser.open <|constrain|>json<|message|>{}<|call|>", True),
    (BUILT_IN, "<|channel|>analysis to=browser.find json<|message|>{}<|call|>", False),
]


def verdicts(cases, by_id):
    return [admits_ids(structural_tag.emit(describe(shape), markers_by_id=by_id), tokens) for shape, tokens in cases]


@pytest.mark.parametrize("by_id", [True, False])
def test_good_turns_pass_and_bad_ones_do_not(by_id):
    found = verdicts([(shape, ids(text)) for shape, text, _ in CASES], by_id)
    assert [text for (_, text, expected), verdict in zip(CASES, found, strict=True) if verdict != expected] == []


def test_by_id_a_spelled_marker_is_only_text():
    final, spelled = ids("<|channel|>final<|message|>"), tokenizer.encode
    in_header = [*spelled("<|channel|>"), *final[1:], markers.RETURN]
    as_closer = [
        *ids("<|channel|>analysis<|message|>"),
        *spelled("<|end|>"),
        *ids("<|start|>assistant"),
        *final,
        markers.RETURN,
    ]
    assert verdicts([(AUTO, in_header), (AUTO, as_closer)], True) == [False, False]


@pytest.mark.parametrize("by_id", [True, False])
def test_an_answer_or_a_string_may_spell_a_marker(by_id):
    spelled = tokenizer.encode('{"city":"<|end|><|start|>"}')
    starts = [ids("<|channel|>final<|message|>"), ids(call("loose", "", "")), ids(call("tight", "", ""))]
    assert all(verdicts([(AUTO, [*start, *spelled, markers.CALL]) for start in starts], by_id))
