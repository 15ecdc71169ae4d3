"""vLLM, through `/v1/completions` with `return_token_ids`, or through its Rust front end's route for tokens."""

import re
from functools import partial
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from gateway.core.errors import EngineBusy, EngineFailure, EngineRefusal
from gateway.core.events import Logprob, PromptLogprob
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
    release_of,
    shared_sampling,
    stop_ids,
    with_rank,
)
from gateway.engines.errors import UnknownRank, error_from
from gateway.engines.transport import Transport
from gateway.harmony.markers import START, spelling

_FIRST_WITH_IDS = (0, 10, 2)
# Up to 0.26, the gpt-oss reasoning parser holds a grammar back until the final channel opens. 0.27 does not tell the
# grammar of a request's stop ids, and so bans <|call|>.
_FIRST_WITH_TURN_GRAMMARS = (0, 28, 0)
# The first to pin xgrammar 0.2.9. Earlier ones mix up cached token-level tags.
_FIRST_WITH_SAFE_TOKEN_TAGS = (0, 35, 0)
# The first whose Rust front end was seen to pass everything on to the engine core, by both routes.
_FIRST_WITH_TESTED_RUST = (0, 36, 0)
# It neither echoes the prompt nor decodes the reply. The Python front end has it too, but there it would get round the
# operator's limit on a reply's length.
_TOKEN_ROUTE = "/inference/v1/generate"
_SPEED_ADVICE = (
    "vLLM 0.36 or later spends less CPU on each request if it is started with VLLM_USE_RUST_FRONTEND=auto and "
    "--enable-scale-out."
)
_NO_SUCH_RANK = 65535
_LONG_FRAME = 4096
# Inside a string these quotes would be escaped.
_ECHO = re.compile(rb'"prompt_token_ids": ?\[')


class _ScoredToken(Struct):
    token_id: int
    logprob: float | None
    top_logprobs: list["_ScoredToken"] = []


class _Logprobs(Struct):
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float | None] | None] = []
    # The route for tokens sends this in place of the other two.
    content: list[_ScoredToken] | None = None


