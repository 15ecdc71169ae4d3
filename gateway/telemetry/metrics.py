"""Prometheus metrics. Every label's values come from the code or the config, never from a request."""

import platform
import time
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version

import prometheus_client
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.core.events import Repair, Usage
from gateway.core.stats import EngineRun, RequestStats
from gateway.telemetry.registry import Registry

CONTENT_TYPE = prometheus_client.CONTENT_TYPE_PLAIN_0_0_4
_PREFIX = "harmony_gateway_"
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_TOKEN_SECONDS = (0.001, 0.002, 0.004, 0.006, 0.008, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.25, 0.5, 1)
_QUEUE_SECONDS = (0, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_STORE_FAILURES = ("read_failed", "write_late", "write_failed", "usage_delayed", "capture_dropped")


class Gauges(Collector):
    """Reports the state of the engines and the queue at the moment of a scrape."""

    def __init__(
        self,
        engines: Callable[[], Iterable[tuple[str, bool, int]]],
        running: Callable[[], int],
        queued: Callable[[], int],
    ) -> None:
        self._engines = engines
        self._running = running
        self._queued = queued
        self._build = {"version": version("harmony-gateway"), "python": platform.python_version()}

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily(f"{_PREFIX}engine_up", "Whether the engine takes requests.", labels=["engine"])
        load = GaugeMetricFamily(f"{_PREFIX}engine_open_replies", "Replies open on the engine.", labels=["engine"])
        for url, (is_up, open_replies) in _by_url(self._engines()).items():
            up.add_metric([url], is_up)
            load.add_metric([url], open_replies)
        yield from (up, load)
        yield GaugeMetricFamily(f"{_PREFIX}running_replies", "Replies that hold a slot.", self._running())
        yield GaugeMetricFamily(f"{_PREFIX}queued_requests", "Requests that wait for a slot.", self._queued())
        yield InfoMetricFamily(f"{_PREFIX}build", "The release that is running.", self._build)


def _by_url(states: Iterable[tuple[str, bool, int]]) -> dict[str, tuple[bool, int]]:
    """One engine may be in several pools."""
    merged: dict[str, tuple[bool, int]] = {}
    for url, is_up, open_replies in states:
        was_up, others = merged.get(url, (False, 0))
        merged[url] = (is_up or was_up, open_replies + others)
    return merged


class Metrics:
    """Counts what became of each request."""

    def __init__(self, gauges: Gauges, shared_folder: str | None) -> None:
        """With several workers, `shared_folder` is where each leaves its counts for the others."""
        self._registry = Registry(_PREFIX, shared_folder)
        self._collectors = prometheus_client.CollectorRegistry()
        self._collectors.register(gauges)
        self._collectors.register(self._registry)
        counter, histogram = self._registry.counter, self._registry.histogram
        self._requests = counter("requests", "Finished requests.", "route", "status", "error", "model", "key")
        self._tokens = counter("tokens", "Input has cached, and output has reasoning.", "kind", "model", "key")
        self._duration = histogram("request_seconds", "From a request's arrival to its end.", _SECONDS, "route")
        self._queue = histogram("queue_seconds", "A request's wait for a slot.", _QUEUE_SECONDS)
        self._first_token = histogram("first_token_seconds", "From arrival to the first token.", _SECONDS, "model")
        self._inter_token = histogram(
            "inter_token_seconds", "Each generation's mean time between tokens.", _TOKEN_SECONDS, "model", "engine"
        )
        self._engine_requests = counter("engine_requests", "Requests to the engine.", "engine", "error")
        self._engine_first_token = histogram(
            "engine_first_token_seconds", "From a request to the engine to its first token.", _SECONDS, "engine"
        )
        self._repairs = counter("repairs", "Places where output strayed from the format.", "kind")
        self._violations = counter("grammar_violations", "Outputs that failed their check.", "model")
        self._restored = counter("restored_reasoning", "Reasoning messages put back into a prompt.", "model")
        self._warming = counter("warming_tokens", "Prompt tokens read ahead, and those that were then used.", "kind")
        self._failovers = counter("failovers", "Times that a turn went on to another engine.", "model")
        self._tool_calls = counter("tool_calls", "Calls to tools that the gateway runs.", "server", "outcome")
        self._store_failures = counter("store_failures", "Store failures that no client was told of.", "cause")
        self._dropped_lines = counter("dropped_log_lines", "Log lines that nobody read in time.")
        # Prometheus sees no increase in a counter's first value.
        self._dropped_lines.add((), 0)
        for kind in ("warmed", "used"):
            self._warming.add((kind,), 0)
        for repair in Repair:
            self._repairs.add((repair.value,), 0)
        for cause in _STORE_FAILURES:
            self._store_failures.add((cause,), 0)

    def count(self, stats: RequestStats, key: str, usage: Usage) -> None:
        model = stats.model or ""
        self._registry.publish_soon()
        self._requests.add((stats.route, str(stats.status), stats.error_code or "", model, key))
        self._duration.observe((stats.route,), time.monotonic() - stats.started)
        if stats.turns or stats.seconds_in_queue:
            self._queue.observe((), stats.seconds_in_queue)
        if not stats.turns:
            return
        by_model = (model,)
        if stats.first_token:
            self._first_token.observe(by_model, stats.first_token - stats.started)
        self._tokens.add(("input", model, key), usage.prompt)
        self._tokens.add(("cached", model, key), usage.cached)
        self._tokens.add(("output", model, key), usage.completion)
        self._tokens.add(("reasoning", model, key), usage.reasoning)
        self._violations.add(by_model, stats.violations)
        self._restored.add(by_model, stats.restored)
        self._failovers.add(by_model, stats.failovers)
        for engine_run in stats.engine_runs:
            self._count_engine_run(engine_run, model)
        for turn in stats.turns:
            for _, repair in turn.repairs:
                self._repairs.add((repair.value,))
        for run in stats.tool_runs:
            self._tool_calls.add((run.server, "failed" if run.failed else "completed"))

    def count_store_failure(self, cause: str, amount: int) -> None:
        self._store_failures.add((cause,), amount)
        self._registry.publish_soon()

    def count_warming(self, kind: str, tokens: int) -> None:
        self._warming.add((kind,), tokens)
        self._registry.publish_soon()

    def count_dropped_lines(self, amount: int) -> None:
        self._dropped_lines.add((), amount)

    def exposition(self) -> bytes:
        return prometheus_client.generate_latest(self._collectors)

    def _count_engine_run(self, run: EngineRun, model: str) -> None:
        self._engine_requests.add((run.url, run.error or ""))
        if run.first_token:
            self._engine_first_token.observe((run.url,), run.first_token - run.started)
            if (later_tokens := run.tokens - run.first_tokens) > 0 and not run.error:
                self._inter_token.observe((model, run.url), (run.ended - run.first_token) / later_tokens)
