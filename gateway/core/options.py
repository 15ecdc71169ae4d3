"""How a turn is to be generated."""

from collections.abc import Callable
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.conversation import ApprovedCall, Item

_USUAL_COMPACTION_SHARE = 0.8
_LAST_PRIORITY = 2**31 - 1


class Sampling(Struct, frozen=True):
    """Says how tokens are drawn. The defaults are OpenAI's advice for gpt-oss, and are always sent."""

    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None
    logit_bias: dict[int, float] | None = None
    # How many alternatives to report beside each token's log probability; None reports nothing.
    top_logprobs: int | None = None
    # The model's stop tokens end nothing, or may not be drawn until it has written this many.
    ignore_eos: bool = False
    min_tokens: int = 0
    stop_token_ids: tuple[int, ...] = ()
    # In the engine's queue, lower comes first.
    priority: int = 0
    # Nobody waits for the reply. It comes last on an engine that has priorities, and as usual on one that has none.
    is_background: bool = False

    @property
    def engine_priority(self) -> int:
        return _LAST_PRIORITY if self.is_background else self.priority

    @property
    def fixes_length(self) -> bool:
        return self.ignore_eos or self.min_tokens > 0

    def after(self, tokens: int) -> Self:
        """For an engine that goes on after this many tokens."""
        return replace(self, min_tokens=max(0, self.min_tokens - tokens)) if self.min_tokens else self

    def in_background(self) -> Self:
        return replace(self, is_background=True, priority=0)

    def with_seed_offset(self, offset: int) -> Self:
        """Choices and retries would all be the same under one seed."""
        return self if self.seed is None or not offset else replace(self, seed=(self.seed + offset) % 2**63)


class ToolChoice(Struct, frozen=True):
    """Says which of the offered tools the model may or must call."""

    # None allows every tool, and an empty set none.
    allowed: frozenset[str] | None = None
    required: bool = False
    parallel: bool = True


class Compaction(Struct, frozen=True):
    """Says from which length on a conversation is summarised."""

    # None is most of the context.
    tokens: int | None = None

    def threshold(self, context_length: int) -> int:
        return min(self.tokens or int(context_length * _USUAL_COMPACTION_SHARE), context_length - 1)


class ToolClearing(Struct, frozen=True):
    """Says when old tool results are cleared from a prompt, and which."""

    trigger: int
    trigger_unit: Literal["input_tokens", "tool_uses"]
    # The latest uses, which stay.
    keep: int
    # Clearing costs the engine its cache, so it is done only if it frees this many.
    least_tokens: int
    excluded_tools: frozenset[str]
    # Whether the calls' arguments go too, or for which tools.
    clears_inputs: bool | frozenset[str]


class TurnOptions(Struct, frozen=True):
    """Holds all that a request says about its turn, beside the conversation."""

    sampling: Sampling = Sampling()
    tool_choice: ToolChoice = ToolChoice()
    max_tokens: int | None = None
    # None leaves it to the settings, and -1 is no budget.
    reasoning_budget: int | None = None
    # None leaves it to the settings.
    stop_reasoning_loops: bool | None = None
    stop: tuple[str, ...] = ()
    # The turn gives a Sampled event for each read from the engine.
    reports_tokens: bool = False
    # The turn is one unbroken sample, as training needs it: nothing is inserted, taken back or tried again.
    is_unbroken: bool = False
    # Its ids are kept, so that the next prompt can hold them as they were sampled.
    keeps_sample: bool = False
    # Drops old turns from a prompt that does not fit.
    truncate: bool = False
    # The error for a prompt that does not fit is to say how long it is.
    counts_overflow: bool = False
    clearing: ToolClearing | None = None
    # Summarises the conversation first, if it is long.
    compaction: Compaction | None = None
    # Summarises it whatever its length, and does not answer.
    only_compacts: bool = False
    # Whether reasoning is stored, for a client that may drop it, and the stored response that it is deleted with.
    keeps_reasoning: bool = True
    response_id: str | None = None
    # The client's name for the conversation, which then stays on one engine.
    cache_key: str | None = None
    # Gives the items that a client's next request will hold for those that the model wrote. None if none follows.
    sent_back: Callable[[list[Item]], list[Item]] | None = None
    # How many turns will run at once.
    choices: int = 1
    # For tools that the gateway runs: how many calls they get, and the name under which a server may keep state.
    max_tool_calls: int = 0
    tool_thread: str = ""
    # These run before the model goes on.
    approved_calls: tuple[ApprovedCall, ...] = ()
