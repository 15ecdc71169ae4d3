"""Which of a conversation's items the model sees, in which order and under which header."""

from collections import deque
from collections.abc import Sequence
from typing import Literal, assert_never

from msgspec import Struct

from gateway.core.conversation import AssistantText, Call, Instruction, Item, Reasoning, Result, UserText
from gateway.core.errors import InvalidRequest


class HarmonyMessage(Struct, frozen=True):
    """One Harmony message. `name` is the speaker or, for a call and its result, the function."""

    kind: Literal["user", "summary", "analysis", "commentary", "final", "call", "result"]
    text: str
    name: str | None = None
    is_json: bool = True
    # The model goes on after a call by closing it with `<|end|>`, and stops with `<|call|>`.
    ends_turn: bool = False
    is_builtin: bool = False


def open_loop_start(items: Sequence[Item]) -> int:
    """The place after the last answer. The model was trained to see the reasoning from there on only."""
    return _after_last_answer(items, _preambles(items))


def _after_last_answer(items: Sequence[Item], preambles: set[int]) -> int:
    answers = (at for at, item in enumerate(items) if isinstance(item, AssistantText) and at not in preambles)
    return max(answers, default=-1) + 1


def arrange(items: Sequence[Item], keep_reasoning: bool) -> list[HarmonyMessage | Instruction]:
    preambles = _preambles(items)
    reasoning_start = 0 if keep_reasoning else _after_last_answer(items, preambles)
    entries: list[HarmonyMessage | Instruction] = []
    calls: dict[str, deque[tuple[int, Call]]] = {}
    results: list[tuple[int, HarmonyMessage]] = []
    for at, item in enumerate(items):
        following = items[at + 1] if at + 1 < len(items) else None
        if isinstance(item, Call):
            _note_call(calls, at, item)
            goes_on = isinstance(following, Call | Reasoning | AssistantText)
            entries.append(
                HarmonyMessage("call", item.arguments, item.name, item.is_json, not goes_on, item.is_builtin)
            )
        elif isinstance(item, Result):
            called_at, call = _take_call(calls, item)
            results.append((called_at, HarmonyMessage("result", item.text, call.name, is_builtin=call.is_builtin)))
            if not isinstance(following, Result):
                # Harmony has no call ids: order is all that tells two results of one function apart.
                entries.extend(entry for _, entry in sorted(results, key=lambda result: result[0]))
                results.clear()
        elif isinstance(item, UserText):
            entries.append(HarmonyMessage("summary" if item.is_summary else "user", item.text, item.name))
        elif isinstance(item, AssistantText):
            entries.append(HarmonyMessage("commentary" if at in preambles else "final", item.text, item.name))
        elif isinstance(item, Reasoning):
            if at >= reasoning_start:
                entries.append(HarmonyMessage("analysis", item.text))
        elif isinstance(item, Instruction):
            entries.append(item)
        else:
            assert_never(item)
    return entries


def _preambles(items: Sequence[Item]) -> set[int]:
    """The places of assistant texts that lead up to a call."""
    places = set()
    call_follows = False
    for at in reversed(range(len(items))):
        item = items[at]
        if not isinstance(item, Reasoning | AssistantText):
            call_follows = isinstance(item, Call)
        elif call_follows or (isinstance(item, AssistantText) and item.is_preamble):
            places.add(at)
    return places


def _note_call(calls: dict[str, deque[tuple[int, Call]]], at: int, call: Call) -> None:
    """Some clients reuse ids. A later turn's call replaces an earlier one; calls side by side are answered in order."""
    namesakes = calls.get(call.id)
    if namesakes and namesakes[-1][0] == at - 1:
        namesakes.append((at, call))
    else:
        calls[call.id] = deque([(at, call)])


def _take_call(calls: dict[str, deque[tuple[int, Call]]], result: Result) -> tuple[int, Call]:
    namesakes = calls.get(result.call_id)
    if not namesakes:
        raise InvalidRequest(
            f"A tool result answers the call {result.call_id[:100]!r}, but no earlier call has that id."
        )
    return namesakes.popleft() if len(namesakes) > 1 else namesakes[0]
