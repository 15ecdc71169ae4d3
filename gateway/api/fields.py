"""Request fields that the dialects share. Everywhere, null means the same as absent."""

from typing import Annotated, Any, Literal

import msgspec
from pydantic import ConfigDict, Field

from gateway.api.body import RequestModel
from gateway.core import bounds
from gateway.core.conversation import Effort
from gateway.core.options import Sampling

Json = dict[str, Any]
EffortName = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Verbosity = Literal["low", "medium", "high"]
TokenLimit = Annotated[int, Field(ge=1)]
TopLogprobs = Annotated[int, Field(ge=0, le=bounds.TOP_LOGPROBS)]
# -1 is llama.cpp's and vLLM's word for no budget.
Budget = Annotated[int, Field(ge=-1)]
FormatName = Annotated[str, Field(max_length=bounds.NAME_CHARS)]
ModelIdentity = Annotated[str, Field(min_length=1, max_length=bounds.IDENTITY_CHARS)]
_JsonSchema = Json | Annotated[str, Field(max_length=bounds.BODY_VALUES)]
_Regex = Annotated[str, Field(min_length=1)]
_Choices = Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1, fail_fast=True)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_RepetitionPenalty = Annotated[float, Field(gt=0, le=2)]
_Biases = dict[int, Annotated[float, Field(ge=-100, le=100)]]
_StopString = Annotated[str, Field(max_length=bounds.STOP_CHARS)]
StopStrings = Annotated[list[_StopString], Field(max_length=bounds.STOP_STRINGS, fail_fast=True)]
# Tools that a provider runs. Those that are not set up here are not offered to the model.
HostedType = Literal[
    "web_search",
    "web_search_2025_08_26",
    "web_search_preview",
    "web_search_preview_2025_03_11",
    "file_search",
    "code_interpreter",
    "image_generation",
    "mcp",
    "programmatic_tool_calling",
    "clock",
]

EFFORTS: dict[str, Effort] = {
    "none": "none",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}


class StructuredOutputs(RequestModel):
    """vLLM's constraints. They apply to the final answer."""

    model_config = ConfigDict(extra="allow")

    json_: _JsonSchema | None = Field(None, alias="json")
    json_object: bool | None = None
    regex: _Regex | None = None
    choice: _Choices | None = None


class Thinking(RequestModel):
    """Says whether the model reasons, for how long, and whether the client sees that."""

    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Budget | None = None
    display: Literal["summarized", "omitted", "updates", "titles"] | None = None

    @property
    def is_hidden(self) -> bool:
        return self.display not in (None, "summarized")

    @property
    def is_off(self) -> bool:
        return self.type in ("disabled", "between_tools")


class StreamOptions(RequestModel):
    """Says which chunks of a stream report the usage."""

    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None
    """Every chunk has the usage so far."""


class GenerationRequest(RequestModel):
    """Holds the fields that mean the same in every dialect."""

    # Some of the other fields must be refused by name. Built at the start, or the first request would hold up others.
    model_config = ConfigDict(extra="allow", defer_build=False)

    model: str | None = None
    stream: bool | None = None
    prompt_cache_key: str | None = None
    """Requests with the same one go to the same engine."""
    safety_identifier: Any = None
    """Names the end user, for the log and the usage record."""
    user: Any = None
    """The older name of `safety_identifier`."""
    parallel_tool_calls: bool | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: _JsonSchema | None = None
    """This and the next two are older spellings of `structured_outputs`."""
    guided_regex: _Regex | None = None
    guided_choice: _Choices | None = None
    model_identity: ModelIdentity | None = None
    """Replaces the first sentence of the system message."""
    cache_salt: Annotated[str, Field(min_length=1)] | None = None
    """Prompts with different salts share no cache."""
    priority: Annotated[int, Field(gt=-(2**31), lt=2**31)] | None = None
    """In the engine's queue, lower comes first."""
    ignore_eos: bool | None = None
    min_tokens: Annotated[int, Field(ge=0)] | None = None
    stop_token_ids: Annotated[list[int], Field(max_length=bounds.STOP_TOKEN_IDS, fail_fast=True)] | None = None
    thinking_token_budget: Budget | None = None
    stop_reasoning_loops: bool | None = None
    """False lets the reasoning repeat itself without end."""
    stop: _StopString | StopStrings | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    repetition_penalty: _RepetitionPenalty | None = None
    repeat_penalty: _RepetitionPenalty | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    logit_bias: Annotated[_Biases, Field(max_length=bounds.LOGIT_BIASES, fail_fast=True)] | None = None

    def sampling(self, top_logprobs: int | None = None) -> Sampling:
        return Sampling(
            temperature=1.0 if self.temperature is None else self.temperature,
            top_p=1.0 if self.top_p is None else self.top_p,
            top_k=max(0, self.top_k or 0),
            min_p=self.min_p or 0.0,
            presence_penalty=self.presence_penalty or 0.0,
            frequency_penalty=self.frequency_penalty or 0.0,
            repetition_penalty=self.repetition_penalty or self.repeat_penalty or 1.0,
            # To vLLM's and llama.cpp's users, -1 is no seed.
            seed=None if self.seed == -1 else self.seed,
            logit_bias=self.logit_bias,
            top_logprobs=top_logprobs,
            ignore_eos=bool(self.ignore_eos),
            min_tokens=self.min_tokens or 0,
            stop_token_ids=tuple(self.stop_token_ids or ()),
            priority=self.priority or 0,
        )

    def end_user(self) -> str | None:
        return user_named(self.safety_identifier or self.user)

    def stop_strings(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))


def user_named(value: object) -> str | None:
    """Some clients send a number. Anything else changes no reply, and so is no reason to refuse one."""
    return str(value) if type(value) in (str, int) else None


def answer_schema(schema: Json | None) -> bytes | None:
    """Here an empty schema admits any JSON, and none admits any object."""
    return None if schema is None else msgspec.json.encode(schema)


def packed(schema: Json | None) -> bytes | None:
    return msgspec.json.encode(schema) if schema else None
