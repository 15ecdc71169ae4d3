"""Whether an engine gets requests: one table of states, with no I/O."""

import enum
import math

from gateway.engines.timeouts import Clock, Timeouts

_ERRORS_BEFORE_COOLDOWN = 3


class State(enum.Enum):
    """Only an engine that is up gets requests, unless its pool has none that is."""

    # It has not been checked since the start, or since a connection to it failed.
    UNKNOWN = enum.auto()
    UP = enum.auto()
    # It passes checks and yet serves badly, so it sits out: for twice as long each time that this soon recurs.
    COOLDOWN = enum.auto()
    DOWN = enum.auto()


class Event(enum.Enum):
    """These are the things that can change an engine's state."""

    CHECK_PASSED = enum.auto()
    CHECK_FAILED = enum.auto()
    CONNECTION_FAILED = enum.auto()
    # It stalled, or answered several requests in a row with an error.
    SERVED_BADLY = enum.auto()


# An event that a row leaves out changes nothing. A cooldown also ends by itself, in UP.
_TRANSITIONS = {
    State.UNKNOWN: {Event.CHECK_PASSED: State.UP, Event.CHECK_FAILED: State.DOWN, Event.SERVED_BADLY: State.COOLDOWN},
    State.UP: {
        Event.CHECK_FAILED: State.DOWN,
        Event.CONNECTION_FAILED: State.UNKNOWN,
        Event.SERVED_BADLY: State.COOLDOWN,
    },
    State.COOLDOWN: {Event.CHECK_FAILED: State.DOWN},
    State.DOWN: {Event.CHECK_PASSED: State.UP},
}


class Health:
    """Holds one engine's state."""

    def __init__(self, timeouts: Timeouts, clock: Clock) -> None:
        self._timeouts = timeouts
        self._clock = clock
        self._state = State.UNKNOWN
        self._cooldown_seconds = 0.0
        self._cooldown_ends = -math.inf
        # Requests that it has answered with an error, since it last gave one a token.
        self.errors_in_a_row = 0

    @property
    def state(self) -> State:
        if self._state is State.COOLDOWN and self._clock() >= self._cooldown_ends:
            self._state = State.UP
        return self._state

    def record(self, event: Event) -> None:
        new = _TRANSITIONS[self.state].get(event)
        if new is State.COOLDOWN:
            now, longest = self._clock(), self._timeouts.longest_cooldown
            doubled = min(2 * self._cooldown_seconds, longest) if now < self._cooldown_ends + longest else 0
            self._cooldown_seconds = max(doubled, self._timeouts.shortest_cooldown)
            self._cooldown_ends = now + self._cooldown_seconds
        self._state = new or self._state

    def record_error(self) -> None:
        self.errors_in_a_row += 1
        if self.errors_in_a_row >= _ERRORS_BEFORE_COOLDOWN:
            self.record(Event.SERVED_BADLY)
