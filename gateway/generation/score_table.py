"""Log probabilities by the hundred thousand."""

import math
from array import array
from collections.abc import Iterable

from gateway.core.events import Logprob, PromptLogprob


class ScoreTable:
    """Keeps scores in flat arrays. As objects, collecting and freeing so many would hold up the event loop."""

    def __init__(self) -> None:
        self._ids, self._values, self._ranks = array("I"), array("d"), array("I")
        self._top_ids, self._top_values, self._top_starts = array("I"), array("d"), array("I", [0])

    def __len__(self) -> int:
        return len(self._ids)

    def extend(self, scores: Iterable[Logprob | None]) -> None:
        for given in scores:
            scored = given or Logprob((0,), math.nan)
            self._ids.append(scored.ids[-1])
            self._values.append(scored.value)
            self._ranks.append((scored.rank or 0) if isinstance(scored, PromptLogprob) else 0)
            self._top_ids.extend(scored.top_ids)
            self._top_values.extend(scored.top_values)
            self._top_starts.append(len(self._top_ids))

    def value(self, position: int) -> float | None:
        return None if math.isnan(value := self._values[position]) else value

    def row(self, position: int) -> PromptLogprob | None:
        if (value := self.value(position)) is None:
            return None
        top = slice(self._top_starts[position], self._top_starts[position + 1])
        rank = self._ranks[position] or None
        return PromptLogprob((self._ids[position],), value, self._top_ids[top], self._top_values[top], rank)
