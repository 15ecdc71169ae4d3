"""Matches a client's stop strings across token borders."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence

from gateway.core.events import Kind, Logprob, Text


class StopMatcher:
    """Passes an answer on, less whatever may be the start of a stop string.

    Each character is tried once as the end of a stop string and ruled out once as its start, so time is linear in the
    answer, and there are no tables to build.
    """

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = tuple(sorted(stops))
        self._first_characters = {stop[0] for stop in stops}
        self._last_characters = {stop[-1] for stop in stops}
        self._longest = max(map(len, stops))
        self._held = ""
        self._released = 0
        # Each token's entry waits until the first character of its text is released.
        self._logprobs: deque[tuple[int, Sequence[Logprob]]] = deque()
        self.matched: str | None = None

    def take(self, piece: Text) -> Text | None:
        """Returns the text that is now safe to show. After a match, that is what stands before it."""
        if piece.logprobs:
            self._logprobs.append((self._released + len(self._held), piece.logprobs))
        text = self._held = self._held + piece.text
        for end, character in enumerate(piece.text, len(text) - len(piece.text) + 1):
            if character in self._last_characters and text.endswith(self._stops, 0, end):
                start, self.matched = min((at, stop) for stop in self._stops if (at := text.find(stop)) >= 0)
                self._held = text[:start]
                return self.flush()
        return self._release(self._start_of_partial_match(text))

    def flush(self) -> Text | None:
        return self._release(len(self._held))

    def _start_of_partial_match(self, text: str) -> int:
        for at in range(max(0, len(text) - self._longest), len(text)):
            if text[at] in self._first_characters:
                # In sorted order, the strings that begin with a text come right after it.
                place = bisect_left(self._stops, rest := text[at:])
                if place < len(self._stops) and self._stops[place].startswith(rest):
                    return at
        return len(text)

    def _release(self, count: int) -> Text | None:
        if not count:
            return None
        text, self._held = self._held[:count], self._held[count:]
        self._released += count
        logprobs: list[Logprob] = []
        while self._logprobs and self._logprobs[0][0] < self._released:
            logprobs += self._logprobs.popleft()[1]
        return Text(Kind.ANSWER, text, logprobs)
