"""Ends reasoning that repeats itself exactly, which gpt-oss may do until its context is full."""

from collections.abc import Sequence
from typing import Self

from gateway.core.events import Repair
from gateway.core.options import TurnOptions
from gateway.core.token_ids import PackedIds
from gateway.core.token_log import TokenLog
from gateway.harmony.markers import CALL
from gateway.harmony.parser import Parser
from gateway.turn.stop_rules.base import Stop, StopRule

# A loop is this many tokens that are one passage, at least four times over. docs/chat.md says how they were chosen.
_LOOP_TOKENS = 3072
_REPEATS = 4
_CHECK_EVERY = 512


class ReasoningLoop(StopRule):
    """Looks at the latest tokens now and then, and ends the reasoning if they are a loop."""

    def __init__(self) -> None:
        self._due = _LOOP_TOKENS

    @classmethod
    def for_turn(cls, options: TurnOptions) -> Self | None:
        return cls() if options.stop_reasoning_loops else None

    def tokens_until_check(self, parser: Parser) -> int:
        return max(1, self._due - parser.position)

    def check(self, parser: Parser, log: TokenLog) -> Stop | None:
        # A loop may run over several messages, so a check that falls on a header waits for its body.
        if parser.position < self._due or parser.in_header:
            return None
        self._due = parser.position + _CHECK_EVERY
        if not parser.in_reasoning:
            return None
        latest = log.ids[parser.position - _LOOP_TOKENS : parser.position]
        # A model that polls a hosted tool is waiting, not looping.
        return Stop("reasoning", repair=Repair.REASONING_LOOP) if _is_loop(latest) and CALL not in latest else None


def _is_loop(ids: Sequence[int]) -> bool:
    """Works on the ids as bytes, which are searched and compared much faster than a list."""
    text = PackedIds.of(ids).listing
    longest = (len(text) + 1) // _REPEATS
    # A start that is at least one period long can next occur only one period on.
    period = text.find(text[:longest], 1, 2 * longest)
    return period > 0 and text[period:] == text[:-period]
