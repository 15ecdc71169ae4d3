"""Log probabilities come with tokens, and go out with text."""

from gateway.core.events import Event, Kind, Logprob, Text
from gateway.harmony.markers import CHANNEL, END, FIRST_SPECIAL, MESSAGE, START

_BORDERS = frozenset((START, END, CHANNEL, MESSAGE))


class LogprobBuffer:
    """Holds each token's entry until its text is shown. Those of headers, reasoning and calls are dropped."""

    def __init__(self) -> None:
        self._waiting: list[Logprob] = []

    def take(self, token: int, logprob: Logprob | None, events: list[Event]) -> None:
        """`events` are what this one token gave."""
        if logprob and token < FIRST_SPECIAL:
            self._waiting.append(logprob)
        for event in events:
            if isinstance(event, Text):
                if event.kind in (Kind.ANSWER, Kind.PREAMBLE):
                    event.logprobs = self._waiting
                self._waiting = []
        if token in _BORDERS:
            self._waiting = []
