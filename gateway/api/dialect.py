"""What an API must provide for the pipeline to serve it."""

from collections.abc import AsyncGenerator, Callable
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from gateway.api.fields import GenerationRequest
from gateway.core.context import RequestContext
from gateway.core.conversation import Conversation
from gateway.core.errors import GatewayError
from gateway.core.options import TurnOptions
from gateway.generation.raw_runner import RawRunner
from gateway.generation.raw_state import RawRequest
from gateway.turn.runner import Turns


class Reply(Protocol):
    """Encodes the events of one request's turns. Nothing is generated until `whole` or `stream` is called."""

    @property
    def id(self) -> str: ...

    async def whole(self) -> object:
        """Returns the reply's JSON."""

    def stream(self) -> AsyncGenerator[bytes]:
        """Yields server-sent events. What fails before the first of them has its own status."""

    def failure(self, error: GatewayError) -> bytes:
        """Returns the last events of a stream that has failed."""

    def keep_alive(self) -> bytes:
        """Returns what shows that a silent stream is alive, or nothing while its status must still wait."""


RequestT = TypeVar("RequestT", bound=GenerationRequest)
ReplyT = TypeVar("ReplyT", bound=Reply, covariant=True)


class Lowered(Struct, Generic[ReplyT], frozen=True):
    """Holds a request in the terms that all dialects share."""

    conversation: Conversation
    options: TurnOptions
    # Makes the reply, from the model's name and the planned turns.
    reply: Callable[[str, Turns], ReplyT]


class LoweredRaw(Struct, Generic[ReplyT], frozen=True):
    """Holds a request that brings its own prompts, and so has no conversation and no turn."""

    request: RawRequest
    # Makes the reply, from the model's name, the runner, and the number of choices that may run at once.
    reply: Callable[[str, RawRunner, int], ReplyT]


class Dialect(Protocol[RequestT, ReplyT]):
    """Translates one API: its requests to conversations, events to its replies, and errors to its shape."""

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> str:
        """Errors of all routes under this path have the dialect's shape."""

    @property
    def request_type(self) -> type[RequestT]: ...

    async def lower(self, request: RequestT, context: RequestContext) -> Lowered[ReplyT] | LoweredRaw[ReplyT]: ...

    def error_body(self, error: GatewayError) -> object: ...


AnyDialect = Dialect[Any, Reply]
