"""The ids that follow a prompt, and where each came from."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

Source = Literal["sampled", "inserted", "result"]


class Span(Struct):
    """Holds a run of ids that the model sampled, that the gateway inserted, or that are a tool's result."""

    source: Source
    start: int
    ids: list[int]


class TokenLog(Struct):
    """Records spans, and never changes one. A span that starts before the end supersedes what stood there."""

    spans: list[Span] = []
    # What the spans add up to, and so what an engine that takes over is sent after the prompt.
    ids: list[int] = []

    @property
    def opening_length(self) -> int:
        """How many ids were inserted before the first that the model sampled."""
        return len(self.spans[0].ids) if self.spans and self.spans[0].source == "inserted" else 0

    def append(self, source: Source, ids: Sequence[int], start: int | None = None) -> None:
        if start is None and self.spans and self.spans[-1].source == source:
            self.spans[-1].ids += ids
        else:
            self.spans.append(span := Span(source, len(self.ids) if start is None else start, list(ids)))
            del self.ids[span.start :]
        self.ids += ids
