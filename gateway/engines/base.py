"""What all engines share: one request goes in, and batches of ids come out."""

import asyncio
import random
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, ClassVar, Literal, Protocol

from msgspec import Raw, Struct

from gateway.core.counters import SharedCounters
from gateway.core.errors import EngineFailure, EngineLost, EngineUnavailable
from gateway.core.events import LEAST_LOGPROB, Logprob, PromptLogprob
from gateway.core.options import Sampling
from gateway.core.token_ids import PackedIds
from gateway.engines.batching import Coalescer
from gateway.engines.traffic import Reply, Traffic
from gateway.engines.transport import Exchange, Transport
from gateway.harmony.markers import STOPS

GrammarFormat = Literal["tag-by-id", "tag-by-text", "gbnf"]

# A longer read becomes several batches, so that a backlog does not hold up other streams.
_BATCH_BYTES = 2**14


class Generation(Struct):
    """Says what an engine is to generate. Its reply is streamed, since only tokens show that it goes on."""

    prompt: PackedIds
    max_tokens: int
    sampling: Sampling
    stream_interval: int = 1
    # Whether single tokens may wait for others under load.
    may_gather: bool = True
    # Its text as a JSON string. It is long and cached, so it is escaped once and not for each request.
    grammar: Raw | None = None
    # How many alternatives to report beside the score of each of the prompt's tokens; None scores nothing.
    # Such a reply has one token and is not streamed: vLLM streams no ranks, and SGLang repeats them in each frame.
    prompt_logprobs: int | None = None
    # Prompts with different salts share no cache. Empty for none.
    cache_salt: str = ""
    # Whether another engine would take over, given whether this one has sent a token.
    may_move: Callable[[bool], bool] | None = None
    # The client's request, and its trace. They let the engine's log and spans be matched with the gateway's.
    request_id: str = ""
    traceparent: str | None = None


class Batch(Struct, gc=False):
    """A batch holds what one read from the engine gave."""

    ids: list[int] = []
    # How many the engine sampled for them. llama.cpp does not send every id.
    count: int = 0
    # One for each id, if they were asked for. None where the engine gave none.
    logprobs: list[Logprob | None] = []
    cached: int | None = None
    finish: Literal["stop", "length"] | None = None
    # The places among `ids` of those that the engine did not send, and that were encoded again from its text.
    rebuilt: list[int] = []
    # The engine has said that it is still reading the prompt.
    is_reading: bool = False
    # One for each of the prompt's ids. There may be very many, so each is parsed only when it is read.
    prompt_logprobs: Iterable[PromptLogprob | None] = ()
    # The engine took a grammar.
    is_constrained: bool = False
    # The ids spell U+FFFD, in place of a token at which the engine gave up.
    replaces_invalid_text: bool = False


class ModelMeta(Struct, frozen=True):
    """Holds what llama.cpp adds to a model's card."""

    n_vocab: int | None = None
    n_ctx: int | None = None


class ModelCard(Struct, frozen=True):
    """Holds the part of an entry of `/v1/models` that stays the same until the engine is set up differently."""

    id: str
    owned_by: str | None = None
    root: str | None = None
    # The base model of a LoRA adapter.
    parent: str | None = None
    max_model_len: int | None = None
    meta: ModelMeta | None = None
    # Where llama.cpp lists a model's other names. The other engines give each name a card.
    aliases: tuple[str, ...] | None = None


class Description(Struct, frozen=True):
    """Holds what an engine has said about itself and its model."""

    model: str
    context_length: int | None = None
    version: str | None = None
    # How many replies it generates at once, where it says so.
    slots: int | None = None
    # For the operator, about its flags.
    advice: str = ""
    # How it could be started to spend less CPU. Only the doctor says this.
    speed_advice: str = ""
    # vLLM's route for tokens in and tokens out is on.
    has_token_route: bool = False
    is_lora: bool = False
    # The data-parallel ranks, if a request can choose among several. None if only `find_ranks` can tell.
    ranks: tuple[int, ...] | None = ()
    # The one of them that this adapter's requests go to. With none, the engine chooses.
    rank: int | None = None
    # The size of a KV cache that all replies share, where they fail if they outgrow it together.
    cache_tokens: int | None = None
    # What a priority is multiplied by, for an engine that schedules by it only if it was started so.
    priority_sign: int | None = None
    # The engine was too slow to say all of it.
    is_partial: bool = False


