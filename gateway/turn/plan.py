"""Everything about a turn that is settled before its first token, and shared by a request's choices."""

from msgspec import Struct

from gateway.core.conversation import AssistantText, Effort, Reasoning, Tool
from gateway.core.object_ids import REPLAY_SUFFIX, new_id
from gateway.core.options import TurnOptions
from gateway.core.token_ids import PackedIds
from gateway.harmony.grammar.turn import TurnShape, opening_ids
from gateway.turn.checks import Check


class OutputConstraints(Struct, frozen=True):
    """Says what a request demands of the output. A grammar only makes that likely, since engines skip keywords."""

    # None lets calls pass under any name.
    names: frozenset[str] | None
    call_required: bool
    arguments: dict[str, Check]
    answer: Check | None
    # The start of the answer, which is in the prompt.
    prefill: str = ""


class Cleared(Struct, frozen=True):
    """Counts what was cleared from a prompt."""

    tool_uses: int
    tokens: int


class Plan(Struct, frozen=True):
    """Describes a turn that is ready to run."""

    prompt: PackedIds
    context_length: int
    # With the settings' defaults filled in.
    options: TurnOptions
    shape: TurnShape
    uses_grammar: bool = False
    # The names that the parser takes for calls.
    functions: frozenset[str] = frozenset()
    # The tools that the gateway runs, by name.
    hosted: dict[str, Tool] = {}
    constraints: OutputConstraints | None = None
    cleared: Cleared | None = None
    effort: Effort = "medium"
    prefill: Reasoning | AssistantText | None = None

    @property
    def opening(self) -> PackedIds:
        """Is what the gateway writes of the model's first header. It does not count as input."""
        return PackedIds.of([] if self.prefill else opening_ids(self.shape.entry))

    def new_call_id(self, function: str) -> str:
        return new_id("call") + (REPLAY_SUFFIX if self.options.keeps_sample and function not in self.hosted else "")
