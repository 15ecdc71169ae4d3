"""One line of JSON for each request, on standard output."""

import contextlib
import datetime
import os
import select
import threading
import time
from collections import deque

import msgspec

from gateway.core.events import Usage
from gateway.core.stats import RequestStats

_encode = msgspec.json.Encoder().encode
_WRITE_SECONDS = 0.1
_MOST_WAITING_LINES = 20_000


class _Line(msgspec.Struct, omit_defaults=True):
    time: datetime.datetime
    request_id: str
    method: str
    route: str
    status: int
    duration_ms: float
    error: str | None = None
    key: str = ""
    model: str | None = None
    engines: list[str] = []
    first_token_ms: float | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    finish: list[str] = []
    repairs: list[str] = []
    failovers: int = 0
    tool_calls: int = 0


class RequestLog:
    """A thread writes the lines, so that a reader that stalls costs lines and not requests."""

    def __init__(self) -> None:
        self._lines: deque[bytes] = deque(maxlen=_MOST_WAITING_LINES)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, daemon=True)
        self._writer.start()

    def add(self, stats: RequestStats, key: str, usage: Usage) -> None:
        self._lines.append(_line(stats, key, usage))

    def close(self) -> None:
        self._closing.set()
        self._writer.join(1)

    def _keep_writing(self) -> None:
        while not self._closing.wait(_WRITE_SECONDS):
            self._write()
        self._write()

    def _write(self) -> None:
        while self._lines:
            run = self._lines.popleft()
            # Up to this size a write to a pipe is whole, so the lines of several workers don't mix.
            while self._lines and len(run) + len(self._lines[0]) <= select.PIPE_BUF:
                run += self._lines.popleft()
            with contextlib.suppress(OSError):
                os.write(1, run)


def _line(stats: RequestStats, key: str, usage: Usage) -> bytes:
    line = _Line(
        datetime.datetime.now(datetime.UTC),
        stats.id,
        stats.method,
        stats.route,
        stats.status,
        round((time.monotonic() - stats.started) * 1000, 1),
        stats.error,
        key,
        stats.model,
        stats.engines,
        stats.first_token and round((stats.first_token - stats.started) * 1000, 1),
        usage.prompt,
        usage.cached,
        usage.completion,
        sorted({turn.finish for turn in stats.turns if turn.finish}),
        sorted({repair for turn in stats.turns for _, repair in turn.repairs}),
        stats.failovers,
        len(stats.tool_runs),
    )
    return _encode(line) + b"\n"
