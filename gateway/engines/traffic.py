"""The replies that are open on one engine: how many, and which of them have stalled."""

from collections.abc import Callable

from msgspec import Struct

from gateway.core.counters import Counter
from gateway.core.errors import EngineStalled
from gateway.engines.batching import LoadGauge, TokenRate
from gateway.engines.errors import ReplyPaused
from gateway.engines.timeouts import Timeouts
from gateway.engines.transport import Exchange

_QUEUEING_SECONDS = 2


class Reply(Struct, eq=False):
    """Holds what is known of a reply that is open, as far as it shows whether the reply has stalled."""

    exchange: Exchange
    prompt_tokens: int
    may_move: Callable[[bool], bool] | None = None
    tokens: int = 0
    silence: float = 0
    # False while it waits for its own reader instead of the engine.
    is_waiting: bool = True


class Traffic:
    """Watches the open replies of one engine. Silence is counted in steps, since a timer for each read is costly."""

    def __init__(self, load: Counter, active_steps: Counter, load_gauge: LoadGauge, timeouts: Timeouts) -> None:
        self.load = load
        self.token_rate = TokenRate(load_gauge)
        self.has_spoken = False
        # The steps in which the engine spoke to some worker.
        self._active_steps = active_steps
        self._active_steps_seen = active_steps.total()
        self._timeouts = timeouts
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

    def is_queueing(self) -> bool:
        """A reply has long had no first token. This also shows load that others put on the engine."""
        return any(not reply.tokens and reply.silence >= _QUEUEING_SECONDS for reply in self._replies)

    def advance(self, seconds: float, *, passes_checks: bool) -> list[tuple[Reply, EngineStalled]]:
        """Lets `seconds` pass. Returns the replies that have stalled in them, each with its error."""
        self._active_steps.add(self.has_spoken)
        active_steps = self._active_steps.total()
        self._silence = self._silence + seconds if active_steps == self._active_steps_seen else 0.0
        self._active_steps_seen, self.has_spoken = active_steps, False
        # A long prompt takes long to read, and holds up those behind it.
        longest = max((reply.prompt_tokens for reply in self._replies if not reply.tokens), default=0)
        stall = self._timeouts.stall
        first_token_limit = stall * (1 + (longest / self._timeouts.prompt_tokens_a_stall if passes_checks else 0))
        stalled = []
        for reply in self._replies:
            reply.silence += seconds * reply.is_waiting
            if reply.is_waiting and reply.silence > stall and self._has_stalled(reply, first_token_limit):
                reply.is_waiting = False
                # When an engine hangs, its replies fall silent at about the same time.
                stalled.append((reply, (EngineStalled if self._silence > stall / 2 else ReplyPaused)(reply.silence)))
        return stalled

    def _has_stalled(self, reply: Reply, first_token_limit: float) -> bool:
        factor = 1 if reply.may_move and reply.may_move(reply.tokens > 0) else self._timeouts.last_resort_factor
        if reply.tokens:
            return reply.silence > factor * self._timeouts.stall
        # An engine that speaks to others is working through its queue.
        return min(self._silence, reply.silence) > factor * first_token_limit
