"""Most of a token's cost is its own wake-up and write. Under load, several tokens share them."""

import math
import time

from msgspec import Struct

_MANY_REPLIES = 24
# Requests come in waves, and the first of a wave should not count as alone.
_MEMORY_SECONDS = 2
_HOLD_SECONDS = 0.05
_MOST_TOKENS_A_FRAME = 16
# A reply that nobody watches arrive is streamed only so that it can be ended early, or seen to stall.
_UNWATCHED_HOLD_SECONDS = 0.5
_MOST_UNWATCHED_TOKENS_A_FRAME = 256
# A header and the first words never wait in the gateway.
_FIRST_TOKENS = 8
_TOKENS_FOR_RATE = 16


class LoadGauge:
    """Counts the replies that this process has admitted, whether or not they have reached an engine yet."""

    def __init__(self) -> None:
        self._open = 0
        self._busy_until = 0.0

    def add(self, count: int) -> None:
        if self._open >= _MANY_REPLIES:
            self._busy_until = time.monotonic() + _MEMORY_SECONDS
        self._open += count

    def hold_seconds(self) -> float:
        """How long a token may wait for others."""
        return _HOLD_SECONDS if self._open >= _MANY_REPLIES or time.monotonic() < self._busy_until else 0.0


class TokenRate:
    """Estimates how fast one engine writes, and from that how many tokens a frame should hold."""

    def __init__(self, load_gauge: LoadGauge) -> None:
        self.hold_seconds = load_gauge.hold_seconds
        self._seconds_a_token = math.inf

    def note(self, seconds_a_token: float) -> None:
        """It is quick to believe that the engine has slowed down, since tokens would then wait too long."""
        known = seconds_a_token if self._seconds_a_token == math.inf else self._seconds_a_token
        self._seconds_a_token = known + (seconds_a_token - known) * (0.5 if seconds_a_token > known else 0.1)

    def tokens_a_frame(self, *, is_watched: bool = True, candidates: int = 0) -> int:
        """A frame's first token waits for all the others. The slack keeps noise from costing a whole token.

        Each of a token's `candidates` counts as a token, since a frame is read in one go.
        """
        if is_watched:
            hold, most = self.hold_seconds(), _MOST_TOKENS_A_FRAME
        elif self._seconds_a_token == math.inf:
            return _MOST_TOKENS_A_FRAME
        else:
            hold, most = _UNWATCHED_HOLD_SECONDS, max(1, _MOST_UNWATCHED_TOKENS_A_FRAME // (1 + candidates))
        return min(most, 1 + int(hold / max(self._seconds_a_token, 1e-6) + 0.25))


class Coalescer(Struct):
    """Measures one reply's rate and, where the engine sends single tokens, lets them gather before a read."""

    rate: TokenRate
    _first: tuple[float, int] | None = None
    _is_measured: bool = False

    def seconds_to_wait(self, tokens: int, *, is_batched: bool) -> float:
        if not self._is_measured and tokens:
            now = time.monotonic()
            since, before = self._first = self._first or (now, tokens)
            if tokens - before >= _TOKENS_FOR_RATE:
                self.rate.note((now - since) / (tokens - before))
                self._is_measured = True
        return 0.0 if is_batched or tokens < _FIRST_TOKENS else self.rate.hold_seconds()
