"""One line of JSON for each request, on standard output."""

import contextlib
import datetime
import os
import time

import msgspec

from gateway.events import Usage
from gateway.visit import Visit

_encode = msgspec.json.Encoder().encode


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


def write_log_line(visit: Visit, usage: Usage) -> None:
    line = _Line(
        datetime.datetime.now(datetime.UTC),
        visit.id,
        visit.method,
        visit.route,
        visit.status,
        round((time.monotonic() - visit.started) * 1000, 1),
        visit.error,
        visit.caller.name,
        visit.model,
        visit.engines,
        visit.first_token and round((visit.first_token - visit.started) * 1000, 1),
        usage.prompt,
        usage.cached,
        usage.completion,
        sorted({turn.finish for turn in visit.turns if turn.finish}),
        sorted({repair for turn in visit.turns for _, repair in turn.repairs}),
        visit.failovers,
        len(visit.tool_runs),
    )
    # One write, so that the lines of several workers don't mix. A closed or full log must not fail a request.
    with contextlib.suppress(OSError):
        os.write(1, _encode(line) + b"\n")
