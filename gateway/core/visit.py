"""Who is calling, and what became of their request: the source of its log line, its metrics and its trace."""

import time
from collections.abc import Callable

from msgspec import Struct, field

from gateway.core.caller import Caller
from gateway.core.events import FinishReason, Repair, Usage
from gateway.core.options import TurnOptions
from gateway.core.token_ids import PackedIds


class TurnReport(Struct):
    """Kept up to date while the turn runs, so that it is right wherever the turn is broken off."""

    prompt: PackedIds
    options: TurnOptions
    usage: Usage
    ids: list[int]
    # Each with the place among `ids` at which it was made.
    repairs: list[tuple[int, Repair]]
    finish: FinishReason | None = None
    # No engine would run it.
    was_refused: bool = False


class ToolRun(Struct):
    server: str
    tool: str
    started: float
    ended: float
    failed: bool


class Visit(Struct):
    """One request or, on a WebSocket, one response. Times are `time.monotonic()`'s."""

    id: str = ""
    caller: Caller = Caller()
    method: str = ""
    route: str = ""
    traceparent: str | None = None
    started: float = field(default_factory=time.monotonic)
    first_token: float | None = None
    # Stays so if the client leaves before a reply begins.
    status: int = 499
    error: str | None = None
    model: str | None = None
    engines: list[str] = []
    turns: list[TurnReport] = []
    tool_runs: list[ToolRun] = []
    failovers: int = 0
    violations: int = 0
    restored: int = 0
    # How many of the gateway's places for replies it holds. None until it is admitted.
    places: int | None = None
    reserved_tokens: int = 0
    # Run when the last holder lets go, the latest first.
    at_end: list[Callable[["Visit"], None]] = []
    _holders: int = 1

    def hold(self) -> None:
        """For work that outlasts the request."""
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        while not self._holders and self.at_end:
            self.at_end.pop()(self)

    def usage(self) -> Usage:
        """Turns that share a prompt count it once, and a prompt that no engine would run does not count."""
        total, prompts = Usage(), set()
        for turn in self.turns:
            total.completion += turn.usage.completion
            total.reasoning += turn.usage.reasoning
            if not turn.was_refused and id(turn.prompt) not in prompts:
                prompts.add(id(turn.prompt))
                total.prompt += turn.usage.prompt
                total.cached += turn.usage.cached
        return total
