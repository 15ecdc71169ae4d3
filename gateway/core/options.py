"""How a turn is to be generated."""

from typing import Literal

from msgspec import Struct


class Sampling(Struct, frozen=True):
    """The defaults are OpenAI's advice for gpt-oss. Engines have others, so these are always sent."""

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


class ToolChoice(Struct, frozen=True):
    # None allows every tool, and an empty set none.
    allowed: frozenset[str] | None = None
    required: bool = False
    parallel: bool = True


class TurnOptions(Struct, frozen=True):
    sampling: Sampling = Sampling()
    tool_choice: ToolChoice = ToolChoice()
    max_tokens: int | None = None
    # None leaves it to the settings, and -1 is no budget.
    reasoning_budget: int | None = None
    stop: tuple[str, ...] = ()
    # Drops old turns from a prompt that does not fit: in large steps, for the prefix cache, or as few as will do.
    truncate: Literal["in steps", "least"] | None = None
    # Whose reasoning is restored and kept, and the stored response that it is deleted with. None does neither.
    owner: str | None = None
    response_id: str | None = None
    # The client's name for the conversation, which then stays on one engine.
    cache_key: str | None = None
    # How many turns will run at once.
    choices: int = 1
    # For tools that the gateway runs: how many calls they get, and the name under which a server may keep state.
    max_tool_calls: int = 0
    tool_thread: str = ""
