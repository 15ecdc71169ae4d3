"""Prometheus metrics. Every label's values come from the code or the config, never from a request."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram, multiprocess, values
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.core.events import Repair, Usage
from gateway.core.stats import RequestStats

CONTENT_TYPE = prometheus_client.CONTENT_TYPE_PLAIN_0_0_4
_PREFIX = "harmony_gateway_"
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Gauges(Collector):
    """Read when they are asked for."""

    def __init__(
        self,
        engines: Callable[[], Iterable[tuple[str, bool, int]]],
        running: Callable[[], int],
        queued: Callable[[], int],
    ) -> None:
        self._engines = engines
        self._running = running
        self._queued = queued

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily(f"{_PREFIX}engine_up", "Whether the engine takes requests.", labels=["engine"])
        load = GaugeMetricFamily(f"{_PREFIX}engine_open_replies", "Replies open on the engine.", labels=["engine"])
        for url, (is_up, open_replies) in _by_url(self._engines()).items():
            up.add_metric([url], is_up)
            load.add_metric([url], open_replies)
        yield from (up, load)
        yield GaugeMetricFamily(f"{_PREFIX}running_replies", "Replies that hold a place.", self._running())
        yield GaugeMetricFamily(f"{_PREFIX}queued_requests", "Requests that wait for a place.", self._queued())


def _by_url(states: Iterable[tuple[str, bool, int]]) -> dict[str, tuple[bool, int]]:
    """One engine may be in several pools."""
    merged: dict[str, tuple[bool, int]] = {}
    for url, is_up, open_replies in states:
        was_up, others = merged.get(url, (False, 0))
        merged[url] = (is_up or was_up, open_replies + others)
    return merged


class Metrics:
    def __init__(self, gauges: Gauges, shared_folder: str | None) -> None:
        """With several workers, each keeps its counts in `shared_folder`, which PROMETHEUS_MULTIPROC_DIR names."""
        self._registry = CollectorRegistry()
        self._registry.register(gauges)
        # The library chose when it was imported.
        values.ValueClass = values.MultiProcessValue() if shared_folder else values.MutexValue  # type: ignore[no-untyped-call]
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        if shared_folder:
            multiprocess.MultiProcessCollector(self._registry, shared_folder)  # type: ignore[no-untyped-call]
        own = None if shared_folder else self._registry

        def counter(name: str, text: str, *labels: str) -> Callable[..., Any]:
            return functools.cache(Counter(_PREFIX + name, text, labels, registry=own).labels)

        def seconds(name: str, text: str, *labels: str) -> Callable[..., Any]:
            return functools.cache(Histogram(_PREFIX + name, text, labels, registry=own, buckets=_SECONDS).labels)

        self._requests = counter("requests", "Finished requests.", "route", "status", "error", "model", "key")
        self._tokens = counter("tokens", "Input has cached, and output has reasoning.", "kind", "model", "key")
        self._duration = seconds("request_seconds", "From a request's arrival to its end.", "route")
        self._first_token = seconds("first_token_seconds", "From a request's arrival to its first token.", "model")
        self._repairs = counter("repairs", "Places where output strayed from the format.", "kind")
        self._violations = counter("grammar_violations", "Outputs that failed their check.", "model")
        self._restored = counter("restored_reasoning", "Reasoning messages put back into a prompt.", "model")
        self._store_drops = counter(
            "store_drops", "Calls whose reasoning or result the store held up or lost.", "cause"
        )
        self._failovers = counter("failovers", "Times that a turn went on to another engine.", "model")
        self._tool_calls = counter("tool_calls", "Calls to tools that the gateway runs.", "server", "outcome")
        for repair in Repair:
            self._repairs(repair)

    def count(self, stats: RequestStats, key: str, usage: Usage) -> None:
        model = stats.model or ""
        self._requests(stats.route, stats.status, stats.error or "", model, key).inc()
        self._duration(stats.route).observe(time.monotonic() - stats.started)
        if not stats.turns:
            return
        if stats.first_token:
            self._first_token(model).observe(stats.first_token - stats.started)
        for counter, amount in (
            (self._tokens("input", model, key), usage.prompt),
            (self._tokens("cached", model, key), usage.cached),
            (self._tokens("output", model, key), usage.completion),
            (self._tokens("reasoning", model, key), usage.reasoning),
            (self._violations(model), stats.violations),
            (self._restored(model), stats.restored),
            (self._failovers(model), stats.failovers),
        ):
            if amount > 0:
                counter.inc(amount)
        for turn in stats.turns:
            for _, repair in turn.repairs:
                self._repairs(repair).inc()
        for run in stats.tool_runs:
            self._tool_calls(run.server, "failed" if run.failed else "completed").inc()

    def count_store_drops(self, cause: str, calls: int) -> None:
        self._store_drops(cause).inc(calls)

    def exposition(self) -> bytes:
        return prometheus_client.generate_latest(self._registry)
