"""The gateway's slots, and the queue for them, which is fair between keys across all workers."""

import asyncio
import functools
import hashlib
from collections.abc import Iterator

from msgspec import Struct, field

from gateway.core import bounds
from gateway.core.counters import Counter, SharedCounters
from gateway.core.errors import QueueFull
from gateway.engines.timeouts import Clock

# Another worker can't wake this one when a slot comes free.
POLL_SECONDS = 0.02
# One slot in this many is kept for keys that run little, since a busy key's replies may all outlast their wait.
_KEPT_FOR_OTHERS = 32


class Ticket(Struct, eq=False):
    """A ticket stands for one request, from when it asks for slots until it gives them back."""

    key: int
    slots: int
    arrival: float
    is_granted: bool = False
    refusal: str = ""
    decided: asyncio.Event | None = None


class _Key(Struct, eq=False):
    """Holds what all workers know of one key, and its requests that wait in this worker, oldest first."""

    running: Counter
    queued: Counter
    last_granted: "memoryview[float]"
    line: dict[Ticket, None] = field(default_factory=dict)

    def demand(self) -> int:
        return self.running.total() + self.queued.total()


class _Notice(Struct):
    """Tells the other workers whose turn is next in one worker, and which of its waiting keys asks for most."""

    next_key: int = 0
    arrival_microseconds: int = 0
    slots: int = 0
    waiting: int = 0
    busiest_key: int = 0


