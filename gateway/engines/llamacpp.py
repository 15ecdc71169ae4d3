"""llama.cpp's server, through `/completion`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.errors import Unsupported
from gateway.core.events import Logprob
from gateway.engines.base import (
    Batch,
    Description,
    Engine,
    FrameReader,
    Generation,
    GrammarFormat,
    ModelCard,
    ModelMeta,
    logprob,
    other_family,
    shared_sampling,
)
from gateway.engines.errors import ReplyEvicted, error_from
from gateway.engines.kv_budget import KvBudget
from gateway.engines.transport import Transport
from gateway.harmony import tokenizer
from gateway.harmony.markers import FIRST_SPECIAL, VOCABULARY_SIZE, spelling

# Without this list the last frame echoes the prompt's text.
_RESPONSE_FIELDS = ("stop", "stop_type", "tokens_predicted", "timings")
# It reads this many tokens of a prompt at a time, by default.
_PROMPT_BATCH = 2048
# Seeds are 32 bits, and the highest stands for a random one.
_SEEDS = 2**32 - 1
# Most requests may fill the whole context and few do, so only this share of it is set aside for a reply.
_OUTPUT_SHARE = 1 / 8


class _Candidate(Struct):
    id: int
    logprob: float | None = None
    top_logprobs: list["_Candidate"] = []


class _Timings(Struct):
    cache_n: int = 0


class _Frame(Struct, gc=False):
    stop: bool | None = None
    stop_type: str = ""
    tokens: list[int] = []
    # The bytes may be invalid UTF-8, and are seldom needed.
    content: msgspec.Raw = msgspec.Raw(b'""')
    tokens_predicted: int = 0
    timings: _Timings | None = None
    completion_probabilities: list[_Candidate] = []
    prompt_progress: dict[str, Any] | None = None


_decode = msgspec.json.Decoder(_Frame).decode


class LlamaCpp(Engine):
    """Is the adapter for llama-server."""

    kind = "llamacpp"
    path = "/completion"
    # It announces keep-alive, but may close the connection after a stream.
    reuses_connections = False
    can_start_inside_a_character = False
    has_cache_salt = False
    caches_by_slot = True
    context_flag = "--ctx-size (shared by -np slots)"
    cache_advice = "Start llama-server with --swa-full, and without --no-cache-prompt."

    @classmethod
    async def describe(cls, transport: Transport, card: ModelCard) -> Description:
        meta = card.meta or ModelMeta()
        if (meta.n_vocab or VOCABULARY_SIZE) < VOCABULARY_SIZE:
            raise other_family(card)
        # `/v1/models` is open to all, so this is also where a wrong key shows.
        props = await transport.ask("/props") or {}
        context_length = meta.n_ctx or props.get("default_generation_settings", {}).get("n_ctx")
        slots = msgspec.convert(props.get("total_slots"), int | None)
        return Description(card.id, context_length, props.get("build_info"), slots, cache_tokens=context_length)

    @cached_property
    def _kv_budget(self) -> KvBudget:
        """All names of the engine's model share it, whatever context length each is given."""
        capacity = self.description.cache_tokens or self.context_length
        name = f"{self._transport.name} with {self.description.slots} slots of {capacity}"
        return KvBudget(self._counters, name, capacity)

    async def generate(self, generation: Generation) -> AsyncGenerator[Batch]:
        """Slots may share one KV cache (the default), and nothing says so until they first overflow it together."""
        budget = self._kv_budget
        used = generation.prompt.count
        held = used + min(generation.max_tokens, int(self.context_length * _OUTPUT_SHARE))
        self._traffic.load.add(1)
        try:
            await budget.reserve(held)
        finally:
            self._traffic.load.add(-1)
        try:
            async with aclosing(super().generate(generation)) as batches:
                async for batch in batches:
                    used += batch.count
                    if used > held:
                        budget.add(used - held)
                        held = used
                    yield batch
        except ReplyEvicted:
            budget.enforce()
            raise
        finally:
            budget.add(-held)

    def grammar_format(self) -> GrammarFormat:
        return "gbnf"

    def body(self, generation: Generation) -> dict[str, Any]:
        sampling = generation.sampling
        body = {
            "model": self.description.model,
            "prompt": generation.prompt.as_json(),
            "n_predict": generation.max_tokens,
            "stream": True,
            "return_tokens": True,
            # On a CPU, reading a long prompt could otherwise pass for a stall.
            "return_progress": generation.prompt.count > _PROMPT_BATCH,
            "response_fields": _RESPONSE_FIELDS,
            "top_k": sampling.top_k,
            "repeat_penalty": sampling.repetition_penalty,
            **shared_sampling(sampling),
        }
        if generation.prompt_logprobs is not None:
            message = "llama.cpp can't score a prompt, so it has no 'prompt_logprobs', and no 'echo' with 'logprobs'."
            raise Unsupported(message, param="prompt_logprobs")
        if sampling.priority:
            raise Unsupported("llama.cpp has no 'priority': it serves requests in their order.", param="priority")
        if sampling.min_tokens >= generation.max_tokens:
            # To llama.cpp this means that no stop token may be drawn.
            body["ignore_eos"] = True
        elif sampling.min_tokens and not sampling.ignore_eos:
            message = "llama.cpp has no 'min_tokens' below the limit on output tokens. Use 'ignore_eos'."
            raise Unsupported(message, param="min_tokens")
        if sampling.seed is not None:
            body["seed"] = sampling.seed % _SEEDS
        if sampling.top_logprobs is not None:
            body["n_probs"] = max(1, sampling.top_logprobs)
        if generation.cache_salt:
            # It has no salt, so its cache would tell one tenant what another had sent.
            body["cache_prompt"] = False
        if generation.grammar:
            body["grammar"] = generation.grammar
        return body

    def frame_reader(self, generation: Generation) -> FrameReader:
        return _Reader(generation)


