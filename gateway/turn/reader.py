"""Batches of ids as events, with what the request adds to the format: stop strings, logprobs, a reasoning budget."""

from gateway.core.events import Event, Kind, Logprob, Opened, Text
from gateway.core.options import TurnOptions
from gateway.engines.base import Batch
from gateway.harmony.markers import CHANNEL, END, FIRST_SPECIAL, MESSAGE, START
from gateway.harmony.parser import Parser
from gateway.turn.stops import StopMatcher

_BORDERS = frozenset((START, END, CHANNEL, MESSAGE))


class Reader:
    def __init__(self, parser: Parser, options: TurnOptions, budget: int | None) -> None:
        self.parser = parser
        self._budget = budget
        self._stops = StopMatcher(options.stop) if options.stop else None
        self._wants_logprobs = options.sampling.top_logprobs is not None
        self._unspent_logprobs: list[Logprob] = []
        # These must see each token's own text, or where a turn ends would depend on the engine's frames.
        self._token_by_token = bool(self._stops or self._wants_logprobs or budget is not None)
        self.hit_stop_string: str | None = None
        self.out_of_budget = False

    @property
    def budget_spent(self) -> bool:
        return self._budget is not None and self.parser.reasoning_tokens >= self._budget

    def read(self, batch: Batch) -> list[Event]:
        if not self._token_by_token:
            return self.parser.feed(batch.ids)
        events: list[Event] = []
        for at, token in enumerate(batch.ids):
            if self.parser.done or self.hit_stop_string or self.out_of_budget:
                break
            if self._wants_logprobs and token < FIRST_SPECIAL and (logprob := batch.logprobs[at]):
                self._unspent_logprobs.append(logprob)
            events += self._refine(self.parser.feed((token,)))
            if token in _BORDERS:
                self._unspent_logprobs = []
            self.out_of_budget = self.parser.in_reasoning and self.budget_spent
        return events

    def finish(self, *, cut: bool) -> list[Event]:
        if self.hit_stop_string:
            return []
        events = self._refine(self.parser.finish(cut=cut))
        self._unspent_logprobs = []
        return events + self._flush()

    def _refine(self, events: list[Event]) -> list[Event]:
        refined: list[Event] = []
        for event in events:
            if isinstance(event, Opened):
                refined += self._flush()
            elif isinstance(event, Text):
                if event.kind in (Kind.ANSWER, Kind.PREAMBLE):
                    event.logprobs = self._unspent_logprobs
                self._unspent_logprobs = []
                if self._stops and event.kind is Kind.ANSWER:
                    refined += filter(None, [self._stops.take(event)])
                    if self._stops.matched:
                        self.hit_stop_string = self._stops.matched
                        break
                    continue
            refined.append(event)
        return refined

    def _flush(self) -> list[Event]:
        return [held] if self._stops and (held := self._stops.flush()) else []