class FairQueue:
    """Gives a free slot to the waiting key that runs least. A full queue drops a request of the key that asks most."""

    def __init__(self, counters: SharedCounters, clock: Clock) -> None:
        self._counters = counters
        self._clock = clock
        self.running = counters.counter("running")
        self.queued = counters.counter("queued")
        self.slots = self._length = self._kept_slots = 0
        self._keys: dict[int, _Key] = {}
        self._waiting: dict[_Key, None] = {}
        # As counters, so that a dead worker's notice is cleared with all else that it held.
        self._notices = [
            [counters.counter(f"{name} in the queue of {worker}") for name in _Notice.__struct_fields__]
            for worker in range(counters.workers)
        ]
        self._poller: asyncio.Task[None] | None = None

    def set_limits(self, slots: int, length: int, *, has_several_keys: bool) -> None:
        self.slots, self._length = slots, length
        self._kept_slots = slots // _KEPT_FOR_OTHERS if has_several_keys else 0

    def ticket(self, key_name: str, slots: int) -> Ticket:
        return Ticket(_number_of(key_name), slots, self._clock())

    def take_if_free(self, ticket: Ticket) -> bool:
        """Never passes a request that waits."""
        key = self._key(ticket.key)
        with self._counters.lock():
            return not self.queued.total() and self._grant(key, ticket)

    async def wait(self, ticket: Ticket) -> None:
        """Returns once the ticket is granted. In any case the caller must `release` it."""
        key, ticket.decided = self._key(ticket.key), asyncio.Event()
        key.line[ticket] = self._waiting[key] = None
        key.queued.add(1)
        self.queued.add(1)
        self.advance()
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        await ticket.decided.wait()
        if ticket.refusal:
            raise QueueFull(f"The gateway is full: {ticket.refusal}.")

    def release(self, ticket: Ticket) -> None:
        key = self._key(ticket.key)
        if ticket.is_granted:
            key.running.add(-ticket.slots)
            self.running.add(-ticket.slots)
        elif ticket in key.line:
            self._leave_line(key, ticket)
        if ticket.decided or self._waiting:
            self.advance()

    def advance(self) -> None:
        """Lets in those whose turn it is, and refuses those that have waited too long or no longer fit the queue."""
        # Looking a key up for the first time takes the lock itself.
        others = [(notice, self._key(notice.next_key), self._key(notice.busiest_key)) for notice in self._read()]
        with self._counters.lock():
            while self._waiting and self._grant_next([(notice, key) for notice, key, _ in others]):
                pass
            self._refuse_overdue()
            self._refuse_excess(max((busiest.demand() for *_, busiest in others), default=0))
            self._publish()

    def _key(self, number: int) -> _Key:
        if number not in self._keys:
            counters = self._counters
            running, queued = (counters.counter(f"{state} of key {number}") for state in ("running", "queued"))
            self._keys[number] = _Key(running, queued, counters.value(f"last slot of key {number}"))
        return self._keys[number]

    def _grant(self, key: _Key, ticket: Ticket, promised: int = 0) -> bool:
        kept = self._kept_slots if self._kept_slots and key.running.total() >= self._kept_slots else 0
        ticket.is_granted = self.running.total() + ticket.slots + max(promised, kept) <= self.slots
        if ticket.is_granted:
            key.running.add(ticket.slots)
            self.running.add(ticket.slots)
            key.last_granted[0] = self._clock()
        return ticket.is_granted

    def _next(self) -> tuple[_Key, Ticket]:
        heads = ((key, next(iter(key.line))) for key in self._waiting)
        return min(heads, key=lambda head: _rank(head[0], _microseconds(head[1])))

    def _grant_next(self, others: list[tuple[_Notice, _Key]]) -> bool:
        """Slots are left free for another worker's requests that come first, as many as even the two keys out."""
        key, ticket = self._next()
        rank = _rank(key, _microseconds(ticket))
        promised = sum(
            max(notice.slots, min(notice.waiting, key.running.total() - other.running.total()))
            for notice, other in others
            if _rank(other, notice.arrival_microseconds) < rank
        )
        if self._grant(key, ticket, promised):
            self._leave_line(key, ticket)
        return ticket.is_granted

    def _refuse_overdue(self) -> None:
        latest = self._clock() - bounds.QUEUE_SECONDS
        for key in list(self._waiting):
            while key.line and (oldest := next(iter(key.line))).arrival <= latest:
                self._leave_line(key, oldest, f"no place came free within {bounds.QUEUE_SECONDS} s")

    def _refuse_excess(self, demand_elsewhere: int) -> None:
        """Where the key that asks most waits in another worker, that one makes room at its next poll."""
        while self._waiting and self.queued.total() > self._length:
            key = self._busiest()
            if key.demand() < demand_elsewhere:
                return
            self._leave_line(key, next(reversed(key.line)), f"{self.slots} replies may run, and {self._length} wait")

    def _busiest(self) -> _Key:
        """Of keys that ask alike, the one that came last."""
        return max(reversed(self._waiting), key=_Key.demand)

    def _leave_line(self, key: _Key, ticket: Ticket, refusal: str = "") -> None:
        del key.line[ticket]
        if not key.line:
            del self._waiting[key]
        key.queued.add(-1)
        self.queued.add(-1)
        assert ticket.decided is not None
        ticket.refusal = refusal
        ticket.decided.set()

    def _read(self) -> Iterator[_Notice]:
        for worker, cells in enumerate(self._notices):
            if worker != self._counters.worker and cells[0].total():
                with self._counters.lock():
                    notice = _Notice(*(cell.total() for cell in cells))
                yield notice

    def _publish(self) -> None:
        values = (0, 0, 0, 0, 0)
        if self._waiting:
            key, ticket = self._next()
            busiest = next(iter(self._busiest().line))
            values = (ticket.key, _microseconds(ticket), ticket.slots, len(key.line), busiest.key)
        for cell, value in zip(self._notices[self._counters.worker], values, strict=True):
            cell.add(value - cell.total())

    async def _poll(self) -> None:
        while self._waiting:
            await asyncio.sleep(POLL_SECONDS)
            self.advance()


def _rank(key: _Key, arrival_microseconds: int) -> tuple[int, float, int]:
    """Lower comes first. Keys that run equally many take turns."""
    return key.running.total(), key.last_granted[0], arrival_microseconds


def _microseconds(ticket: Ticket) -> int:
    return int(ticket.arrival * 1e6)


@functools.cache
def _number_of(key_name: str) -> int:
    """Workers share only floats, which hold 48 bits exactly."""
    return 1 + int.from_bytes(hashlib.sha256(key_name.encode()).digest()[:6])
