"""gpt-oss needs the reasoning of its open tool loop back, and many clients drop it. They all return the call id."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct

from gateway.core.conversation import AssistantText, Call, Item, Reasoning
from gateway.core.events import Kind
from gateway.core.object_ids import CALL_ID_DIGITS
from gateway.core.options import TurnOptions
from gateway.core.output import Output, OutputMessage
from gateway.harmony.history import open_loop_start
from gateway.store.calls import CallStore
from gateway.turn.replay import keep_sample

_OWN_CALL_ID = re.compile(rf"call_{CALL_ID_DIGITS}")


class KeptCall(NamedTuple):
    """Holds what a hosted call's item has no room for: its thread, and the browser's result."""

    name: str
    arguments: str
    result: str
    thread: str


class ReasoningKeeper(Struct):
    """Stores the reasoning that led to each call of one turn, and each hosted call's result, under the call's id."""

    store: CallStore | None
    owner: str
    options: TurnOptions
    output: Output
    _messages_saved: int = 0
    _results: dict[str, KeptCall] = {}

    def add_result(self, call_id: str, call: KeptCall) -> None:
        self._results[call_id] = call

    async def save(self, sample: list[int] | None = None) -> None:
        """Must come before the client hears of a call's end, since it may then send the call back."""
        messages = self.output.messages[self._messages_saved :] if self.options.keeps_reasoning else []
        self._messages_saved += len(messages)
        by_call: dict[str, list[str]] = {}
        thoughts: list[OutputMessage] = []
        for message in messages:
            if message.kind is Kind.REASONING:
                thoughts.append(message)
            elif message.kind is Kind.CALL and thoughts:
                by_call[message.call_id], thoughts = [thought.text for thought in thoughts], []
        if self.store and sample:
            await keep_sample(self.store, self.owner, sample, self.output, self.options.response_id)
        results, self._results = self._results, {}
        if self.store and by_call:
            await self.store.keep_reasoning(self.owner, by_call, self.options.response_id)
        if self.store and results:
            await self.store.keep_results(self.owner, results, self.options.response_id)


async def kept_calls(
    call_ids: Collection[str], store: CallStore, owner: str, *, is_required: bool = False
) -> dict[str, KeptCall]:
    """With `is_required`, a store that does not answer fails the request, and no result is silently left out."""
    found = await store.results(owner, list(filter(_OWN_CALL_ID.fullmatch, call_ids)), is_required=is_required)
    return {call_id: KeptCall(*fields) for call_id, fields in found.items()}


async def with_reasoning(items: list[Item], store: CallStore, owner: str) -> list[Item]:
    places = _places_without_reasoning(items)
    if not places:
        return items
    found = await store.reasoning(owner, places.values())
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
            elif not (client_sent_it or item.sampled) and _OWN_CALL_ID.fullmatch(item.id):
                places[lead_in] = item.id
            lead_in = at + 1
    return places
