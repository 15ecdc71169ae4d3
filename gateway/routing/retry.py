"""What a request does after an engine has failed it. There is no I/O here, and engines are only their URLs."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.core.errors import (
    EngineBusy,
    EngineHungUp,
    EngineLost,
    EngineUnavailable,
    GatewayError,
    QuarantinedPrompt,
)
from gateway.engines.errors import ReplyEvicted, ReplyPaused
from gateway.engines.timeouts import Clock, Timeouts

_MOST_ENGINES_LEFT = 3
_MOST_EVICTIONS_IN_A_ROW = 8


class Failure(Struct, frozen=True):
    """Tells how one attempt on one engine ended."""

    engine: str
    error: GatewayError
    gave_tokens: bool = False
    # No other request on the engine was as likely to be the cause.
    was_alone: bool = False
    # The engine had answered the request before this one with an error, too.
    engine_was_failing: bool = False

    @property
    def is_refusal(self) -> bool:
        """The engine turned the request away, so its prompt can have done nothing to it."""
        if self.gave_tokens or isinstance(self.error, EngineHungUp | EngineLost):
            return False
        return isinstance(self.error, EngineUnavailable) or self.engine_was_failing


class Tries(Struct):
    """Holds what one of a request's choices has met since its last token."""

    # The engine of its last attempt, which holds its prefix.
    engine: str | None = None
    has_begun: bool = False
    refusals: dict[str, GatewayError] = {}
    busy_since: float | None = None
    evictions: int = 0


class RetryPolicy(Struct):
    """Decides for one request. Its choices share it, so that they learn from each other's failures."""

    engines: Sequence[str]
    timeouts: Timeouts
    clock: Clock
    # Its prompt lately lost two engines before its first token, in company with others.
    is_suspect: bool = False
    has_had_token: bool = False
    # The error that ends every choice, once the request has been given up.
    verdict: GatewayError | None = None
    _excluded_until: dict[str, float] = {}
    _departures: list[Failure] = []

    @property
    def has_left_an_engine(self) -> bool:
        return bool(self._departures)

    def candidates(self, tries: Tries) -> list[str]:
        now = self.clock()
        return [url for url in self.engines if url not in tries.refusals and self._excluded_until.get(url, now) <= now]

    def may_move(self, *, gave_tokens: bool) -> bool:
        """Whether a silent reply may be given up for another engine. It may be only slow, so it keeps a last chance."""
        return len(self._departures) + 1 < _MOST_ENGINES_LEFT if gave_tokens else not self._departures

    def pause_after(self, failure: Failure, tries: Tries) -> float:
        """Returns the seconds to wait before the next attempt. Raises the request's error if there is to be none."""
        if isinstance(failure.error, ReplyEvicted):
            tries.evictions += 1
            if tries.evictions > _MOST_EVICTIONS_IN_A_ROW:
                raise failure.error
            return self.timeouts.busy_pause * (tries.evictions - 1)
        if failure.is_refusal:
            tries.refusals[failure.engine] = failure.error
        elif len(self.engines) == 1:
            raise failure.error
        elif failure.engine in self.candidates(Tries()):
            self._excluded_until[failure.engine] = self.clock() + self.timeouts.exclusion
            self._departures.append(failure)
            self.verdict = self.verdict or self._judge(failure)
        if self.verdict:
            raise self.verdict
        return 0.0 if self.candidates(tries) else self.pause_with_no_engine(failure.error, tries)

    def pause_with_no_engine(self, error: GatewayError, tries: Tries) -> float:
        """A reply that has begun can't be sent back with a 503, and the others are busiest just after one has died."""
        busy = [refusal for refusal in tries.refusals.values() if isinstance(refusal, EngineBusy)]
        if not busy:
            raise error
        if tries.busy_since is None:
            tries.busy_since = self.clock()
        if not tries.has_begun or self.clock() >= tries.busy_since + self.timeouts.stall:
            raise min(busy, key=lambda refusal: refusal.retry_after)
        tries.refusals.clear()
        return self.timeouts.busy_pause

    def _judge(self, last: Failure) -> GatewayError | None:
        losses = [each for each in self._departures if not isinstance(each.error, ReplyPaused)]
        enough_to_blame = _MOST_ENGINES_LEFT if last.gave_tokens else 1 if self.is_suspect else 2
        if len(losses) >= enough_to_blame and all(loss.was_alone for loss in losses):
            return QuarantinedPrompt(f"The last failure: {last.error.message}")
        # A prompt that no engine has got through may yet be the cause, so it is not passed round.
        if len(self._departures) >= (_MOST_ENGINES_LEFT if self.has_had_token else 2):
            return EngineUnavailable(f"Several engines failed during this request. The last: {last.error.message}")
        return None
