"""A client's stop strings."""

from collections.abc import Sequence
from typing import Self

from gateway.core.events import Event, Kind, Opened, Text
from gateway.core.options import TurnOptions
from gateway.core.token_log import TokenLog
from gateway.generation.stop_matcher import StopMatcher
from gateway.harmony.parser import Parser
from gateway.turn.stop_rules.base import Stop, StopRule


class StopStrings(StopRule):
    """Ends the turn where its answer spells a stop string. Reasoning and calls may hold any text."""

    def __init__(self, stops: Sequence[str], min_tokens: int) -> None:
        self._matcher = StopMatcher(stops)
        self._min_tokens = min_tokens
        self._may_stop = not min_tokens

    @classmethod
    def for_turn(cls, options: TurnOptions) -> Self | None:
        return cls(options.stop, options.sampling.min_tokens) if options.stop else None

    def tokens_until_check(self, parser: Parser) -> int:
        return 1

    def check(self, parser: Parser, log: TokenLog) -> Stop | None:
        if not self._may_stop:
            self._may_stop = parser.position - log.opening_length >= self._min_tokens
        return Stop("turn", self._matcher.matched) if self._matcher.matched else None

    def filter(self, events: list[Event]) -> list[Event]:
        if not self._may_stop:
            return events
        passed: list[Event] = []
        for event in events:
            if isinstance(event, Text) and event.kind is Kind.ANSWER:
                passed += filter(None, [self._matcher.take(event)])
                if self._matcher.matched:
                    break
            else:
                passed += [*self.flush(), event] if isinstance(event, Opened) else [event]
        return passed

    def flush(self) -> list[Event]:
        return [held] if (held := self._matcher.flush()) else []
