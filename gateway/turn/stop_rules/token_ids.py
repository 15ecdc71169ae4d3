"""A client's stop token ids."""

from collections.abc import Collection
from typing import Self

from gateway.core.options import TurnOptions
from gateway.core.token_log import TokenLog
from gateway.harmony.markers import STOPS
from gateway.harmony.parser import Parser
from gateway.turn.stop_rules.base import Stop, StopRule


class StopTokenIds(StopRule):
    """Ends the turn at one of these ids, in any message. Not every engine would stop there by itself."""

    def __init__(self, ids: Collection[int]) -> None:
        self._ids = ids

    @classmethod
    def for_turn(cls, options: TurnOptions) -> Self | None:
        sampling = options.sampling
        # The model's own end the turn anyway.
        ids = set(sampling.stop_token_ids).difference(() if sampling.ignore_eos else STOPS)
        return cls(ids) if ids else None

    def tokens_until_check(self, parser: Parser) -> int:
        return 1

    def check(self, parser: Parser, log: TokenLog) -> Stop | None:
        return Stop("turn") if parser.position and log.ids[parser.position - 1] in self._ids else None
