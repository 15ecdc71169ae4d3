"""gpt-oss needs the reasoning of its open tool loop back, and many clients drop it. They all return the call id."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gateway.core.conversation import AssistantText, Call, Item, Reasoning
from gateway.core.events import Event, Kind, Opened, Text
from gateway.core.object_ids import new_id
from gateway.harmony.history import open_loop_start
from gateway.store.reasoning import ReasoningStore

_OWN_CALL_ID = re.compile(r"call_[0-9a-f]{32}")
_RESULT = "result of "


class KeptCall(NamedTuple):
    """What a hosted call's item has no room for, and is sealed like reasoning: its thread, and the browser's result."""

    name: str
    arguments: str
    result: str
    thread: str


class CallLog:
    """Gives each call of a turn its id, and notes the reasoning that led to it."""

    def __init__(self) -> None:
        self.reasoning_by_call: dict[str, list[str]] = {}
        self._messages: list[list[str]] = []
        self._call_id = ""
        # Of the last call.
        self.arguments: list[str] = []

    def see(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Text):
                if event.kind is Kind.REASONING:
                    self._messages[-1].append(event.text)
                elif event.kind is Kind.CALL:
                    self.arguments.append(event.text)
            elif isinstance(event, Opened) and event.kind is Kind.REASONING:
                self._messages.append([])
            elif isinstance(event, Opened) and event.kind is Kind.CALL:
                event.call_id = self._call_id = new_id("call")
                self.arguments = []
                if self._messages:
                    self.reasoning_by_call[event.call_id] = ["".join(pieces) for pieces in self._messages]
                    self._messages = []

    def keep_last(self, call: KeptCall) -> None:
        self.reasoning_by_call[_RESULT + self._call_id] = list(call)


async def kept_calls(call_ids: Collection[str], sealed: ReasoningStore, owner: str) -> dict[str, KeptCall]:
    names = [_RESULT + call_id for call_id in call_ids if _OWN_CALL_ID.fullmatch(call_id)]
    found = await sealed.restore(owner, names) if names else {}
    return {name.removeprefix(_RESULT): KeptCall(*fields) for name, fields in found.items()}


async def with_reasoning(items: list[Item], sealed: ReasoningStore, owner: str) -> list[Item]:
    places = _places_without_reasoning(items)
    if not places:
        return items
    found = await sealed.restore(owner, places.values())
    restored: list[Item] = []
    for at, item in enumerate(items):
        restored += [*map(Reasoning, found.get(places.get(at, ""), ())), item]
    return restored


def _places_without_reasoning(items: Sequence[Item]) -> dict[int, str]:
    """Where a call's reasoning belongs, which is before its preamble, and the call's id."""
    places = {}
    lead_in = open_loop_start(items)
    client_sent_it = False
    for at, item in enumerate(items[lead_in:], lead_in):
        if isinstance(item, Reasoning):
            client_sent_it = True
        elif not isinstance(item, AssistantText):
            if not isinstance(item, Call):
                client_sent_it = False
            elif not client_sent_it and _OWN_CALL_ID.fullmatch(item.id):
                places[lead_in] = item.id
            lead_in = at + 1
    return places
