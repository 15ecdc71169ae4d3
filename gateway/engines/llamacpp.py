"""llama.cpp's server, through `/completion`."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.errors import EngineFailure, EngineUnavailable
from gateway.core.events import Logprob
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
from gateway.engines.connection import Connection, error_from
from gateway.harmony import tokenizer
from gateway.harmony.markers import FIRST_SPECIAL, VOCABULARY_SIZE, spelling

# Without this list the last frame echoes the prompt's text.
_RESPONSE_FIELDS = ("stop", "stop_type", "tokens_predicted", "timings")
# Seeds are 32 bits, and the highest stands for a random one.
_SEEDS = 2**32 - 1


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


_decode = msgspec.json.Decoder(_Frame).decode


class LlamaCpp(Engine):
    kind = "llamacpp"
    path = "/completion"
    # It announces keep-alive, but may close the connection after a stream.
    reuses_connections = False
    # Only a stream keeps the tokens before an error, and ends at once on a hang-up.
    always_streams = True
    can_start_inside_a_character = False

    @classmethod
    async def describe(cls, connection: Connection, card: dict[str, Any]) -> Description:
        meta = card.get("meta") or {}
        if meta.get("n_vocab", VOCABULARY_SIZE) < VOCABULARY_SIZE:
            raise EngineUnavailable(f"The engine's model {card['id']!r} does not have gpt-oss's vocabulary.")
        # `/v1/models` is open to all, so this is also where a wrong key shows.
        props = await connection.ask("/props") or {}
        context_length = meta.get("n_ctx") or props.get("default_generation_settings", {}).get("n_ctx")
        return Description(card["id"], context_length, props.get("build_info"), props.get("total_slots"))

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
            "response_fields": _RESPONSE_FIELDS,
            "top_k": sampling.top_k,
            "repeat_penalty": sampling.repetition_penalty,
            **shared_sampling(sampling),
        }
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


class _Reader:
    def __init__(self, generation: Generation) -> None:
        self._top_logprobs = generation.sampling.top_logprobs
        self._seen = 0

    def __call__(self, frame: bytes, batch: Batch) -> None:
        parsed = _decode(frame)
        if parsed.stop is None:
            raise error_from(frame)
        ids = parsed.tokens
        if parsed.stop:
            batch.finish = "length" if parsed.stop_type == "limit" else "stop"
            batch.cached = parsed.timings.cache_n if parsed.timings else 0
        elif ids and parsed.tokens_predicted - self._seen > len(ids):
            ids = _with_dropped_ids(ids, msgspec.json.decode(bytes(parsed.content).decode(errors="replace")))
        self._seen = batch.generated = parsed.tokens_predicted
        batch.ids += ids
        if self._top_logprobs is not None and ids:
            batch.logprobs += _logprobs(ids, parsed, self._top_logprobs)


def _with_dropped_ids(ids: list[int], content: str) -> list[int]:
    """A token that ends inside a character gets no frame. Its bytes come in the text of the next one."""
    if ids[-1] < FIRST_SPECIAL:
        return tokenizer.encode(content)
    return [*tokenizer.encode(content.removesuffix(spelling(ids[-1]))), ids[-1]]


def _logprobs(ids: list[int], frame: _Frame, keep: int) -> list[Logprob | None]:
    """Only the last token of a split character is scored, streamed or not. Its entry stands for the whole text."""
    if not frame.completion_probabilities:
        raise EngineFailure("The engine sent no log probabilities.")
    own = frame.completion_probabilities[-1]
    scored = logprob(own.id, own.logprob, ((other.id, other.logprob) for other in own.top_logprobs), keep)
    scored.token = b"".join(map(tokenizer.spell, ids))
    return [*[None] * (len(ids) - 1), scored]
