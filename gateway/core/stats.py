"""What became of a request, for its log line, metrics, trace, usage and capture. Nothing that serves it reads this."""

import hashlib
import time
from typing import Any

from msgspec import Struct, field

from gateway.core.errors import GatewayError
from gateway.core.events import FinishReason, Repair, Usage
from gateway.core.options import TurnOptions
from gateway.core.token_ids import PackedIds
from gateway.core.token_log import TokenLog

# Above the ids that real clients send as their user, of which Claude Code's is the longest.
_LABEL_CHARS = 256


class TurnStats(Struct):
    """Describes one turn. It is kept up to date, so that it is right wherever the turn is broken off."""

    prompt: PackedIds
    options: TurnOptions
    usage: Usage
    log: TokenLog
    # Each with the place in the log at which it was made.
    repairs: list[tuple[int, Repair]]
    finish: FinishReason | None = None


class EngineRun(Struct, gc=False):
    """Describes one request to an engine."""

    url: str
    started: float
    first_token: float | None = None
    ended: float = 0.0
    # Of the first read, and of all.
    first_tokens: int = 0
    tokens: int = 0
    error: str | None = None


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
    # OpenTelemetry's, while traces are on.
    span: Any = None
    started: float = field(default_factory=time.monotonic)
    seconds_in_queue: float = 0.0
    first_token: float | None = None
    # Stays so if the client leaves before a reply begins.
    status: int = 499
    error: GatewayError | None = None
    # Whether it asked for a reply from a model. Only those requests count as usage.
    is_generation: bool = False
    reply_id: str | None = None
    model: str | None = None
    # These three are the caller's own text, and go nowhere but through `as_label`.
    path: str = ""
    requested_model: str | None = None
    end_user: str | None = None
    engine_runs: list[EngineRun] = []
    turns: list[TurnStats] = []
    tool_runs: list[ToolRun] = []
    failovers: int = 0
    violations: int = 0
    restored: int = 0

    @property
    def engines(self) -> list[str]:
        return list({run.url: None for run in self.engine_runs})

    @property
    def error_code(self) -> str | None:
        return self.error.code if self.error else None


def as_label(text: str) -> str:
    """Makes a caller's text short, and safe for a log, a terminal and a database. Long texts stay distinct."""
    label = text[: _LABEL_CHARS + 1]
    if not label.isprintable():
        label = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in label)
    if len(label) <= _LABEL_CHARS:
        return label
    return f"{label[: _LABEL_CHARS - 17]}…{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}"
