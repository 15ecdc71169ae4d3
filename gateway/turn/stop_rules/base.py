"""What every stop rule has."""

from abc import ABC, abstractmethod
from typing import Literal, Self

from msgspec import Struct

from gateway.core.events import Event, Repair
from gateway.core.options import TurnOptions
from gateway.core.token_log import TokenLog
from gateway.harmony.parser import Parser


class Stop(Struct, frozen=True):
    """Says what a rule ends. After its reasoning is ended, the model goes on to call or answer.

    A turn that is ended without a stop string is ended by its last token, whose text is left out.
    """

    ends: Literal["turn", "reasoning"]
    stop_string: str | None = None
    repair: Repair | None = None


class StopRule(ABC):
    """Watches one turn. It names the places at which it looks, so its verdict is the same for any batches."""

    @classmethod
    @abstractmethod
    def for_turn(cls, options: TurnOptions) -> Self | None:
        """None where the rule does not apply."""

    @abstractmethod
    def tokens_until_check(self, parser: Parser) -> int:
        """How many more tokens may be parsed before `check` is due. At least one."""

    @abstractmethod
    def check(self, parser: Parser, log: TokenLog) -> Stop | None:
        """It may be called early, for another rule's sake. The log may hold ids beyond `parser.position`."""

    def filter(self, events: list[Event]) -> list[Event]:
        """May hold text back from the client."""
        return events

    def flush(self) -> list[Event]:
        """Releases what `filter` held back, when a generation ends."""
        return []

    def allows_reasoning(self, parser: Parser) -> bool:
        """Whether the model may think again after a tool's result."""
        return True
