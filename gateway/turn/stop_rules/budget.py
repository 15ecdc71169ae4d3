"""The reasoning budget."""

from typing import Self

from gateway.core.options import TurnOptions
from gateway.core.token_log import TokenLog
from gateway.harmony.parser import Parser
from gateway.turn.stop_rules.base import Stop, StopRule


class ReasoningBudget(StopRule):
    """Ends the reasoning once it has used its tokens."""

    def __init__(self, tokens: int) -> None:
        self._tokens = tokens

    @classmethod
    def for_turn(cls, options: TurnOptions) -> Self | None:
        return None if options.reasoning_budget is None else cls(options.reasoning_budget)

    def tokens_until_check(self, parser: Parser) -> int:
        return max(1, self._tokens - parser.reasoning_tokens)

    def check(self, parser: Parser, log: TokenLog) -> Stop | None:
        return Stop("reasoning") if parser.in_reasoning and not self.allows_reasoning(parser) else None

    def allows_reasoning(self, parser: Parser) -> bool:
        return parser.reasoning_tokens < self._tokens
