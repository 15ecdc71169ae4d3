"""The few ways of running tasks together that asyncio does not offer as they are needed here."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Hashable, Sequence
from contextlib import aclosing
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")

# How long one piece of work may keep the event loop before others get their turn.
_TIME_SLICE_SECONDS = 0.002


class SingleFlight(Generic[T]):
    """Lets callers that want the same thing at the same time share one task, which goes on if they are cancelled."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    def run(self, work: Callable[[], Coroutine[Any, Any, T]], key: Hashable = None) -> Awaitable[T]:
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
            self._tasks[key].add_done_callback(lambda _: self._forget(key))
        return asyncio.shield(self._tasks[key])

    def _forget(self, key: Hashable) -> None:
        # asyncio logs a failure that nobody has asked for, and its message may quote a request.
        if not (task := self._tasks.pop(key)).cancelled():
            task.exception()


class BackgroundTasks:
    """Keeps tasks that nobody awaits, since the event loop alone would let them be collected."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wait(self, timeout: float | None = None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)


class TimeSlice:
    """Tells long work on the event loop when to pause, so that other streams keep flowing."""

    def __init__(self) -> None:
        self._ends = time.monotonic() + _TIME_SLICE_SECONDS

    async def pause_if_due(self) -> None:
        if time.monotonic() > self._ends:
            await asyncio.sleep(0)
            self._ends = time.monotonic() + _TIME_SLICE_SECONDS


class PrefetchedStream(Generic[T]):
    """Wraps a generator whose first step is under way or done. Unlike that, it can be closed before it is read."""

    def __init__(self, items: AsyncGenerator[T]) -> None:
        self._items = items
        self._first: asyncio.Future[T] | None = asyncio.ensure_future(anext(items))

    async def has_started(self, timeout: float) -> bool:
        """Waits this long for the first step, and raises what that raises."""
        assert self._first is not None
        await asyncio.wait([self._first], timeout=timeout)
        if is_done := self._first.done():
            self._first.result()
        return is_done

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[T]:
        first, self._first = self._first, None
        return first or anext(self._items)

    async def aclose(self) -> None:
        if self._first:
            self._first.cancel()
            await asyncio.gather(self._first, return_exceptions=True)
        await self._items.aclose()


async def gather_or_cancel(jobs: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Returns every job's result. The first failure cancels the others and is raised as it is."""
    if len(jobs) == 1:
        return [await jobs[0]]
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


def merge_streams(streams: Sequence[AsyncGenerator[T]]) -> AsyncGenerator[T]:
    """Yields the streams' items as they come. No stream runs more than one item ahead of the reader."""
    return streams[0] if len(streams) == 1 else _merged(streams)


async def _merged(streams: Sequence[AsyncGenerator[T]]) -> AsyncGenerator[T]:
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


async def off_loop_if(is_slow: bool, work: Callable[[], T]) -> T:
    """Runs slow work on a thread. For quick work, the handover would cost more than the work."""
    return await asyncio.to_thread(work) if is_slow else work()
