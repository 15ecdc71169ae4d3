"""One line of JSON for each request, on standard output."""

import datetime
import os
import re
import select
import threading
import time
from collections import deque
from collections.abc import Callable

import msgspec

from gateway.core.events import Usage
from gateway.core.stats import RequestStats, as_label
from gateway.telemetry.error_text import known_param, message_template
from gateway.telemetry.trace_context import trace_id_in

_encode = msgspec.json.Encoder().encode
_WRITE_SECONDS = 0.1
_MOST_WAITING_LINES = 20_000
# The digits of a key, or of a call's id, which some items' ids share.
_SECRET_DIGITS = re.compile(r"(?<!resp_)(?<!conv_)(?<!req_)[0-9a-f]{32}")


class _Line(msgspec.Struct, omit_defaults=True):
    time: datetime.datetime
    request_id: str
    method: str
    route: str
    status: int
    duration_ms: float
    error: str | None = None
    param: str | None = None
    message: str | None = None
    path: str | None = None
    reply_id: str | None = None
    trace_id: str | None = None
    key: str = ""
    user: str | None = None
    model: str | None = None
    requested_model: str | None = None
    engines: list[str] = []
    queue_ms: float | None = None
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

    def __init__(self, count_dropped: Callable[[int], None]) -> None:
        self._count_dropped = count_dropped
        self._lines: deque[bytes] = deque(maxlen=_MOST_WAITING_LINES)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, daemon=True)
        self._writer.start()

    def add(self, stats: RequestStats, key: str, usage: Usage) -> None:
        if len(self._lines) == _MOST_WAITING_LINES:
            self._count_dropped(1)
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
            try:
                while run:
                    run = run[os.write(1, run) :]
            except OSError:
                self._count_dropped(run.count(b"\n"))


def _line(stats: RequestStats, key: str, usage: Usage) -> bytes:
    line = _Line(
        datetime.datetime.now(datetime.UTC),
        stats.id,
        stats.method,
        stats.route,
        stats.status,
        _milliseconds(time.monotonic() - stats.started),
        reply_id=stats.reply_id,
        trace_id=stats.traceparent and trace_id_in(stats.traceparent),
        key=key,
        user=as_label(stats.end_user) if stats.end_user else None,
        model=stats.model,
        engines=stats.engines,
        first_token_ms=stats.first_token and _milliseconds(stats.first_token - stats.started),
        input_tokens=usage.prompt,
        cached_tokens=usage.cached,
        output_tokens=usage.completion,
        finish=sorted({turn.finish for turn in stats.turns if turn.finish}),
        repairs=sorted({repair for turn in stats.turns for _, repair in turn.repairs}),
        failovers=stats.failovers,
        tool_calls=len(stats.tool_runs),
    )
    if stats.seconds_in_queue:
        line.queue_ms = _milliseconds(stats.seconds_in_queue)
    if stats.requested_model and stats.requested_model != stats.model:
        line.requested_model = as_label(stats.requested_model)
    if stats.status in (404, 405):
        line.path = as_label(_SECRET_DIGITS.sub("…", stats.path))
    if error := stats.error:
        line.error, line.message = error.code, message_template(error)
        line.param = known_param(error.param) if error.param else None
    return _encode(line) + b"\n"


def _milliseconds(seconds: float) -> float:
    return int(seconds * 10_000) / 10
