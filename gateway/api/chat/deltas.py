"""One choice's events as Chat deltas. A whole reply is these added up."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.api.fields import Json
from gateway.api.logprobs import entries_of
from gateway.core.events import Event, Finished, Kind, Opened, Text, Usage

# The field that holds the text of each type of call.
TEXT_FIELDS = {"function": "arguments", "custom": "input"}


class Style(Struct, frozen=True):
    # None leaves the reasoning out.
    reasoning_field: str | None
    # The older `function_call` in place of `tool_calls`.
    legacy_calls: bool
    logprobs: bool
    custom_tools: frozenset[str]


class Choice(Struct, gc=False):
    """The one entry in a chunk's `choices`."""

    index: int
    delta: Json
    logprobs: Json | None = None
    finish_reason: str | None = None


class DeltaWriter:
    def __init__(self, index: int, style: Style) -> None:
        self._index = index
        self._style = style
        self._field: str | None = None
        self._fields_written: set[str] = set()
        self._calls = 0
        self._call_type = "function"
        self.usage = Usage()

    def opening(self) -> Choice:
        return Choice(self._index, {"role": "assistant", "content": ""})

    def choices(self, events: list[Event]) -> list[Choice]:
        choices = []
        for event in events:
            if type(event) is Text:
                if event.kind is Kind.CALL:
                    choices.append(Choice(self._index, self._call({TEXT_FIELDS[self._call_type]: event.text})))
                elif self._field:
                    choices.append(choice := Choice(self._index, {self._field: event.text}))
                    if event.logprobs:
                        choice.logprobs = logprobs_of(entries_of(event.logprobs))
            elif isinstance(event, Opened):
                if delta := self._open(event):
                    choices.append(Choice(self._index, delta))
            elif isinstance(event, Finished):
                self.usage = event.usage
                calls = "function_call" if self._style.legacy_calls else "tool_calls"
                choices.append(Choice(self._index, {}, None, calls if event.reason == "calls" else event.reason))
        return choices

    def _open(self, event: Opened) -> Json | None:
        if event.kind is Kind.CALL:
            self._calls += 1
            kind = self._call_type = "custom" if event.name in self._style.custom_tools else "function"
            return self._call({"name": event.name, TEXT_FIELDS[kind]: ""}, id=event.call_id, type=kind)
        self._field = self._style.reasoning_field if event.kind is Kind.REASONING else "content"
        if self._field in self._fields_written:
            return {self._field: "\n"}
        if self._field:
            self._fields_written.add(self._field)
        return None

    def _call(self, function: Json, **identity: str) -> Json:
        if self._style.legacy_calls:
            return {"function_call": function}
        return {"tool_calls": [{"index": self._calls - 1, **identity, self._call_type: function}]}


def logprobs_of(entries: list[Json]) -> Json:
    return {"content": entries, "refusal": None}


def usage_of(usages: Sequence[Usage]) -> Json:
    """The choices share one prompt."""
    prompt, completion = usages[0].prompt, sum(usage.completion for usage in usages)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": min(usage.cached for usage in usages)},
        "completion_tokens_details": {"reasoning_tokens": sum(usage.reasoning for usage in usages)},
    }
