"""The replies that are open on one engine: how many, and which of them have stalled."""

import asyncio
from collections.abc import Callable

import httpx

from gateway.core.counters import Counter
from gateway.engines.batching import LoadGauge, TokenRate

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
    def __init__(self, load: Counter, crowd: LoadGauge) -> None:
        self.load = load
        self.pace = TokenRate(crowd)
        self.has_spoken = False
        self._replies: set[Reply] = set()
        self._silence = 0.0

    def open(self, reply: Reply) -> None:
        self._replies.add(reply)
        self.load.add(1)

    def close(self, reply: Reply) -> None:
        self._replies.remove(reply)
        self.load.add(-1)

    def has_fallen_silent(self) -> bool:
        """It owes tokens and has lately sent none, though perhaps not yet for long enough to count as stalled."""
        return self._silence > 0 and any(reply.tokens and reply.is_waiting for reply in self._replies)

    async def cut_stalled(self, elapsed: float, stall_seconds: float, is_healthy: bool) -> None:
        """Silence is counted here, now and then, since a timer for each read would cost a tenth of a token."""
        self._silence = 0.0 if self.has_spoken else self._silence + elapsed
        self.has_spoken = False
        # A long prompt takes long to read, and holds up those behind it.
        longest = max((reply.prompt_tokens for reply in self._replies if not reply.tokens), default=0)
        first_token_stalls = 1 + (longest / _PROMPT_TOKENS_A_STALL if is_healthy else 0)
        for reply in list(self._replies):
            if not reply.is_waiting or reply.is_stalled or reply not in self._replies:
                continue
            reply.silence += elapsed
            if reply.silence > stall_seconds and self._is_stalled(reply, stall_seconds, first_token_stalls, is_healthy):
                reply.is_stalled = True
                if reply.response:
                    await reply.response.aclose()
                else:
                    reply.deadline.reschedule(0)

    def _is_stalled(self, reply: Reply, stall_seconds: float, first_token_stalls: float, is_healthy: bool) -> bool:
        may_move = bool(reply.may_move and reply.may_move(reply.tokens > 0))
        if reply.tokens:
            return may_move or reply.silence > _LAST_RESORT_STALLS * stall_seconds
        if reply.may_move is None and is_healthy:
            # A model's only engine may be writing a whole reply, or serving another process.
            return False
        # An engine that speaks to others is working through its queue.
        stalls = min(self._silence, reply.silence) / stall_seconds
        return stalls > first_token_stalls * (1 if may_move else _LAST_RESORT_STALLS)
