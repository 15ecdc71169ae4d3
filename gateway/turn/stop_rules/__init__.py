"""Rules that end a turn, or its reasoning, before the model does."""

from gateway.turn.stop_rules.base import StopRule
from gateway.turn.stop_rules.budget import ReasoningBudget
from gateway.turn.stop_rules.loops import ReasoningLoop
from gateway.turn.stop_rules.strings import StopStrings
from gateway.turn.stop_rules.token_ids import StopTokenIds

STOP_RULES: tuple[type[StopRule], ...] = (
    # A stop token's text is left out before the stop strings see it.
    StopTokenIds,
    StopStrings,
    ReasoningBudget,
    ReasoningLoop,
)
