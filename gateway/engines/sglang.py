"""SGLang, through `/generate`."""

from collections.abc import Callable
from itertools import count, repeat
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Raw, Struct

from gateway.core.errors import ContextOverflow, EngineFailure, Unsupported
from gateway.core.events import Logprob, PromptLogprob
from gateway.core.token_ids import PackedIds
from gateway.engines.base import (
    Batch,
    Description,
    Engine,
    FrameReader,
    Generation,
    GrammarFormat,
    ModelCard,
    logprob,
    other_family,
    shared_sampling,
    stop_ids,
    with_rank,
)
from gateway.engines.errors import engine_error, error_from
from gateway.engines.transport import Transport
from gateway.harmony.markers import START, spelling

# The first to pin xgrammar 0.2.9. Earlier ones mix up cached token-level tags.
_FIRST_WITH_SAFE_TOKEN_TAGS = (1, 0, 1)
_CUMULATIVE = "Start it with --incremental-streaming-output: each frame now repeats the whole reply."
_TRUNCATES = "Start it without --allow-auto-truncate: a prompt that it cuts is answered with an error."
_EAGLE_ALGORITHMS = ("EAGLE", "EAGLE3", "FROZEN_KV_MTP")
# What is left free of the context while it is not known how much the engine keeps for itself.
_SPARE_TOKENS = 64
# Early 0.5 releases begin a reply with this many ids from the end of the prompt.
_ECHOED_IDS = 5


class _Finish(Struct):
    type: str
    matched: Any = None
    message: str | None = None
    status_code: int | None = None


