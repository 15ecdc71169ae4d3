"""A key's limits on requests, tokens and concurrency."""

import contextlib
import time
from collections.abc import Iterator

from gateway.core.caller import KeyLimits
from gateway.core.context import UsageMeter
from gateway.core.counters import SharedCounters
from gateway.core.errors import Overloaded, RateLimited


class Bucket:
    """Holds a minute's allowance, and refills evenly. Its one cell is the time at which it will be full again."""

    def __init__(self, unit: str, per_minute: int, full_at: "memoryview[float]") -> None:
        self.unit = unit
        self.per_minute = per_minute
        self._full_at = full_at

    def seconds_until_full(self) -> float:
        return max(0.0, self._full_at[0] - time.monotonic())

    def remaining(self) -> int:
        # The slack absorbs rounding.
        return max(0, int(self.per_minute * (1 - self.seconds_until_full() / 60) + 1e-3))

    def check(self, amount: int) -> None:
        limit = f"this key's limit of {self.per_minute} {self.unit} a minute"
        if amount > self.per_minute:
            raise RateLimited(f"The prompt has {amount} tokens, which is more than {limit}.")
        if amount > self.remaining():
            wait = self.seconds_until_full() - 60 * (1 - amount / self.per_minute)
            raise Overloaded(f"The request is over {limit}. Please try again in {wait:.3f}s.", retry_after=wait)

    def take(self, amount: int) -> None:
        self._full_at[0] = time.monotonic() + self.seconds_until_full() + 60 * amount / self.per_minute


class TokenAccount:
    """Counts the tokens that one request has paid for in advance."""

    def __init__(self, bucket: Bucket | None = None, counters: SharedCounters | None = None) -> None:
        self._bucket = bucket
        self._counters = counters
        self._reserved = 0

    def reserve(self, tokens: int) -> None:
        """A prompt is paid for before it runs, so that a burst of requests can't overdraw the limit."""
        if self._bucket and self._counters:
            with self._counters.lock():
                self._bucket.check(tokens)
                self._bucket.take(tokens)
            self._reserved += tokens

    def settle(self, used: int) -> None:
        """Takes what was used beyond the reservation, or gives back what was not used."""
        if self._bucket and self._counters:
            with self._counters.lock():
                self._bucket.take(used - self._reserved)


class Quota:
    """Holds one key to its limits, across all workers."""

    def __init__(self, counters: SharedCounters, name: str, limits: KeyLimits) -> None:
        def bucket(unit: str, per_minute: int | None) -> Bucket | None:
            return Bucket(unit, per_minute, counters.value(f"{unit} of {name}")) if per_minute else None

        self._counters = counters
        self._requests = bucket("requests", limits.requests_per_minute)
        self._tokens = bucket("tokens", limits.tokens_per_minute)
        self.buckets = [each for each in (self._requests, self._tokens) if each]
        self._concurrency = limits.concurrency
        self._open = counters.counter(f"open requests of {name}")

    def uses_less_than(self, share: float) -> bool:
        """Of each of its limits, with room for one more request."""
        opened = self._open.total()
        has_slot = not (self._concurrency and opened) or opened + 1 <= (self._concurrency or 0) * share
        return has_slot and all(each.remaining() > each.per_minute * (1 - share) for each in self.buckets)

    @contextlib.contextmanager
    def open_request(self, meter: UsageMeter) -> Iterator[TokenAccount]:
        with self._counters.lock():
            if self._concurrency and self._open.total() >= self._concurrency:
                raise Overloaded(f"This key has {self._concurrency} requests open, which is its limit.")
            for bucket in self.buckets:
                bucket.check(1)
            if self._requests:
                self._requests.take(1)
            self._open.add(1)
        account = TokenAccount(self._tokens, self._counters)
        try:
            yield account
        finally:
            self._open.add(-1)
            usage = meter.total()
            account.settle(usage.prompt + usage.completion)
