"""OpenTelemetry spans, named and labelled by its GenAI conventions. It needs the `otel` extra."""

import os
import time
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway.core.events import Usage
from gateway.core.stats import RequestStats

_FINISH_REASONS = {"stop": "stop", "calls": "tool_call", "length": "length"}


class Traces:
    """Exports a span for each request, and one for each tool that it ran."""

    def __init__(self) -> None:
        is_named = "OTEL_SERVICE_NAME" in os.environ or SERVICE_NAME in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
        self._provider = TracerProvider(resource=Resource.create({} if is_named else {SERVICE_NAME: "harmony-gateway"}))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("gateway")

    def start(self, stats: RequestStats) -> None:
        """The engine is then sent a `traceparent` that names this span."""
        propagator, headers = TraceContextTextMapPropagator(), {"traceparent": stats.traceparent or ""}
        stats.span = self._tracer.start_span(stats.method, propagator.extract(headers), SpanKind.SERVER)
        propagator.inject(headers, set_span_in_context(stats.span))
        stats.traceparent = headers["traceparent"] or None

    def end(self, stats: RequestStats, key: str, usage: Usage) -> None:
        """The span is filled in afterwards, so that no token pays for it."""
        epoch = time.time() - time.monotonic()

        def at(moment: float) -> int:
            return int((epoch + moment) * 1e9)

        span = stats.span
        span.update_name(f"chat {stats.model}" if stats.turns else f"{stats.method} {stats.route}")
        span.set_attributes(_attributes(stats, key, usage))
        if stats.error and (stats.turns or stats.status >= 500):
            span.set_status(StatusCode.ERROR)
        for run in stats.tool_runs:
            attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": run.tool}
            attributes |= {"error.type": "tool_error"} if run.failed else {}
            inside = set_span_in_context(span)
            child = self._tracer.start_span(
                f"execute_tool {run.tool}", inside, attributes=attributes, start_time=at(run.started)
            )
            child.end(at(run.ended))
        span.end()

    def close(self) -> None:
        self._provider.shutdown()


def _attributes(stats: RequestStats, key: str, usage: Usage) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "http.request.method": stats.method,
        "http.route": stats.route,
        "http.response.status_code": stats.status,
        "error.type": stats.error_code,
        "harmony_gateway.request_id": stats.id,
        "harmony_gateway.key": key or None,
    }
    if stats.turns:
        sampling = stats.turns[0].options.sampling
        attributes |= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "harmony-gateway",
            "gen_ai.request.model": stats.model,
            "gen_ai.request.max_tokens": stats.turns[0].options.max_tokens,
            "gen_ai.request.temperature": sampling.temperature,
            "gen_ai.request.top_p": sampling.top_p,
            "gen_ai.request.seed": sampling.seed,
            "gen_ai.response.id": stats.reply_id,
            "gen_ai.response.model": stats.model,
            "gen_ai.response.finish_reasons": [_FINISH_REASONS[turn.finish] for turn in stats.turns if turn.finish],
            "gen_ai.response.time_to_first_chunk": stats.first_token and stats.first_token - stats.started,
            "gen_ai.usage.input_tokens": usage.prompt,
            "gen_ai.usage.cache_read.input_tokens": usage.cached,
            "gen_ai.usage.output_tokens": usage.completion,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
            "harmony_gateway.engines": stats.engines,
            "harmony_gateway.failovers": stats.failovers,
        }
    return {name: value for name, value in attributes.items() if value is not None}
