"""A key's limits on requests, tokens and concurrency."""

import time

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


class Quota:
    def __init__(
        self, counters: SharedCounters, name: str, requests: int | None, tokens: int | None, concurrency: int | None
    ) -> None:
        self._counters = counters
        self._requests = Bucket("requests", requests, counters.value(f"requests of {name}")) if requests else None
        self._tokens = Bucket("tokens", tokens, counters.value(f"tokens of {name}")) if tokens else None
        self.buckets = [bucket for bucket in (self._requests, self._tokens) if bucket]
        self._concurrency = concurrency
        self._open = counters.counter(f"open requests of {name}")

    def enter(self) -> None:
        with self._counters.lock():
            if self._concurrency and self._open.total() >= self._concurrency:
                raise Overloaded(f"This key has {self._concurrency} requests open, which is its limit.")
            for bucket in self.buckets:
                bucket.check(1)
            if self._requests:
                self._requests.take(1)
            self._open.add(1)

    def reserve(self, tokens: int) -> None:
        if self._tokens:
            with self._counters.lock():
                self._tokens.check(tokens)
                self._tokens.take(tokens)

    def leave(self, tokens: int) -> None:
        """`tokens` were used beyond those reserved; if negative, they are given back."""
        self._open.add(-1)
        if self._tokens:
            with self._counters.lock():
                self._tokens.take(tokens)
