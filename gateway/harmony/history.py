"""Decides which of a conversation's items the model sees, in which order and under which header."""

from collections import defaultdict, deque
from collections.abc import Generator, Sequence
from operator import itemgetter
from typing import Literal, assert_never

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.conversation import AssistantText, Call, Instruction, Item, Reasoning, Result, UserText
from gateway.core.token_ids import PackedIds

_UNKNOWN_TOOL = "unknown_tool"


class HarmonyMessage(Struct, frozen=True, gc=False):
    """This is one message of a prompt. `name` is the speaker or, for a call and its result, the function."""

    kind: Literal["developer", "user", "summary", "analysis", "commentary", "final", "call", "result"]
    text: str
    name: str | None = None
    is_json: bool = True
    # The model goes on after a call by closing it with `<|end|>`, and stops with `<|call|>`.
    ends_turn: bool = False
    is_builtin: bool = False
    sampled: PackedIds | None = None


def open_loop_start(items: Sequence[Item]) -> int:
    """Returns the place after the last answer. The model was trained to see the reasoning from there on only."""
    return max(_answers(items), default=-1) + 1


def _answers(items: Sequence[Item]) -> set[int]:
    """Finds the assistant texts that are no preambles. A preamble leads up to a call, or to an awaited result."""
    answers: set[int] = set()
    texts: list[int] = []
    awaited = 0
    for at, item in enumerate(items):
        if type(item) is AssistantText:
            if not item.is_preamble:
                texts.append(at)
        elif type(item) is Call:
            awaited += 1
            texts.clear()
        elif awaited and type(item) is Result:
            awaited -= 1
            texts.clear()
        elif texts and type(item) is not Reasoning:
            answers.update(texts)
            awaited = 0
            texts.clear()
    answers.update(texts)
    return answers


def arrange(items: Sequence[Item], keep_reasoning: bool) -> Generator[None, None, list[HarmonyMessage]]:
    """Returns the messages that the model sees. It yields wherever a caller may let other work run."""
    answers = _answers(items)
    reasoning_start = 0 if keep_reasoning else max(answers, default=-1) + 1
    history = _History()
    for at, item in enumerate(items):
        if at % 64 == 0:
            yield
        if isinstance(item, Call):
            history.add_call(at, item)
        elif isinstance(item, Result):
            history.add_result(at, item)
        elif isinstance(item, UserText):
            history.add(HarmonyMessage("summary" if item.is_summary else "user", item.text, item.name))
        elif isinstance(item, AssistantText):
            history.add(HarmonyMessage("final" if at in answers else "commentary", item.text, item.name))
        elif isinstance(item, Reasoning):
            if at >= reasoning_start:
                history.add(HarmonyMessage("analysis", item.text))
        elif isinstance(item, Instruction):
            if item.text:
                history.add(HarmonyMessage("developer", item.text))
        else:
            assert_never(item)
    history.end_round()
    return history.messages


class _History:
    """Collects messages, and puts each round of tool use in the model's order: lead-in, calls, results."""

    def __init__(self) -> None:
        self.messages: list[HarmonyMessage] = []
        self._index = _CallIndex()
        self._calls: list[HarmonyMessage] = []
        # Each with the place of its call.
        self._results: list[tuple[int, HarmonyMessage]] = []
        # Reasoning and preambles since the last call or result. Their place depends on what comes next.
        self._asides: list[HarmonyMessage] = []

    def add(self, message: HarmonyMessage) -> None:
        if message.kind in ("analysis", "commentary"):
            self._asides.append(message)
            return
        self.end_round(ends_turn=message.kind != "final")
        self.messages.append(message)

    def add_call(self, at: int, call: Call) -> None:
        if self._results or self._asides:
            self.end_round()
        call = call if call.name else replace(call, name=_UNKNOWN_TOOL)
        self._index.add(at, call)
        self._calls.append(
            HarmonyMessage("call", call.arguments, call.name, call.is_json, False, call.is_builtin, call.sampled)
        )

    def add_result(self, at: int, result: Result) -> None:
        called_at, call = self._index.take(result) or (at, Call("", result.name or _UNKNOWN_TOOL, ""))
        if self._asides and (called_at == at or not self._calls):
            self.end_round()
        # Some clients put a call's lead-in after the call. The model wrote it before.
        self.messages += self._asides
        self._asides.clear()
        self._results.append((called_at, HarmonyMessage("result", result.text, call.name, is_builtin=call.is_builtin)))

    def end_round(self, *, ends_turn: bool = True) -> None:
        if self._calls and (self._results or (ends_turn and not self._asides)):
            self._calls[-1] = replace(self._calls[-1], ends_turn=True)
        if self._calls or self._results or self._asides:
            # Harmony has no call ids: order is all that tells two results of one function apart.
            self._results.sort(key=itemgetter(0))
            self.messages += [*self._calls, *map(itemgetter(1), self._results), *self._asides]
            self._calls, self._results, self._asides = [], [], []


class _CallIndex:
    """Finds the call that a result answers, although clients reuse ids or leave them out."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[int, Call]] = {}
        # The calls that were made side by side last: by id, by name, and all of them under None.
        self._by_id: dict[str, deque[tuple[int, Call]]] = defaultdict(deque)
        self._by_name: dict[str | None, deque[tuple[int, Call]]] = defaultdict(deque)
        self._answered: set[int] = set()
        self._last_place = 0

    def add(self, at: int, call: Call) -> None:
        if self._answered or (call.id in self._by_id and at > self._last_place + 1):
            self._by_id.clear()
            self._by_name.clear()
            self._answered.clear()
        self._last_place = at
        entry = self._latest[call.id] = (at, call)
        for queue in (self._by_id[call.id], self._by_name[call.name], self._by_name[None]):
            queue.append(entry)

    def take(self, result: Result) -> tuple[int, Call] | None:
        queue = self._by_id.get(result.call_id) if result.call_id else self._by_name.get(result.name or None)
        while queue:
            at, call = queue.popleft()
            if at not in self._answered:
                self._answered.add(at)
                return at, call
        return self._latest.get(result.call_id) if result.call_id else None
