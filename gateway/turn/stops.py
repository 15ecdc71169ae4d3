"""A client's stop strings, matched across token borders."""

from collections import deque
from collections.abc import Sequence

from gateway.core.events import Kind, Logprob, Text


class StopMatcher:
    """Passes an answer on, less whatever may be the start of a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self._released = 0
        # Each token's entry waits until the first character of its text is released.
        self._logprobs: deque[tuple[int, Sequence[Logprob]]] = deque()
        self.matched: str | None = None

    def take(self, piece: Text) -> Text | None:
        if piece.logprobs:
            self._logprobs.append((self._released + len(self._held), piece.logprobs))
        text = self._held = self._held + piece.text
        if found := [(at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]:
            start, self.matched = min(found)
            self._held = text[:start]
            return self.flush()
        return self._release(min(_partial_match(text, stop) for stop in self._stops))

    def flush(self) -> Text | None:
        return self._release(len(self._held))

    def _release(self, count: int) -> Text | None:
        if not count:
            return None
        text, self._held = self._held[:count], self._held[count:]
        self._released += count
        logprobs: list[Logprob] = []
        while self._logprobs and self._logprobs[0][0] < self._released:
            logprobs += self._logprobs.popleft()[1]
        return Text(Kind.ANSWER, text, logprobs)


def _partial_match(text: str, stop: str) -> int:
    """Where the longest end of `text` that begins `stop` starts."""
    at = text.find(stop[0], max(0, len(text) - len(stop)))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)
