"""Hands each finished request to the log, the metrics and the traces."""

import importlib.util
import os

from gateway.core.context import RequestContext
from gateway.core.errors import StartError
from gateway.telemetry.log_line import RequestLog
from gateway.telemetry.metrics import Metrics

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

    def __init__(self, metrics: Metrics, *, quiet: bool, traces: bool) -> None:
        self.metrics = metrics
        self._log = None if quiet else RequestLog()
        self._traces = None
        if traces:
            from gateway.telemetry.traces import Traces

            self._traces = Traces()

    def record(self, context: RequestContext) -> None:
        stats, key, usage = context.stats, context.caller.name, context.meter.total()
        self.metrics.count(stats, key, usage)
        if self._log:
            self._log.add(stats, key, usage)
        if self._traces:
            self._traces.trace(stats, key, usage)

    def close(self) -> None:
        if self._log:
            self._log.close()
        if self._traces:
            self._traces.close()
