"""Finds the prompts that bring engines down, and remembers them. Otherwise a client's retries would take the rest."""

import zlib

from gateway.core.counters import SharedCounters
from gateway.core.errors import QuarantinedPrompt
from gateway.core.token_ids import PackedIds
from gateway.engines.timeouts import Clock, Timeouts

_ENTRIES = 256


class Cohort:
    """Counts, over all workers, the requests on one engine that would be equally suspect if it failed now."""

    def __init__(self, counters: SharedCounters, name: str) -> None:
        self._members = counters.counter(name)
        self._failures = counters.counter(f"failed {name}")

    def join(self) -> int:
        """Returns what `fail` needs."""
        self._members.add(1)
        return self._failures.total()

    def fail(self, failures_at_joining: int) -> bool:
        """Whether this member was alone. Those that failed just before it have left already, and count too."""
        was_alone = self._members.total() == 1 and self._failures.total() == failures_at_joining
        self._failures.add(1)
        return was_alone

    def leave(self) -> None:
        self._members.add(-1)


class Quarantine:
    """Is a table of prompts that all workers share. Each is refused for a while, or else is only a suspect."""

    def __init__(self, counters: SharedCounters, timeouts: Timeouts, clock: Clock) -> None:
        self._counters = counters
        self._seconds = timeouts.quarantine
        self._clock = clock
        self._last_end = counters.value("quarantine")

    def add(self, owner: str, prompt: PackedIds, *, refuse: bool) -> None:
        digest, (held, end, is_refused) = self._entry(owner, prompt)
        held[0], is_refused[0] = digest, refuse
        end[0] = self._last_end[0] = self._clock() + self._seconds

    def remove(self, owner: str, prompt: PackedIds) -> None:
        digest, (held, end, _) = self._entry(owner, prompt)
        if held[0] == digest:
            end[0] = 0

    def check(self, owner: str, prompt: PackedIds) -> bool:
        """Raises if the prompt is refused. Returns whether it is a suspect."""
        if (now := self._clock()) >= self._last_end[0]:
            return False
        digest, (held, end, is_refused) = self._entry(owner, prompt)
        is_listed = held[0] == digest and now < end[0]
        if is_listed and is_refused[0]:
            raise QuarantinedPrompt(f"It is refused for {end[0] - now:.0f} s more.")
        return is_listed

    def _entry(self, owner: str, prompt: PackedIds) -> tuple[int, list["memoryview[float]"]]:
        digest = (prompt.count << 32) + zlib.crc32(prompt.listing, zlib.crc32(owner.encode()))
        names = (f"quarantine {digest % _ENTRIES} {field}" for field in ("digest", "end", "is refused"))
        return digest, [self._counters.value(name) for name in names]
