"""Getting a reply to a client that may hang up at any moment."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import TypeVar

from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Send

from gateway.api.errors import as_gateway_error, error_response
from gateway.errors import ShuttingDown

T = TypeVar("T")

# On shutdown open replies get this long, and then end in an error.
DRAIN_SECONDS = 10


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
        return Response(status_code=499) if gone else error_response(ShuttingDown())
    except Exception as error:
        return error_response(as_gateway_error(error))
    finally:
        watcher.cancel()


async def event_stream(chunks: AsyncGenerator[bytes], error_event: Callable[[Exception], bytes]) -> Response:
    """Waits for the first chunk, so that whatever fails before it gets its own HTTP status."""
    return _EventStream(_Body(await anext(chunks), chunks, error_event))


class _Body:
    """Not a generator itself, because closing one that never started would leave `chunks` open."""

    def __init__(self, first: bytes, chunks: AsyncGenerator[bytes], error_event: Callable[[Exception], bytes]) -> None:
        self._first = first
        self._chunks = chunks
        self._error_event = error_event
        self._exhausted = False

    def __aiter__(self) -> "_Body":
        return self

    async def __anext__(self) -> bytes:
        chunk, self._first = self._first, b""
        try:
            while not chunk:
                chunk = await anext(self._chunks)
        except StopAsyncIteration:
            self._exhausted = True
            raise
        except Exception as error:
            return self._error_event(error)
        return chunk

    async def aclose(self) -> None:
        await self._chunks.aclose()

    def last_words(self) -> bytes:
        return b"" if self._exhausted else self._error_event(ShuttingDown())


class _EventStream(EventSourceResponse):
    def __init__(self, body: _Body) -> None:
        super().__init__(body, sep="\n", shutdown_grace_period=DRAIN_SECONDS)
        self._body = body

    def _send_with_timeout(self, send: Send, message: Message) -> Awaitable[None]:  # type: ignore[override]
        """No timeout is set, yet the original opens a cancel scope for each send: a quarter of a token's cost."""
        # On shutdown sse-starlette ends a stream as if it were complete.
        if message.get("more_body") is False:
            message["body"] = self._body.last_words()
        return send(message)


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
