"""SGLang, through `/generate`."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateway.core.errors import EngineFailure, EngineUnavailable
from gateway.engines.base import (
    Batch,
    Description,
    Engine,
    FrameReader,
    Generation,
    GrammarFormat,
    logprob,
    shared_sampling,
)
from gateway.engines.connection import Connection, engine_error, error_from
from gateway.harmony.markers import START, STOPS, spelling

# The first to pin xgrammar 0.2.9. Earlier ones mix up cached token-level tags.
_FIRST_WITH_SAFE_TOKEN_TAGS = (1, 0, 1)
_CUMULATIVE = "Start it with --incremental-streaming-output: each frame now repeats the whole reply."


class _Finish(Struct):
    type: str
    message: str | None = None
    status_code: int | None = None


class _Meta(Struct):
    completion_tokens: int = 0
    cached_tokens: int | None = None
    finish_reason: _Finish | None = None
    output_token_logprobs: list[Raw] | None = None
    output_top_logprobs: list[Raw] | None = None


class _Frame(Struct):
    meta_info: _Meta | None = None
    output_ids: Raw = Raw(b"[]")


_Scored = tuple[float | None, int, Any]
_decode = msgspec.json.Decoder(_Frame).decode
_decode_scored = msgspec.json.Decoder(_Scored).decode
_decode_top = msgspec.json.Decoder(list[_Scored] | None).decode


class Sglang(Engine):
    kind = "sglang"
    path = "/generate"
    # `/health` generates a token.
    health_path = "/ready"

    @classmethod
    async def describe(cls, connection: Connection, card: dict[str, Any]) -> Description:
        # An id outside its model makes SGLang exit, so a model of another family must never get a prompt.
        spelled = await connection.ask("/detokenize", {"tokens": [START], "skip_special_tokens": False}) or {}
        if spelled.get("text", spelling(START)) != spelling(START):
            raise EngineUnavailable(f"The engine's model {card['id']!r} does not have gpt-oss's vocabulary.")
        info = await connection.ask("/server_info") or await connection.ask("/get_server_info") or {}
        # The KV cache may hold less than the model's context.
        lengths = [length for length in (card.get("max_model_len"), info.get("max_req_input_len")) if length]
        advice = _CUMULATIVE if info.get("incremental_streaming_output") is False else ""
        return Description(card["id"], min(lengths, default=None), info.get("version"), advice=advice)

    def grammar_format(self) -> GrammarFormat:
        return "tag-by-id" if (self.release() or ()) >= _FIRST_WITH_SAFE_TOKEN_TAGS else "tag-by-text"

    def body(self, generation: Generation) -> dict[str, Any]:
        sampling = generation.sampling
        parameters = {
            "max_new_tokens": generation.max_tokens,
            "stop_token_ids": STOPS,
            "top_k": sampling.top_k or -1,
            "repetition_penalty": sampling.repetition_penalty,
            **shared_sampling(sampling),
        }
        if generation.stream and generation.stream_interval > 1:
            parameters["stream_interval"] = generation.stream_interval
        if sampling.seed is not None:
            parameters["sampling_seed"] = sampling.seed
        if generation.grammar:
            parameters["structural_tag"] = generation.grammar
        body = {"input_ids": generation.prompt.as_json(), "stream": generation.stream, "sampling_params": parameters}
        if generation.cache_salt:
            # Older releases know only the second name, and ignore the first.
            body |= {"cache_salt": generation.cache_salt, "extra_key": generation.cache_salt}
        if sampling.top_logprobs is not None:
            body |= {"return_logprob": True, "top_logprobs_num": sampling.top_logprobs}
        return body

    def frame_reader(self, generation: Generation) -> FrameReader:
        return _Reader(generation.sampling.top_logprobs)


class _Reader:
    """Frames repeat all ids so far, or with a server flag hold only the new ones. Either way those are the last."""

    def __init__(self, top_logprobs: int | None) -> None:
        self._top_logprobs = top_logprobs
        self._seen = 0

    def __call__(self, frame: bytes, batch: Batch) -> None:
        parsed = _decode(frame)
        if (meta := parsed.meta_info) is None:
            raise error_from(frame)
        if finish := meta.finish_reason:
            # An abort comes with a made-up stop token.
            if finish.type not in ("stop", "length"):
                raise engine_error(finish.message or "it gave up the generation", finish.status_code)
            batch.finish = "stop" if finish.type == "stop" else "length"
        batch.cached = meta.cached_tokens
        new = meta.completion_tokens - self._seen
        if new <= 0:
            return
        self._seen += new
        ids = [int(token) for token in bytes(parsed.output_ids)[1:-1].rsplit(b",", new)[-new:] if token]
        batch.ids += ids
        batch.generated = self._seen
        if self._top_logprobs is not None and ids:
            if not meta.output_token_logprobs:
                raise EngineFailure("The engine sent no log probabilities.")
            tops = (meta.output_top_logprobs or [])[-len(ids) :] or [Raw(b"null")] * len(ids)
            for token, own, top in zip(ids, meta.output_token_logprobs[-len(ids) :], tops, strict=True):
                others = ((other, chance) for chance, other, _ in _decode_top(top) or ())
                batch.logprobs.append(logprob(token, _decode_scored(own)[0], others, self._top_logprobs))
