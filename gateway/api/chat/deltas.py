"""One choice's events as Chat deltas, and the shapes that a whole reply shares with them."""

from collections.abc import Callable, Sequence

from msgspec import UNSET, Struct, UnsetType, field

from gateway.api.fields import Json, StreamOptions
from gateway.core.events import Event, Finished, Kind, Logprob, Opened, Sampled, Text, Usage

FINISH_REASONS = {"stop": "stop", "calls": "tool_calls", "length": "length"}


class Choice(Struct, gc=False):
    """Is the one entry in a chunk's `choices`."""

    index: int
    delta: Json
    logprobs: Json | None = None
    finish_reason: str | None = None


class ChoiceWithIds(Choice):
    """Carries a read's ids. Their text comes in the chunks after it."""

    token_ids: list[int] = []
    rebuilt_token_positions: list[int] | UnsetType = UNSET


class ChatStyle(Struct, frozen=True):
    """Says what a request wants in its reply."""

    # None leaves the reasoning out.
    reasoning_field: str | None
    custom_tools: frozenset[str]
    # Makes an entry of `logprobs`. None where none are wanted.
    logprob_entry: Callable[[Logprob], object] | None
    token_ids: bool
    stream_options: StreamOptions | None


class DeltaWriter(Struct):
    """Writes the chunks of one choice. Messages that share a field stand a line apart in it."""

    index: int
    style: ChatStyle
    usage: Usage = field(default_factory=Usage)
    _field: str | None = None
    _fields_written: set[str] = set()
    _call_index: int = -1
    _is_custom: bool = False

    def opening(self) -> Choice:
        return Choice(self.index, {"role": "assistant", "content": ""})

    def choices(self, events: list[Event]) -> list[Choice]:
        choices = []
        for event in events:
            if type(event) is Text:
                if event.kind is Kind.CALL:
                    call = (
                        {"custom": {"input": event.text}}
                        if self._is_custom
                        else {"function": {"arguments": event.text}}
                    )
                    choices.append(self._call_delta(call))
                elif self._field:
                    choices.append(choice := Choice(self.index, {self._field: event.text}))
                    if event.logprobs and not self.style.token_ids:
                        choice.logprobs = self._logprobs(event.logprobs)
            elif isinstance(event, Sampled):
                self.usage = event.usage
                if self.style.token_ids and event.ids:
                    choices.append(ChoiceWithIds(self.index, {}, self._logprobs(event.logprobs), **id_fields([event])))
            elif isinstance(event, Opened):
                choices += self._open(event)
            elif isinstance(event, Finished):
                self.usage = event.usage
                choices.append(Choice(self.index, {}, None, FINISH_REASONS[event.reason]))
        return choices

    def _open(self, event: Opened) -> list[Choice]:
        if event.kind is Kind.CALL:
            self._call_index += 1
            self._is_custom = event.name in self.style.custom_tools
            return [self._call_delta(tool_call(event.call_id, event.name, "", is_custom=self._is_custom))]
        self._field = self.style.reasoning_field if event.kind is Kind.REASONING else "content"
        if self._field in self._fields_written:
            return [Choice(self.index, {self._field: "\n"})]
        if self._field:
            self._fields_written.add(self._field)
        return []

    def _logprobs(self, logprobs: Sequence[Logprob]) -> Json | None:
        entry = self.style.logprob_entry
        return logprobs_of([*map(entry, logprobs)]) if entry else None

    def _call_delta(self, call: Json) -> Choice:
        return Choice(self.index, {"tool_calls": [{"index": self._call_index, **call}]})


def tool_call(call_id: str, name: str, text: str, *, is_custom: bool) -> Json:
    if is_custom:
        return {"id": call_id, "type": "custom", "custom": {"name": name, "input": text}}
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def id_fields(batches: Sequence[Sampled]) -> Json:
    """Returns the fields that vLLM's `return_token_ids` adds to a choice."""
    fields: Json = {"token_ids": [token for batch in batches for token in batch.ids]}
    if rebuilt := [position for batch in batches for position in batch.rebuilt]:
        fields["rebuilt_token_positions"] = rebuilt
    return fields


def logprobs_of(entries: object) -> Json:
    return {"content": entries, "refusal": None}
