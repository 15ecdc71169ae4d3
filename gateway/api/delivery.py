"""Getting a reply to a client that may hang up at any moment."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Sequence
from contextlib import aclosing
from typing import Any, Generic, TypeVar, cast

import anyio.lowlevel
import msgspec
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from gateway.api.errors import ErrorResponse, as_gateway_error
from gateway.core.errors import GatewayError, ShuttingDown

T = TypeVar("T")

# A stream opens after this long even without a token, or proxies and clients would take it for dead.
PATIENCE_SECONDS = 10
KEEP_ALIVE_SECONDS = 10
COMMENT = b": keep-alive\n\n"
_PING = b"ping"
_encode = msgspec.json.Encoder().encode


def named_event(name: str, payload: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), _encode(payload))


async def respond(request: Request, reply: Awaitable[Response]) -> Response:
    """Gives `reply` up, and so frees the engine, as soon as the client has gone. The body must have been read."""
    task = asyncio.current_task()
    assert task is not None
    gone = False

    async def watch() -> None:
        nonlocal gone
        await request.receive()
        gone = True
        task.cancel()

    watcher = asyncio.create_task(watch())
    try:
        return await reply
    except asyncio.CancelledError:
        # Only the server's shutdown also cancels a request.
        task.uncancel()
        return Response(status_code=499) if gone else ErrorResponse(ShuttingDown())
    except Exception as error:
        return ErrorResponse(as_gateway_error(error))
    finally:
        watcher.cancel()


class Started(Generic[T]):
    """A generator whose first step is under way or done. Unlike a generator, it can be closed before it is read."""

    def __init__(self, items: AsyncGenerator[T]) -> None:
        self._items = items
        self._first: asyncio.Future[T] | None = asyncio.ensure_future(anext(items))

    @classmethod
    async def of(cls, items: AsyncGenerator[T], patience: float | None = PATIENCE_SECONDS) -> "Started[T]":
        """Raises what the first step raises within `patience`, so that it can have its own HTTP status."""
        started = cls(items)
        first = cast("asyncio.Future[T]", started._first)
        try:
            await asyncio.wait([first], timeout=patience)
            if first.done():
                first.result()
        except BaseException:
            await started.aclose()
            raise
        return started

    def __aiter__(self) -> "Started[T]":
        return self

    def __anext__(self) -> Awaitable[T]:
        first, self._first = self._first, None
        return first or anext(self._items)

    async def aclose(self) -> None:
        if self._first:
            self._first.cancel()
            await asyncio.gather(self._first, return_exceptions=True)
        await self._items.aclose()


def event_stream(
    chunks: Started[bytes],
    error_event: Callable[[GatewayError], bytes],
    keep_alive: Callable[[], bytes] = lambda: COMMENT,
) -> Response:
    return _EventStream(_Body(chunks, error_event), keep_alive)


class _Body:
    def __init__(self, chunks: Started[bytes], error_event: Callable[[GatewayError], bytes]) -> None:
        self._chunks = chunks
        self._error_event = error_event
        self._ended = False
        self.error: GatewayError | None = None
        # Otherwise its last chunk is still on its way to the client.
        self.is_waiting = False

    def __aiter__(self) -> "_Body":
        return self

    async def __anext__(self) -> bytes:
        self.is_waiting = True
        try:
            while not (chunk := await anext(self._chunks)):
                pass
        except StopAsyncIteration:
            self._ended = True
            raise
        except Exception as error:
            return self._failure(as_gateway_error(error))
        finally:
            self.is_waiting = False
        return chunk

    async def aclose(self) -> None:
        await self._chunks.aclose()

    def last_words(self) -> bytes:
        return b"" if self._ended else self._failure(ShuttingDown())

    def _failure(self, error: GatewayError) -> bytes:
        self.error = error
        return self._error_event(error)


class _EventStream(EventSourceResponse):
    def __init__(self, body: _Body, keep_alive: Callable[[], bytes]) -> None:
        ping = cast(Any, lambda: _PING)
        super().__init__(body, sep="\n", ping=KEEP_ALIVE_SECONDS, ping_message_factory=ping)
        self._body = body
        self._keep_alive = keep_alive
        self._pinging = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await super().__call__(scope, receive, send)
        if error := self._body.error:
            scope["visit"].error = error.code

    def _send_with_timeout(self, send: Send, message: Message) -> Awaitable[None]:  # type: ignore[override]
        """No timeout is set, yet the original opens a cancel scope for each send: a quarter of a token's cost."""
        if message.get("more_body") is False:
            # On shutdown sse-starlette ends a stream as if it were complete.
            message["body"] = self._body.last_words()
        elif message.get("body") == _PING:
            # A keep-alive may be numbered, so it is written only now, and must neither pass an event nor be passed.
            message["body"] = self._keep_alive() if self._body.is_waiting else COMMENT
            return self._send_in_turn(send, message)
        return self._send_in_turn(send, message) if self._pinging.locked() or not self.active else send(message)

    async def _send_in_turn(self, send: Send, message: Message) -> None:
        # While an engine's backlog is read, nothing else would notice that the client has gone.
        await anyio.lowlevel.checkpoint_if_cancelled()
        async with self._pinging:
            await send(message)


def spawn(work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> None:
    """`tasks` holds the task for as long as it runs."""
    tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(tasks.discard)


async def all_of(jobs: Sequence[Awaitable[T]]) -> list[T]:
    """The first failure ends the others."""
    if len(jobs) == 1:
        return [await jobs[0]]
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def interleave(streams: Sequence[AsyncGenerator[T]]) -> AsyncGenerator[T]:
    """Items as they come. No stream runs more than one item ahead of the reader."""
    queue: asyncio.Queue[T | Exception | None] = asyncio.Queue(len(streams))

    async def pump(stream: AsyncGenerator[T]) -> None:
        try:
            async with aclosing(stream):
                async for item in stream:
                    await queue.put(item)
        except Exception as error:
            await queue.put(error)
        else:
            await queue.put(None)

    tasks = [asyncio.create_task(pump(stream)) for stream in streams]
    try:
        for _ in streams:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
    finally:
        for task in tasks:
            task.cancel()
