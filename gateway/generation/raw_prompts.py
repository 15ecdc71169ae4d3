"""From a raw request's prompts to ids that an engine may be sent."""

import hashlib

from gateway.core import bounds
from gateway.core.errors import InvalidRequest, TooLarge, no_room_to_answer
from gateway.core.tasks import TimeSlice
from gateway.core.token_ids import PackedIds
from gateway.generation.raw_state import RawRequest
from gateway.harmony import tokenizer
from gateway.harmony.markers import START, check_sampling_ids, check_token_ids

# Of a prompt's ids as JSON: about 300 tokens.
_AFFINITY_BYTES = 2048


async def checked_prompts(request: RawRequest, context_length: int) -> list[PackedIds]:
    check_sampling_ids(request.options.sampling)
    prompts: list[PackedIds] = []
    tokens, time_slice = 0, TimeSlice()
    for given in request.prompts:
        if isinstance(given, str):
            prompt = await encoded(given, context_length, time_slice)
        else:
            check_token_ids(given, "prompt")
            prompt = PackedIds.of(given)
        if prompt.count >= context_length:
            raise no_room_to_answer(context_length)
        tokens += prompt.count * (request.options.choices if request.repeats_prompts else 1)
        _check_size(request, prompt.count, tokens)
        prompts.append(prompt)
        await time_slice.pause_if_due()
    return prompts


async def encoded(text: str, most_tokens: int, time_slice: TimeSlice) -> PackedIds:
    """Gives up on a text once it has more than `most_tokens`."""
    parts: list[PackedIds] = []
    count = 0
    for ids in tokenizer.encode_with_markers(text):
        parts.append(PackedIds.of(ids))
        if (count := count + len(ids)) > most_tokens:
            break
        await time_slice.pause_if_due()
    return PackedIds.join(parts)


def affinity(prompt: PackedIds, cache_key: str | None, salt: str) -> bytes:
    """As for a conversation, it is all that came before the model first spoke. Of any other prompt, it is the start."""
    before, opening, _ = prompt.listing.partition(PackedIds.of([START, *tokenizer.encode("assistant")]).listing)
    key = cache_key.encode() if cache_key else before if opening else before[:_AFFINITY_BYTES]
    return hashlib.sha256(salt.encode() + key).digest()


def _check_size(request: RawRequest, own_tokens: int, tokens_so_far: int) -> None:
    if tokens_so_far > bounds.COUNTED_TOKENS:
        raise TooLarge(f"The prompts have more than {bounds.COUNTED_TOKENS} tokens in all.", param="prompt")
    scores_a_token = 0 if request.prompt_logprobs is None else 1 + request.prompt_logprobs
    if own_tokens * scores_a_token > bounds.SCORES_OF_PROMPT or tokens_so_far * scores_a_token > bounds.PROMPT_SCORES:
        raise InvalidRequest(
            f"A prompt gets at most {bounds.SCORES_OF_PROMPT} log probabilities, and a request's prompts "
            f"{bounds.PROMPT_SCORES}. Ask for fewer alternatives, or send fewer prompts at once.",
            param=request.scoring_param,
        )
