"""What became of a request, for its log line, metrics and trace. Nothing that serves the request reads this."""

import time

from msgspec import Struct, field

from gateway.core.events import FinishReason, Repair, Usage
from gateway.core.options import TurnOptions
from gateway.core.token_log import TokenLog


class TurnStats(Struct):
    """Describes one turn. It is kept up to date, so that it is right wherever the turn is broken off."""

    options: TurnOptions
    usage: Usage
    log: TokenLog
    # Each with the place in the log at which it was made.
    repairs: list[tuple[int, Repair]]
    finish: FinishReason | None = None


class ToolRun(Struct):
    """Describes one call to a tool that the gateway runs."""

    server: str
    tool: str
    started: float
    ended: float
    failed: bool


class RequestStats(Struct):
    """Describes one request or, on a WebSocket, one response. Times are `time.monotonic()`'s."""

    id: str = ""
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
    turns: list[TurnStats] = []
    tool_runs: list[ToolRun] = []
    failovers: int = 0
    violations: int = 0
    restored: int = 0