class FrameReader(Protocol):
    """Reads one reply in an engine's own format."""

    def __call__(self, frame: bytes, batch: Batch) -> None:
        """Adds a frame to `batch`. If it raises, it has added no id without its log probability."""


class Engine(ABC):
    """An adapter for one kind of engine fills in how it is described, what it is sent, and how its frames are read."""

    kind: ClassVar[str]
    path: ClassVar[str]
    health_path: ClassVar[str] = "/health"
    reuses_connections: ClassVar[bool] = True
    can_start_inside_a_character: ClassVar[bool] = True
    has_cache_salt: ClassVar[bool] = True
    # Each slot remembers only its last prompt, and a request that runs beside it can't use that.
    caches_by_slot: ClassVar[bool] = False
    # The field of the body for a request's id, where the engine does not read the header.
    id_field: ClassVar[str | None] = None
    # The header that picks a data-parallel rank, where the body does not.
    rank_header: ClassVar[str | None] = None
    # For the doctor's advice.
    context_flag: ClassVar[str]
    cache_advice: ClassVar[str]

    def __init__(
        self, transport: Transport, description: Description, traffic: Traffic, counters: SharedCounters
    ) -> None:
        self.description = description
        self.context_length = description.context_length or 0
        self._release = release_of(description.version)
        self._transport = transport
        self._traffic = traffic
        self._counters = counters

    @classmethod
    @abstractmethod
    async def describe(cls, transport: Transport, card: ModelCard) -> Description:
        """Raises `other_family` unless the model has gpt-oss's vocabulary."""

    @classmethod
    async def find_ranks(cls, transport: Transport, card: ModelCard) -> tuple[int, ...] | None:
        """Returns the data-parallel ranks of an engine that does not describe them, or None if no answer came."""
        return ()

    @abstractmethod
    def grammar_format(self) -> GrammarFormat | None:
        """None where a grammar would not hold from the first token."""

    @abstractmethod
    def body(self, generation: Generation) -> dict[str, Any]: ...

    @abstractmethod
    def frame_reader(self, generation: Generation) -> FrameReader: ...

    def path_for(self, generation: Generation) -> str:
        return self.path

    async def generate(self, generation: Generation) -> AsyncGenerator[Batch]:
        """Closing the generator closes the connection, which is how each engine is told to stop."""
        read, traffic, exchange = self.frame_reader(generation), self._traffic, self._post(generation)
        reply = Reply(exchange, generation.prompt.count, generation.may_move)
        is_streamed, is_constrained = generation.prompt_logprobs is None, generation.grammar is not None
        splitter = _FrameSplitter() if is_streamed else _OneFrame()
        finished, coalescer = False, Coalescer(traffic.token_rate)
        traffic.open(reply)
        try:
            async with exchange:
                if exchange.status != 200:
                    raise await exchange.error()
                async for chunk in exchange if is_streamed else _in_one_chunk(exchange):
                    is_batched = True
                    for frames in splitter.feed(chunk):
                        batch = Batch(is_constrained=is_constrained)
                        try:
                            for frame in frames:
                                read(frame, batch)
                        finally:
                            # Tokens that came in one read with an error still reach the client.
                            if batch.ids or batch.finish or batch.cached is not None:
                                finished = finished or batch.finish is not None
                                reply.tokens += len(batch.ids)
                                reply.silence, reply.is_waiting, traffic.has_spoken = 0.0, False, True
                                yield batch
                                reply.is_waiting = True
                            elif batch.is_reading:
                                traffic.has_spoken = True
                        is_batched = len(batch.ids) > len(frames)
                    wait = coalescer.seconds_to_wait(reply.tokens, is_batched=is_batched)
                    # After a long read, more is likely to be waiting already.
                    if wait and generation.may_gather and not finished and len(chunk) <= _BATCH_BYTES:
                        await asyncio.sleep(wait)
        except ValueError as error:
            raise EngineFailure(f"The engine's reply is not in {self.kind}'s format.") from error
        finally:
            traffic.close(reply)
        if not finished:
            raise EngineLost("The engine's reply ended before the generation did.")

    def _post(self, generation: Generation) -> Exchange:
        body, headers = self.body(generation), {} if self.reuses_connections else {"connection": "close"}
        if generation.request_id:
            headers["x-request-id"] = _id_for_engine(generation.request_id)
            if self.id_field:
                body[self.id_field] = headers["x-request-id"]
        if generation.traceparent:
            headers["traceparent"] = generation.traceparent
        if self.rank_header and self.description.rank is not None:
            headers[self.rank_header] = str(self.description.rank)
        return self._transport.post(self.path_for(generation), body, headers)


