"""Waits for the events of background responses that run in other processes."""

import asyncio

from gateway.store.database import retry_during_outage
from gateway.store.events import Events
from gateway.store.items import Json

_POLL_SECONDS = 0.25


class EventPoller:
    """Asks the store for all of this process's readers in one query, and only while there are any."""

    def __init__(self, events: Events) -> None:
        self._events = events
        # Each reader's response, and the number of the event that it needs next.
        self._readers: dict[asyncio.Future[list[Json]], tuple[str, int]] = {}
        self._task: asyncio.Task[None] | None = None

    async def next_events(self, response_id: str, number: int) -> list[Json]:
        """Waits for events from `number` on. Returns none once the response has ended, is gone or may have died."""
        reader: asyncio.Future[list[Json]] = asyncio.get_running_loop().create_future()
        self._readers[reader] = (response_id, number)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll_for_readers())
        try:
            return await reader
        finally:
            del self._readers[reader]

    async def _poll_for_readers(self) -> None:
        await asyncio.sleep(_POLL_SECONDS)
        while self._readers:
            try:
                await retry_during_outage(self._poll)
            except Exception as error:
                for reader in self._readers:
                    if not reader.done():
                        reader.set_exception(error)
            await asyncio.sleep(_POLL_SECONDS)

    async def _poll(self) -> None:
        readers = dict(self._readers)
        # Of several readers of one response, the one that is furthest behind comes last and so sets the cursor.
        cursors = dict(sorted(readers.values(), reverse=True))
        found = await self._events.read(cursors)
        for reader, (response_id, number) in readers.items():
            if response_id in found and not reader.done():
                events = found[response_id][number - cursors[response_id] :]
                if events or not found[response_id]:
                    reader.set_result(events)
