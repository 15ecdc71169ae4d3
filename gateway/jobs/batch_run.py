"""One worker's time with one batch: from taking its lease until the batch ends or is handed on."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Protocol

from gateway.core import bounds
from gateway.core.errors import GatewayError, InvalidRequest, TooLarge, as_gateway_error
from gateway.jobs.batch_results import LeaseLost, Result, Results
from gateway.jobs.jsonl import Line, lines_in
from gateway.store.batches import Batches, Lease
from gateway.store.files import Files

CHECKPOINT_SECONDS = 1
# A worker that stops waits this long for the store to take its last results.
_HANDOVER_SECONDS = 2
# Of the lines that run at once. Their number is left to admission.
_RUNNING_BYTES = bounds.BODY_BYTES
_UNRUN = {
    "cancelled": "The batch was cancelled before this line had run.",
    "expired": "The batch expired before this line had run.",
}


class Turnstile:
    """Lets the next line start only while no other line waits, for capacity or for another try."""

    def __init__(self) -> None:
        self._waiting: set[object] = set()
        self._is_open = asyncio.Event()
        self._is_open.set()

    def hold(self, line: object) -> None:
        self._waiting.add(line)
        self._is_open.clear()

    def release(self, line: object) -> None:
        self._waiting.discard(line)
        if not self._waiting:
            self._is_open.set()

    async def wait(self) -> None:
        await self._is_open.wait()


class LineRequest(Protocol):
    """Is one line of a batch, read as a request."""

    async def run(self, turnstile: Turnstile) -> Result:
        """Holds the turnstile whenever the line has to wait."""

    def unrun(self, code: str, message: str) -> Result: ...


class LineReader(Protocol):
    """Reads a batch's lines, from the first on and in their order, since a line may not repeat an earlier one's id."""

    async def read(self, line: Line) -> LineRequest: ...


class BatchRun:
    """Runs the lines that are not done yet, and reports those that a cancellation or the expiry leaves over."""

    def __init__(
        self,
        batches: Batches,
        files: Files,
        lease: Lease,
        new_reader: Callable[[], LineReader],
        may_go_on: Callable[[], bool],
    ) -> None:
        self._files = files
        self._file_id, self._file_size = lease.batch.input_file_id, lease.progress.input_size
        self._results = Results(batches, lease)
        self._new_reader = new_reader
        self._may_go_on = may_go_on
        self._running_bytes = 0

    async def run(self) -> None:
        with contextlib.suppress(LeaseLost):
            try:
                await self._run_to_end()
            except asyncio.CancelledError:
                await self._hand_on()
                raise

    async def _run_to_end(self) -> None:
        results = self._results
        try:
            if not results.total:
                await self._with_checkpoints(self._count_lines())
                await results.save()
            if await self._with_checkpoints(self._run_lines(), lambda: bool(self._end()) or not self._may_go_on()):
                await results.save("completed")
            elif end := self._end():
                await self._with_checkpoints(self._report_unrun(f"batch_{end}", _UNRUN[end]))
                await results.save("cancelled" if end == "cancelled" else "expired")
            else:
                await self._hand_on()
        except GatewayError as error:
            problem = {"code": error.code, "message": error.message, "param": "input_file_id", "line": None}
            await results.save("failed", {"object": "list", "data": [problem]})

    def _end(self) -> str | None:
        batch = self._results.batch
        return "cancelled" if batch.status == "cancelling" else "expired" if batch.expires_at <= time.time() else None

    async def _hand_on(self) -> None:
        """Without this the next worker would wait for the lease to run out."""
        with contextlib.suppress(TimeoutError, LeaseLost):
            async with asyncio.timeout(_HANDOVER_SECONDS):
                await self._results.save(gives_up_lease=True)

    async def _with_checkpoints(
        self, work: Coroutine[Any, Any, None], must_stop: Callable[[], bool] = lambda: False
    ) -> bool:
        """Returns whether the work came to its end."""
        if must_stop():
            work.close()
            return False
        task = asyncio.create_task(work)
        try:
            while not must_stop():
                is_full = asyncio.create_task(self._results.is_full.wait())
                try:
                    await asyncio.wait([task, is_full], timeout=CHECKPOINT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    is_full.cancel()
                if task.done():
                    task.result()
                    return True
                await self._results.save()
            return False
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def _count_lines(self) -> None:
        total = 0
        async for _ in lines_in(self._parts()):
            if (total := total + 1) > bounds.BATCH_LINES:
                raise TooLarge(f"The file has more than {bounds.BATCH_LINES} requests. Split it into several batches.")
        if not total:
            raise InvalidRequest("The file holds no request.")
        self._results.expect(total)

    async def _run_lines(self) -> None:
        turnstile, running = Turnstile(), set[asyncio.Task[None]]()
        try:
            async for index, size, request in self._open_lines():
                while running and self._running_bytes + size > _RUNNING_BYTES:
                    await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                await turnstile.wait()
                turnstile.hold(request)
                self._running_bytes += size
                running.add(task := asyncio.create_task(self._run_line(index, size, request, turnstile)))
                task.add_done_callback(running.discard)
            await asyncio.gather(*running)
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _run_line(self, index: int, size: int, request: LineRequest, turnstile: Turnstile) -> None:
        try:
            self._results.add(index, await request.run(turnstile))
        except Exception as error:
            self._results.add(index, request.unrun("server_error", as_gateway_error(error).message))
        finally:
            self._running_bytes -= size
            turnstile.release(request)

    async def _report_unrun(self, code: str, message: str) -> None:
        async for index, _, request in self._open_lines():
            self._results.add(index, request.unrun(code, message))

    async def _open_lines(self) -> AsyncIterator[tuple[int, int, LineRequest]]:
        """Yields each line that is not done, with its index and size, no faster than the store takes results."""
        reader, index = self._new_reader(), 0
        async for line in lines_in(self._parts()):
            request = await reader.read(line)
            if not self._results.has(index):
                await self._results.has_room.wait()
                yield index, len(line.text), request
            index += 1

    def _parts(self) -> AsyncIterator[bytes]:
        return self._files.content(self._file_id, self._file_size, math.inf)