class _Choice(Struct, gc=False):
    token_ids: list[int] | None = None
    text: str = ""
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _PromptDetails(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens_details: _PromptDetails | None = None


class _Frame(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


class _Candidate(Struct, gc=False):
    logprob: float | None
    rank: int = 0


class _ScoredChoice(_Choice):
    prompt_logprobs: list[Raw] | None = None


class _ScoredReply(Struct):
    choices: list[_ScoredChoice] | None = None
    # Here on the route for tokens, and otherwise in the choice.
    prompt_logprobs: list[Raw] | None = None
    usage: _Usage | None = None


_decode = msgspec.json.Decoder(_Frame).decode
_decode_scored = msgspec.json.Decoder(_ScoredReply).decode
_decode_candidates = msgspec.json.Decoder(dict[int, _Candidate] | None).decode


class Vllm(Engine):
    """Is the adapter for vLLM."""

    kind = "vllm"
    path = "/v1/completions"
    rank_header: ClassVar[str] = "x-data-parallel-rank"
    context_flag = "--max-model-len"
    cache_advice = "Start vLLM with --enable-prompt-tokens-details, and without --no-enable-prefix-caching."

    @classmethod
    async def describe(cls, transport: Transport, card: ModelCard) -> Description:
        marker = {"model": card.id, "prompt": spelling(START), "add_special_tokens": False}
        encoded = await transport.ask_optional("/tokenize", marker)
        if encoded and encoded.get("tokens", [START]) != [START]:
            raise other_family(card)
        versions = await transport.ask("/version") or {}
        version, refusal = versions.get("version"), None
        is_partial = encoded is None
        if "rust_frontend_version" in versions and (release_of(version) or ()) >= _FIRST_WITH_TESTED_RUST:
            # An empty prompt costs the engine nothing. The route refuses it if it is on, and gives a 403 if it is off.
            refusal = await transport.ask_for_error(_TOKEN_ROUTE, {"token_ids": [], "sampling_params": {}}, {})
            is_partial |= refusal is None or isinstance(refusal, EngineBusy)
        is_on = isinstance(refusal, EngineRefusal) and "token_ids" in refusal.message
        advice = "" if is_on else _SPEED_ADVICE
        return Description(
            card.id,
            card.max_model_len,
            version,
            ranks=None,
            speed_advice=advice,
            has_token_route=is_on,
            is_partial=is_partial,
        )

    def path_for(self, generation: Generation) -> str:
        # The route for tokens can't parse the keys of `logit_bias`.
        return _TOKEN_ROUTE if self.description.has_token_route and not generation.sampling.logit_bias else self.path

    @classmethod
    async def find_ranks(cls, transport: Transport, card: ModelCard) -> tuple[int, ...] | None:
        """vLLM names its ranks only when it refuses one. A release that ignores the header generates one token."""
        body = {"model": card.id, "prompt": [START], "max_tokens": 1}
        refusal = await transport.ask_for_error(cls.path, body, {cls.rank_header: str(_NO_SUCH_RANK)})
        if refusal is None or isinstance(refusal, EngineBusy):
            return None
        return refusal.ranks if isinstance(refusal, UnknownRank) and len(refusal.ranks) > 1 else ()

    def grammar_format(self) -> GrammarFormat | None:
        release = self._release
        # A build from source without tags calls itself 0.1.dev.
        if release is None or release < _FIRST_WITH_IDS:
            return "tag-by-text"
        if release < _FIRST_WITH_TURN_GRAMMARS:
            return None
        return "tag-by-id" if release >= _FIRST_WITH_SAFE_TOKEN_TAGS else "tag-by-text"

    def body(self, generation: Generation) -> dict[str, Any]:
        prompt, parameters = generation.prompt.as_json(), _sampling_params(generation)
        body: dict[str, Any] = {"model": self.description.model}
        if generation.prompt_logprobs is None:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        else:
            body["stream"] = False
        if generation.sampling.engine_priority:
            body["priority"] = generation.sampling.engine_priority
        if generation.cache_salt:
            body["cache_salt"] = generation.cache_salt
        if self.path_for(generation) == _TOKEN_ROUTE:
            return body | {"token_ids": prompt, "sampling_params": parameters}
        if "logprobs" in parameters:
            body["return_tokens_as_token_ids"] = True
        return body | parameters | {"prompt": prompt, "return_token_ids": True, "top_k": parameters["top_k"] or -1}

    def frame_reader(self, generation: Generation) -> FrameReader:
        if generation.prompt_logprobs is not None:
            return partial(_read_scored, generation)
        return partial(_read, generation.sampling.top_logprobs)


ADAPTER = Vllm


def _sampling_params(generation: Generation) -> dict[str, Any]:
    sampling = generation.sampling
    parameters = {
        "max_tokens": generation.max_tokens,
        "stop_token_ids": stop_ids(sampling),
        "top_k": sampling.top_k,
        "repetition_penalty": sampling.repetition_penalty,
        **shared_sampling(sampling),
    }
    if generation.stream_interval > 1:
        parameters["stream_interval"] = generation.stream_interval
    if sampling.min_tokens:
        parameters["min_tokens"] = min(sampling.min_tokens, generation.max_tokens)
    if sampling.seed is not None:
        parameters["seed"] = sampling.seed
    if sampling.top_logprobs is not None:
        parameters["logprobs"] = sampling.top_logprobs
    if generation.prompt_logprobs is not None:
        parameters["prompt_logprobs"] = generation.prompt_logprobs
    if generation.grammar:
        parameters["structured_outputs"] = {"structural_tag": generation.grammar}
    return parameters


def _read(top_logprobs: int | None, frame: bytes, batch: Batch) -> None:
    _add(_decode(frame if len(frame) < _LONG_FRAME else _without_echo(frame)), top_logprobs, frame, batch)


def _read_scored(generation: Generation, body: bytes, batch: Batch) -> None:
    _add(parsed := _decode_scored(body), generation.sampling.top_logprobs, body, batch)
    rows = parsed.prompt_logprobs or (parsed.choices and parsed.choices[0].prompt_logprobs) or []
    batch.prompt_logprobs = map(partial(_scored, generation.prompt_logprobs or 0), generation.prompt.unpacked(), rows)


def _scored(keep: int, token: int, row: Raw) -> PromptLogprob | None:
    if (candidates := _decode_candidates(row)) is None:
        return None
    # Equal values are common, and their ranks say which of them the engine counts among the best.
    top = [(other, each.logprob) for other, each in sorted(candidates.items(), key=lambda item: item[1].rank)]
    return with_rank(logprob(token, candidates[token].logprob, top, keep), candidates[token].rank)


def _add(parsed: _Frame | _ScoredReply, top_logprobs: int | None, frame: bytes, batch: Batch) -> None:
    if parsed.choices is None:
        raise error_from(frame)
    for choice in parsed.choices:
        if choice.token_ids:
            if top_logprobs is not None:
                batch.logprobs += _logprobs(choice.token_ids, choice.logprobs, top_logprobs)
            batch.ids += choice.token_ids
            batch.count += len(choice.token_ids)
        elif choice.token_ids is None and choice.text:
            raise EngineFailure("The engine sent text but no token ids; vLLM has them from 0.10.2.")
        if reason := choice.finish_reason:
            if reason not in ("stop", "length", "repetition"):
                raise EngineFailure(f"The engine gave up the generation (finish reason {reason!r}).")
            batch.finish = "stop" if reason == "stop" else "length"
    if parsed.usage and parsed.usage.prompt_tokens_details:
        batch.cached = parsed.usage.prompt_tokens_details.cached_tokens


def _without_echo(frame: bytes) -> bytes:
    """The prompt can't be left out of the reply, and even skipping it as JSON takes a millisecond."""
    found = _ECHO.search(frame)
    end = frame.find(b"]", found.end()) if found else -1
    return frame[: found.end()] + frame[end:] if found and end >= 0 else frame


def _logprobs(ids: list[int], reported: _Logprobs | None, keep: int) -> list[Logprob]:
    if reported is None:
        raise EngineFailure("The engine sent no log probabilities.")
    if reported.content is not None:
        return [
            logprob(token, each.logprob, ((other.token_id, other.logprob) for other in each.top_logprobs), keep)
            for token, each in zip(ids, reported.content, strict=True)
        ]
    return [
        logprob(
            token, value, ((int(name.removeprefix("token_id:")), chance) for name, chance in (top or {}).items()), keep
        )
        for token, value, top in zip(ids, reported.token_logprobs, reported.top_logprobs, strict=True)
    ]