ADAPTER = LlamaCpp


class _Reader:
    def __init__(self, generation: Generation) -> None:
        self._top_logprobs = generation.sampling.top_logprobs
        self._seen = 0

    def __call__(self, frame: bytes, batch: Batch) -> None:
        parsed = _decode(frame)
        if parsed.stop is None:
            raise error_from(frame)
        if parsed.prompt_progress:
            # Its `tokens` hold a made-up id.
            batch.is_reading = True
            return
        ids = parsed.tokens
        if parsed.stop:
            batch.finish = "length" if parsed.stop_type == "limit" else "stop"
            batch.cached = parsed.timings.cache_n if parsed.timings else 0
        elif ids and parsed.tokens_predicted - self._seen > len(ids):
            ids = _with_dropped_ids(ids, msgspec.json.decode(bytes(parsed.content).decode(errors="replace")))
            batch.rebuilt += range(len(batch.ids), len(batch.ids) + len(ids) - (ids[-1] == parsed.tokens[-1]))
        if self._top_logprobs is not None and ids:
            batch.logprobs += _logprobs(ids, parsed, self._top_logprobs)
        if ids or parsed.stop:
            batch.count += parsed.tokens_predicted - self._seen
            self._seen = parsed.tokens_predicted
        batch.ids += ids


def _with_dropped_ids(ids: list[int], content: str) -> list[int]:
    """A token that ends inside a character gets no frame. Its bytes come in the text of the next one."""
    if ids[-1] < FIRST_SPECIAL:
        return tokenizer.encode(content)
    return [*tokenizer.encode(content.removesuffix(spelling(ids[-1]))), ids[-1]]


def _logprobs(ids: list[int], frame: _Frame, keep: int) -> list[Logprob | None]:
    """Only the last token of a split character is scored, streamed or not. Its entry stands for the whole text."""
    if not frame.completion_probabilities:
        raise Unsupported(
            "logprobs can't be had from this llama-server: it scores no token of speculative decoding (--spec-type).",
            param="logprobs",
        )
    own = frame.completion_probabilities[-1]
    scored = logprob(own.id, own.logprob, ((other.id, other.logprob) for other in own.top_logprobs), keep)
    scored.ids = tuple(ids)
    return [*[None] * (len(ids) - 1), scored]
