"""The replies that are open on one engine: how many, how fast, and which of them have stalled."""

import asyncio
import math
import time
from collections.abc import Callable

import httpx

from gateway.ledger import Ledger

# Most of a token's cost is its own wake-up and write. Under load, tokens wait up to this long and share them.
_MANY_REPLIES, _HOLD_SECONDS = 32, 0.05
_LOAD_MEMORY_SECONDS = 2
_MOST_TOKENS_A_FRAME = 16
# A prompt of this many tokens earns its first token one more `stall_seconds`.
_PROMPT_TOKENS_A_STALL = 8192
# With no other engine to go to, a reply that has begun gets this many times as long.
_LAST_RESORT_STALLS = 10


class Reply:
    __slots__ = ("deadline", "is_stalled", "is_waiting", "may_move", "prompt_tokens", "response", "silence", "tokens")

    def __init__(self, prompt_tokens: int, may_move: Callable[[bool], bool] | None) -> None:
        self.prompt_tokens = prompt_tokens
        self.may_move = may_move
        # The one ends the wait for the reply's head, the other for its body.
        self.deadline = asyncio.timeout(None)
        self.response: httpx.Response | None = None
        self.tokens = 0
        self.silence = 0.0
        # False while it waits for its own reader instead.
        self.is_waiting = True
        self.is_stalled = False


class Traffic:
    def __init__(self, ledger: Ledger) -> None:
        self.load = ledger.tally()
        self.has_spoken = False
        self._replies: set[Reply] = set()
        self._silence = 0.0
        self._busy_until = 0.0
        self._seconds_a_token = math.inf

    def open(self, reply: Reply) -> None:
        self._replies.add(reply)
        self.load.add(1)

    def close(self, reply: Reply) -> None:
        self._replies.remove(reply)
        self.load.add(-1)

    def note_pace(self, seconds_a_token: float) -> None:
        known = self._seconds_a_token
        self._seconds_a_token = seconds_a_token if known == math.inf else 0.9 * known + 0.1 * seconds_a_token

    def hold_seconds(self) -> float:
        now = time.monotonic()
        if len(self._replies) >= _MANY_REPLIES:
            self._busy_until = now + _LOAD_MEMORY_SECONDS
        return _HOLD_SECONDS if now < self._busy_until else 0.0

    def tokens_a_frame(self) -> int:
        """A frame's first token waits for all the others."""
        return min(_MOST_TOKENS_A_FRAME, 1 + round(self.hold_seconds() / max(self._seconds_a_token, 1e-6)))

    async def cut_stalled(self, elapsed: float, stall_seconds: float, is_healthy: bool) -> None:
        """Silence is counted here, now and then, since a timer for each read would cost a tenth of a token."""
        self._silence = 0.0 if self.has_spoken else self._silence + elapsed
        self.has_spoken = False
        for reply in list(self._replies):
            if not reply.is_waiting or reply.is_stalled or reply not in self._replies:
                continue
            reply.silence += elapsed
            if reply.silence > stall_seconds and self._is_stalled(reply, stall_seconds, is_healthy):
                reply.is_stalled = True
                if reply.response:
                    await reply.response.aclose()
                else:
                    reply.deadline.reschedule(0)

    def _is_stalled(self, reply: Reply, stall_seconds: float, is_healthy: bool) -> bool:
        may_move = bool(reply.may_move and reply.may_move(reply.tokens > 0))
        if reply.tokens:
            return may_move or reply.silence > _LAST_RESORT_STALLS * stall_seconds
        # An engine that speaks to others is working through its queue, and a long prompt takes long to read.
        stalls = min(self._silence, reply.silence) / stall_seconds
        if not may_move:
            return not is_healthy and stalls > _LAST_RESORT_STALLS
        return stalls > 1 + (reply.prompt_tokens / _PROMPT_TOKENS_A_STALL if is_healthy else 0)
