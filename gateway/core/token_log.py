"""The ids that follow a prompt, and where each came from."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

Source = Literal["sampled", "inserted", "result"]


class Span(Struct):
    """Marks the start of ids that the model sampled, that the gateway inserted, or that are a tool's result."""

    source: Source
    start: int
    # What stood from there on before.
    superseded: list[int]


class TokenLog(Struct):
    """Records spans, and never changes one. A span that starts before the end supersedes what stood there."""

    spans: list[Span] = []
    # What the spans add up to, and so what an engine that takes over is sent after the prompt.
    ids: list[int] = []

    @property
    def opening_length(self) -> int:
        """How many ids were inserted before the first that the model sampled."""
        if not self.spans or self.spans[0].source != "inserted":
            return 0
        return self.spans[1].start + len(self.spans[1].superseded) if self.spans[1:] else len(self.ids)

    def append(self, source: Source, ids: Sequence[int], start: int | None = None) -> None:
        if start is not None or not self.spans or self.spans[-1].source != source:
            start = len(self.ids) if start is None else start
            self.spans.append(Span(source, start, self.ids[start:]))
            del self.ids[start:]
        self.ids += ids
