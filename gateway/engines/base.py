"""What all engines share: one request goes in, and batches of ids come out."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any, ClassVar, Literal, Protocol

import httpx
import msgspec
from msgspec import Struct

from gateway.core.errors import EngineFailure, EngineLost, EngineStalled
from gateway.core.events import Logprob
from gateway.core.options import Sampling
from gateway.core.token_ids import PackedIds
from gateway.engines.batching import Coalescer
from gateway.engines.connection import FULL_READ, Connection, broken
from gateway.engines.traffic import Reply, Traffic
from gateway.harmony import tokenizer

GrammarFormat = Literal["tag-by-id", "tag-by-text", "gbnf"]

# What OpenAI reports for a token that has next to no chance.
_LEAST_LOGPROB = -9999.0


class Generation(Struct):
    prompt: PackedIds
    max_tokens: int
    sampling: Sampling
    # False only says that nobody waits for single tokens.
    stream: bool = True
    stream_interval: int = 1
    # Whether single tokens may wait for others under load.
    may_gather: bool = True
    grammar: str | None = None
    # Prompts with different salts share no cache. Empty for none.
    cache_salt: str = ""
    # Whether another engine would take over, given whether this one has sent a token.
    may_move: Callable[[bool], bool] | None = None


class Batch(Struct, gc=False):
    """What one read from the engine held."""

    ids: list[int] = []
    # One for each id, if they were asked for. None where the engine gave none.
    logprobs: list[Logprob | None] = []
    # The engine's own count of all tokens so far, where it differs from the ids that it sent.
    generated: int | None = None
    cached: int | None = None
    finish: Literal["stop", "length"] | None = None


class Description(Struct, frozen=True):
    model: str
    context_length: int | None = None
    version: str | None = None
    # How many replies it generates at once, where it says so.
    slots: int | None = None
    # For the operator, about a flag that it lacks.
    advice: str = ""


class FrameReader(Protocol):
    def __call__(self, frame: bytes, batch: Batch) -> None:
        """Adds a frame, or a whole reply, to `batch`. Raises the error that it holds."""


class Engine(ABC):
    kind: ClassVar[str]
    path: ClassVar[str]
    health_path: ClassVar[str] = "/health"
    reuses_connections: ClassVar[bool] = True
    always_streams: ClassVar[bool] = False
    can_start_inside_a_character: ClassVar[bool] = True

    def __init__(self, connection: Connection, description: Description, traffic: Traffic) -> None:
        self.connection = connection
        self.description = description
        self.context_length = description.context_length or 0
        self.traffic = traffic

    @classmethod
    @abstractmethod
    async def describe(cls, connection: Connection, card: dict[str, Any]) -> Description:
        """`card` is the model's entry in the engine's `/v1/models`."""

    @abstractmethod
    def grammar_format(self) -> GrammarFormat | None:
        """None where a grammar would not hold from the first token."""

    @abstractmethod
    def body(self, generation: Generation) -> dict[str, Any]: ...

    @abstractmethod
    def frame_reader(self, generation: Generation) -> FrameReader: ...

    def release(self) -> tuple[int, ...] | None:
        found = re.match(r"v?(\d+)\.(\d+)(?:\.(\d+))?", self.description.version or "")
        return tuple(int(part or 0) for part in found.groups()) if found else None

    async def generate(self, generation: Generation) -> AsyncGenerator[Batch]:
        """Closing the generator closes the connection, which is how each engine is told to stop."""
        read, traffic = self.frame_reader(generation), self.traffic
        reply, gatherer = Reply(generation.prompt.count, generation.may_move), Coalescer(traffic.pace)
        finished, frames = False, _FrameSplitter()
        traffic.open(reply)
        try:
            async with reply.deadline:
                body = msgspec.json.encode(self.body(generation))
                response = reply.response = await self.connection.post(self.path, body, reuse=self.reuses_connections)
                del body
            if not (generation.stream or self.always_streams):
                read(await self.connection.read(response), batch := Batch())
                finished, traffic.has_spoken, reply.is_waiting = batch.finish is not None, True, False
                yield batch
            else:
                async for chunk in self.connection.chunks(response):
                    batch, arrived = Batch(), frames.feed(chunk)
                    try:
                        for frame in arrived:
                            read(frame, batch)
                    finally:
                        # Tokens that came in one read with an error still reach the client.
                        if batch.ids or batch.finish or batch.cached is not None:
                            finished = finished or batch.finish is not None
                            reply.tokens += len(batch.ids)
                            reply.silence, reply.is_waiting, traffic.has_spoken = 0.0, False, True
                            yield batch
                            reply.is_waiting = True
                    wait = gatherer.seconds_to_wait(reply.tokens, is_batched=len(batch.ids) > len(arrived))
                    # A full read means that more is waiting already.
                    if wait and generation.may_gather and not finished and len(chunk) < FULL_READ:
                        await asyncio.sleep(wait)
        except (httpx.TransportError, TimeoutError, EngineLost) as error:
            if reply.is_stalled:
                raise EngineStalled(reply.silence) from error
            if isinstance(error, EngineLost):
                raise
            raise broken(error) from error
        except ValueError as error:
            raise EngineFailure(f"The engine's reply is not in {self.kind}'s format ({error}).") from error
        finally:
            traffic.close(reply)
            if reply.response:
                await reply.response.aclose()
        if not finished:
            raise EngineLost("The engine's reply ended before the generation did.")


class _FrameSplitter:
    """The data of server-sent events. One may span many reads, since vLLM echoes the prompt."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        self._unfinished.append(chunk)
        if b"\n" not in chunk:
            return []
        lines = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest] if (rest := lines.pop()) else []
        return [line[5:] for line in lines if line.startswith(b"data:") and b"[DONE]" not in line[:13]]


def logprob(token: int, value: float | None, top: Iterable[tuple[int, float | None]], keep: int) -> Logprob:
    ranked = sorted(((tokenizer.spell(other), _finite(chance)) for other, chance in top), key=lambda pair: -pair[1])
    return Logprob(tokenizer.spell(token), _finite(value), ranked[:keep])


def _finite(value: float | None) -> float:
    return _LEAST_LOGPROB if value is None else max(value, _LEAST_LOGPROB)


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
    if sampling.logit_bias:
        fields["logit_bias"] = sampling.logit_bias
    return fields
