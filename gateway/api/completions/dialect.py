"""Completions, as the pipeline meets it."""

from functools import partial
from typing import cast

from gateway.api.completions.reply import CompletionReply
from gateway.api.completions.request import CompletionRequest
from gateway.api.dialect import LoweredRaw
from gateway.api.errors import error_body
from gateway.api.refusals import unsupported
from gateway.core import bounds
from gateway.core.context import RequestContext
from gateway.core.errors import Forbidden, InvalidRequest
from gateway.core.options import TurnOptions
from gateway.generation.raw_state import RawRequest

_USUAL_MAX_TOKENS = 16
# The other dialects honour these, by reading the output as Harmony.
_NEED_A_TURN = (
    *("structured_outputs", "guided_json", "guided_regex", "guided_choice"),
    *("model_identity", "thinking_token_budget", "stop_reasoning_loops"),
)


class CompletionsDialect:
    """Speaks OpenAI's Completions API, with vLLM's additions."""

    name = "completions"
    path = "/v1/completions"
    request_type = CompletionRequest
    error_body = staticmethod(error_body)

    async def lower(self, request: CompletionRequest, context: RequestContext) -> LoweredRaw[CompletionReply]:
        if not context.caller.may_use_completions:
            raise Forbidden("This key may not use /v1/completions. Use /v1/chat/completions.")
        given = request.prompt
        prompts = cast(list[str | list[int]], [given] if isinstance(given, str) or type(given[0]) is int else given)
        _check(request, len(prompts))
        options = TurnOptions(
            sampling=request.sampling(request.logprobs),
            max_tokens=_max_tokens(request),
            stop=request.stop_strings(),
            is_unbroken=bool(request.return_token_ids),
            cache_key=request.prompt_cache_key,
            choices=request.n or 1,
        )
        wanted = (request.prompt_logprobs, request.logprobs if request.echo else None)
        alternatives = max([count for count in wanted if count is not None], default=None)
        raw = RawRequest(
            prompts,
            options,
            prompt_logprobs=alternatives,
            scoring_param="echo" if request.prompt_logprobs is None else "prompt_logprobs",
            repeats_prompts=bool(request.echo or request.return_token_ids or alternatives is not None),
            skips_markers=request.skip_special_tokens is not False,
            keeps_stop=bool(request.include_stop_str_in_output),
        )
        return LoweredRaw(raw, partial(CompletionReply, request, context))


def _max_tokens(request: CompletionRequest) -> int:
    return _USUAL_MAX_TOKENS if request.max_tokens is None else request.max_tokens


def _check(request: CompletionRequest, prompts: int) -> None:
    for name in _NEED_A_TURN:
        if getattr(request, name) not in (None, -1) and getattr(request, name) is not False:
            raise unsupported(name, "Use /v1/chat/completions.")
    if request.suffix:
        raise unsupported("suffix", "gpt-oss can't fill in the middle of a text.")
    if request.stream and request.prompt_logprobs is not None:
        raise unsupported("prompt_logprobs", "A stream has no place for it; use 'echo' with 'logprobs'.")
    if request.max_tokens == 0 and not request.echo and request.prompt_logprobs is None:
        raise InvalidRequest("'max_tokens' can be 0 only with 'echo' or 'prompt_logprobs'.", param="max_tokens")
    if (request.min_tokens or 0) > _max_tokens(request):
        raise InvalidRequest("'min_tokens' is more than 'max_tokens', which is 16 by default.", param="min_tokens")
    if prompts * (request.n or 1) > bounds.RAW_CHOICES:
        raise InvalidRequest(f"The number of prompts times 'n' may be at most {bounds.RAW_CHOICES}.", param="n")