class _Meta(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int = 0
    cached_tokens: int | None = None
    finish_reason: _Finish | None = None
    output_token_logprobs: Raw = Raw(b"[]")
    output_top_logprobs: Raw = Raw(b"[]")
    input_token_logprobs: list[Raw] | None = None
    input_top_logprobs: list[Raw] | None = None


class _Frame(Struct):
    meta_info: _Meta | None = None
    output_ids: Raw = Raw(b"[]")


T = TypeVar("T")
_Scored = tuple[float | None, int, Any]
_decode = msgspec.json.Decoder(_Frame).decode
_decode_ids = msgspec.json.Decoder(list[int]).decode
_decode_scores = msgspec.json.Decoder(list[_Scored] | None).decode
_decode_tops = msgspec.json.Decoder(list[list[_Scored] | None] | None).decode
_decode_score = msgspec.json.Decoder(_Scored).decode


class Sglang(Engine):
    """Is the adapter for SGLang."""

    kind = "sglang"
    path = "/generate"
    id_field = "rid"
    # `/health` generates a token.
    health_path = "/ready"
    context_flag = "--context-length"
    cache_advice = "Start SGLang without --disable-radix-cache."

    @classmethod
    async def describe(cls, transport: Transport, card: ModelCard) -> Description:
        # An id outside its model makes SGLang exit, so a model of another family must never get a prompt.
        spelled = await transport.ask("/detokenize", {"tokens": [START], "skip_special_tokens": False}) or {}
        if spelled.get("text", spelling(START)) != spelling(START):
            raise other_family(card)
        # This route waits for the scheduler, which may be busy.
        info = await transport.ask_optional("/server_info")
        if info == {}:
            info = await transport.ask_optional("/get_server_info")
        if info is None:
            length = card.max_model_len and card.max_model_len - _SPARE_TOKENS
            return Description(card.id, length, is_partial=True)
        # The KV cache may hold less than the model's context.
        lengths = [card.max_model_len and card.max_model_len - _draft_tokens(info), info.get("max_req_input_len")]
        advice = [_CUMULATIVE] * (info.get("incremental_streaming_output") is False)
        advice += [_TRUNCATES] * bool(info.get("allow_auto_truncate"))
        length = min(filter(None, lengths), default=None)
        return Description(
            card.id,
            length,
            info.get("version"),
            advice=" ".join(advice),
            ranks=_ranks(info),
            priority_sign=_priority_sign(info),
        )

    def grammar_format(self) -> GrammarFormat:
        return "tag-by-id" if (self._release or ()) >= _FIRST_WITH_SAFE_TOKEN_TAGS else "tag-by-text"

    def body(self, generation: Generation) -> dict[str, Any]:
        sampling = generation.sampling
        parameters = {
            "max_new_tokens": generation.max_tokens,
            "stop_token_ids": stop_ids(sampling),
            "top_k": sampling.top_k or -1,
            "repetition_penalty": sampling.repetition_penalty,
            **shared_sampling(sampling),
        }
        if generation.stream_interval > 1:
            parameters["stream_interval"] = generation.stream_interval
        if sampling.min_tokens:
            parameters["min_new_tokens"] = min(sampling.min_tokens, generation.max_tokens)
        if sampling.seed is not None:
            parameters["sampling_seed"] = sampling.seed
        if generation.grammar:
            parameters["structural_tag"] = generation.grammar
        body = {"input_ids": generation.prompt.as_json(), "stream": True, "sampling_params": parameters}
        if sign := self.description.priority_sign:
            # Without one, a request would come after all that have one.
            body["priority"] = sign * sampling.engine_priority
        elif sampling.priority:
            raise Unsupported("'priority' needs SGLang to run with --enable-priority-scheduling.", param="priority")
        if self.description.is_lora:
            body["lora_path"] = self.description.model
        if self.description.rank is not None:
            # Early releases ignore this. They read `data_parallel_rank`, but crash if that is out of range.
            body["routed_dp_rank"] = self.description.rank
        if generation.cache_salt:
            # Older releases know only the second name, and ignore the first.
            body |= {"cache_salt": generation.cache_salt, "extra_key": generation.cache_salt}
        if sampling.top_logprobs is not None:
            body |= {"return_logprob": True, "top_logprobs_num": sampling.top_logprobs}
        if generation.prompt_logprobs is not None:
            alternatives = max(generation.prompt_logprobs, sampling.top_logprobs or 0)
            body |= {"return_logprob": True, "top_logprobs_num": alternatives, "logprob_start_len": 0, "stream": False}
        return body

    def frame_reader(self, generation: Generation) -> FrameReader:
        return _Reader(generation)


ADAPTER = Sglang


def _ranks(info: dict[str, Any]) -> tuple[int, ...]:
    """Under elastic expert parallelism a rank may be inactive, and a request for it raises in SGLang's controller."""
    count = len(info.get("internal_states") or ())
    return tuple(range(count)) if count > 1 and not info.get("elastic_ep_backend") else ()


def _priority_sign(info: dict[str, Any]) -> int | None:
    if not info.get("enable_priority_scheduling"):
        return None
    return 1 if info.get("schedule_low_priority_values_first") else -1


def _draft_tokens(info: dict[str, Any]) -> int:
    """EAGLE keeps these in the context. Before 1.0, `max_req_input_len` does not allow for them."""
    if info.get("speculative_algorithm") not in _EAGLE_ALGORITHMS:
        return 0
    tree = (info.get("speculative_eagle_topk") or 0) * (info.get("speculative_num_steps") or 0)
    return max(tree, info.get("speculative_num_draft_tokens") or 0, info.get("max_speculative_num_draft_tokens") or 0)


class _TokenList(Generic[T]):
    """One of a frame's lists that have an entry for each token.

    By default such a list is cumulative, and under load it may run ahead of the frame's own count of tokens. With a
    server flag it holds only the new entries. The second frame shows which.
    """

    def __init__(self, name: str, decode: Callable[[Any], list[T] | None]) -> None:
        self._key = b'"%b":' % name.encode()
        self._decode = decode
        self._is_cumulative = False
        # How many bytes between its brackets the next frame will repeat.
        self._repeated = 0
        self._taken = 0
        self.waiting: list[T] = []

    def without_repeats(self, frame: bytes) -> bytes:
        """Even skipping the old entries as JSON would cost more than receiving them."""
        if not self._is_cumulative or (key := frame.find(self._key)) < 0:
            return frame
        start = frame.index(b"[", key) + 1
        end = start + self._repeated
        if frame.startswith(b",", end):
            end, self._repeated = end + 1, self._repeated + 1
        elif not frame.startswith(b"]", end):
            # The frame of an abort may hold less.
            return frame
        return frame[:start] + frame[end:]

    def add(self, raw: Raw, total: int) -> None:
        entries = self._decode(raw) or []
        if self._is_cumulative:
            self._repeated += len(raw) - len(b"[]")
        elif self._taken and len(entries) >= total:
            self._is_cumulative, self._repeated = True, len(raw) - len(b"[]")
            del entries[: self._taken + len(self.waiting)]
        self.waiting += entries

    def take(self, count: int) -> list[T]:
        taken, self.waiting = self.waiting[:count], self.waiting[count:]
        self._taken += len(taken)
        return taken


class _Reader:
    def __init__(self, generation: Generation) -> None:
        self._prompt = generation.prompt
        self._top_logprobs = generation.sampling.top_logprobs
        self._prompt_logprobs = generation.prompt_logprobs
        self._ids = _TokenList("output_ids", _decode_ids)
        self._scores = _TokenList("output_token_logprobs", _decode_scores)
        self._tops = _TokenList("output_top_logprobs", _decode_tops)
        self._seen = 0

    def __call__(self, frame: bytes, batch: Batch) -> None:
        frame = self._ids.without_repeats(frame)
        if self._top_logprobs is not None:
            frame = self._tops.without_repeats(self._scores.without_repeats(frame))
        parsed = _decode(frame)
        if (meta := parsed.meta_info) is None:
            raise error_from(frame)
        finish = _finish(meta.finish_reason) if meta.finish_reason else None
        total, new = meta.completion_tokens, meta.completion_tokens - self._seen
        self._ids.add(parsed.output_ids, total)
        if not self._seen:
            self._check_start(meta)
        if len(ids := self._ids.take(new)) < new:
            raise EngineFailure("The engine sent fewer token ids than it counts.")
        if self._top_logprobs is not None:
            batch.logprobs += self._logprobs(ids, meta, self._top_logprobs)
        if self._prompt_logprobs is not None:
            tops = meta.input_top_logprobs or repeat(Raw(b"null"))
            batch.prompt_logprobs = map(self._scored, count(), meta.input_token_logprobs or (), tops)
        batch.ids += ids
        batch.cached, batch.finish = meta.cached_tokens, finish
        batch.count += new
        self._seen = total

    def _scored(self, position: int, own: Raw, alternatives: Raw) -> PromptLogprob | None:
        """SGLang gives no rank, so it is known only of a token that is among the alternatives."""
        if position == 0:
            return None
        value, token, _ = _decode_score(own)
        top = ((other, chance) for chance, other, _ in _decode_scores(alternatives) or ())
        scored = logprob(token, value, top, self._prompt_logprobs or 0)
        return with_rank(scored, scored.top_ids.index(token) + 1 if token in scored.top_ids else None)

    def _check_start(self, meta: _Meta) -> None:
        if meta.prompt_tokens and meta.prompt_tokens < self._prompt.count:
            raise ContextOverflow(f"the engine cut the prompt of {self._prompt.count} tokens to {meta.prompt_tokens}.")
        ids = self._ids.waiting
        has_echo_length = len(ids) == _ECHOED_IDS + meta.completion_tokens
        if has_echo_length and self._prompt.listing.endswith(PackedIds.of(ids[:_ECHOED_IDS]).listing):
            self._ids.take(_ECHOED_IDS)

    def _logprobs(self, ids: list[int], meta: _Meta, keep: int) -> list[Logprob]:
        self._scores.add(meta.output_token_logprobs, meta.completion_tokens)
        self._tops.add(meta.output_top_logprobs, meta.completion_tokens)
        if len(scores := self._scores.take(len(ids))) < len(ids):
            raise EngineFailure("The engine sent no log probabilities.")
        tops = self._tops.take(len(ids)) or [None] * len(ids)
        return [
            logprob(token, score[0], ((other, chance) for chance, other, _ in top or ()), keep)
            for token, score, top in zip(ids, scores, tops, strict=True)
        ]


def _finish(reason: _Finish) -> Literal["stop", "length"]:
    """Both kinds of failure come with a made-up stop token."""
    if reason.matched == "NaN happened":
        raise EngineFailure("The engine failed: the model's output was not a number (NaN).")
    if reason.type not in ("stop", "length"):
        raise engine_error(reason.message or "it gave up the generation", reason.status_code)
    return "stop" if reason.type == "stop" else "length"