class _FrameSplitter:
    """Cuts out the data of server-sent events. One may span many reads, since vLLM echoes the prompt."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> list[list[bytes]]:
        """Returns the frames that this read completes, in a list for each batch."""
        # Finding the end of a long first line is many times faster than splitting at it.
        first, line_break, others = chunk.partition(b"\n")
        self._unfinished.append(first)
        if not line_break:
            return []
        *lines, rest = b"".join(self._unfinished), *others.split(b"\n")
        self._unfinished = [rest] if rest else []
        frames = [line[5:] for line in lines if line[:5] == b"data:" and b"[DONE]" not in line[:13]]
        if len(others) <= _BATCH_BYTES:
            return [frames]
        size = max(1, len(frames) * _BATCH_BYTES // len(others))
        return [frames[start : start + size] for start in range(0, len(frames), size)]


class _OneFrame(_FrameSplitter):
    """Takes the body of a reply that is not streamed for its only frame."""

    def feed(self, chunk: bytes) -> list[list[bytes]]:
        return [[chunk]]


async def _in_one_chunk(exchange: Exchange) -> AsyncGenerator[bytes]:
    yield await exchange.read()


def _id_for_engine(request_id: str) -> str:
    """Clients choose request ids, and engines act on them.

    vLLM and SGLang need each to be unique, and SGLang aborts all that start with an aborted one: hence the random end.
    SGLang drops one that starts with HEALTH_CHECK when busy, and vLLM's KV connectors read `host:port` out of one.
    """
    return f"hg-{request_id.replace(':', '-')}-{random.getrandbits(48):012x}"


def release_of(version: str | None) -> tuple[int, ...] | None:
    found = re.match(r"v?(\d+)\.(\d+)(?:\.(\d+))?", version or "")
    return tuple(int(part or 0) for part in found.groups()) if found else None


def other_family(card: ModelCard) -> EngineUnavailable:
    return EngineUnavailable(f"The engine's model {card.id!r} does not have gpt-oss's vocabulary.")


def logprob(token: int, value: float | None, top: Iterable[tuple[int, float | None]], keep: int) -> Logprob:
    ranked = sorted([(other, _finite(chance)) for other, chance in top], key=itemgetter(1), reverse=True)[:keep]
    ids, values = zip(*ranked, strict=True) if ranked else ((), ())
    return Logprob((token,), _finite(value), array("I", ids), array("d", values))


def with_rank(scored: Logprob, rank: int | None) -> PromptLogprob:
    return PromptLogprob(scored.ids, scored.value, scored.top_ids, scored.top_values, rank)


def _finite(value: float | None) -> float:
    return LEAST_LOGPROB if value is None else max(value, LEAST_LOGPROB)


def stop_ids(sampling: Sampling) -> Sequence[int]:
    return sampling.stop_token_ids if sampling.ignore_eos else (*STOPS, *sampling.stop_token_ids)


def shared_sampling(sampling: Sampling) -> dict[str, Any]:
    """The fields that all three engines name alike."""
    fields: dict[str, Any] = {
        "temperature": sampling.temperature,
        # Zero means the likeliest token only, but vLLM and SGLang refuse it.
        "top_p": max(sampling.top_p, 1e-9),
        "min_p": sampling.min_p,
        "presence_penalty": sampling.presence_penalty,
        "frequency_penalty": sampling.frequency_penalty,
    }
    if sampling.ignore_eos:
        fields["ignore_eos"] = True
    if sampling.logit_bias:
        fields["logit_bias"] = sampling.logit_bias
    return fields
