"""The body of a Completions request."""

from typing import Annotated, Any

from pydantic import Field, StrictInt

from gateway.api.fields import GenerationRequest, StreamOptions, TopLogprobs
from gateway.core import bounds

_Text = Annotated[str, Field(min_length=1)]
_Ids = Annotated[list[StrictInt], Field(min_length=1, fail_fast=True)]
_SEVERAL = Field(min_length=1, max_length=bounds.RAW_CHOICES, fail_fast=True)


class CompletionRequest(GenerationRequest):
    """Is the body of a Completions request."""

    prompt: _Text | _Ids | Annotated[list[_Text], _SEVERAL] | Annotated[list[_Ids], _SEVERAL]
    """A text or its ids, or a list of either. In a text, the spelling of a marker is the marker."""
    stream_options: StreamOptions | None = None
    n: Annotated[int, Field(ge=1, le=bounds.CHOICES)] | None = None
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    """16 by default. It can be 0 with `echo` or `prompt_logprobs`."""
    echo: bool | None = None
    logprobs: TopLogprobs | None = None
    prompt_logprobs: TopLogprobs | None = None
    skip_special_tokens: bool | None = None
    """True by default."""
    include_stop_str_in_output: bool | None = None
    return_token_ids: bool | None = None
    return_tokens_as_token_ids: bool | None = None
    suffix: Any = None
    """Refused: gpt-oss can't fill in the middle of a text."""
