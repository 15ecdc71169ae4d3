"""Hands each finished request to the log, the metrics, the traces and the store's records."""

import importlib.util
import os
from collections.abc import Callable, Sequence

from gateway.core.context import RequestContext
from gateway.core.errors import StartError
from gateway.core.events import Usage
from gateway.telemetry.log_line import RequestLog
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.trace_context import valid_traceparent

Recorder = Callable[[RequestContext, Usage], None]

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def traces_are_on() -> bool:
    """Raises if they are asked for and can't be had."""
    asked = next((name for name in _ENDPOINTS if os.environ.get(name)), None)
    if not asked or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return False
    if not all(map(importlib.util.find_spec, ("opentelemetry.sdk", "opentelemetry.exporter"))):
        raise StartError(
            f'{asked} is set, but traces need the extra: pip install ".[otel]", or OTEL_TRACES_EXPORTER=none'
        )
    return True


class Observer:
    """Records requests as they end."""

    def __init__(self, metrics: Metrics, recorders: Sequence[Recorder], *, quiet: bool, traces: bool) -> None:
        self.metrics = metrics
        self._recorders = recorders
        self._log = None if quiet else RequestLog(metrics.count_dropped_lines)
        self._traces = None
        if traces:
            from gateway.telemetry.traces import Traces

            self._traces = Traces()

    def watch(self, context: RequestContext, traceparent: str | None) -> None:
        """Records the request when its context closes. `traceparent` is the caller's header."""
        context.stats.traceparent = valid_traceparent(traceparent) if traceparent else None
        if self._traces:
            self._traces.start(context.stats)
        context.resources.callback(self._record, context)

    def close(self) -> None:
        if self._log:
            self._log.close()
        if self._traces:
            self._traces.close()

    def _record(self, context: RequestContext) -> None:
        stats, key, usage = context.stats, context.caller.name, context.meter.total()
        for record in self._recorders:
            record(context, usage)
        self.metrics.count(stats, key, usage)
        if self._log:
            self._log.add(stats, key, usage)
        if self._traces:
            self._traces.end(stats, key, usage)
        # An error's traceback holds the request's frames, and they hold this: only the cycle collector would free them.
        stats.error = None
        # An idle connection keeps its last request's context, which must not keep the prompt.
        stats.turns.clear()
