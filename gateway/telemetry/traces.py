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
from gateway.core.visit import Visit

_FINISH_REASONS = {"stop": "stop", "calls": "tool_call", "length": "length"}


class Traces:
    def __init__(self) -> None:
        is_named = "OTEL_SERVICE_NAME" in os.environ or SERVICE_NAME in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
        self._provider = TracerProvider(resource=Resource.create({} if is_named else {SERVICE_NAME: "harmony-gateway"}))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("gateway")

    def trace(self, visit: Visit, usage: Usage) -> None:
        """Spans are written afterwards, so that no token pays for them."""
        epoch = time.time() - time.monotonic()

        def at(moment: float) -> int:
            return int((epoch + moment) * 1e9)

        parent = TraceContextTextMapPropagator().extract({"traceparent": visit.traceparent or ""})
        name = f"chat {visit.model}" if visit.turns else f"{visit.method} {visit.route}"
        span = self._tracer.start_span(
            name, parent, SpanKind.SERVER, _attributes(visit, usage), None, at(visit.started)
        )
        if visit.error and (visit.turns or visit.status >= 500):
            span.set_status(StatusCode.ERROR)
        for run in visit.tool_runs:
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


def _attributes(visit: Visit, usage: Usage) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "http.request.method": visit.method,
        "http.route": visit.route,
        "http.response.status_code": visit.status,
        "error.type": visit.error,
        "harmony_gateway.request_id": visit.id,
        "harmony_gateway.key": visit.caller.name or None,
    }
    if visit.turns:
        sampling = visit.turns[0].options.sampling
        attributes |= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "harmony-gateway",
            "gen_ai.request.model": visit.model,
            "gen_ai.request.max_tokens": visit.turns[0].options.max_tokens,
            "gen_ai.request.temperature": sampling.temperature,
            "gen_ai.request.top_p": sampling.top_p,
            "gen_ai.request.seed": sampling.seed,
            "gen_ai.response.model": visit.model,
            "gen_ai.response.finish_reasons": [_FINISH_REASONS[turn.finish] for turn in visit.turns if turn.finish],
            "gen_ai.response.time_to_first_chunk": visit.first_token and visit.first_token - visit.started,
            "gen_ai.usage.input_tokens": usage.prompt,
            "gen_ai.usage.cache_read.input_tokens": usage.cached,
            "gen_ai.usage.output_tokens": usage.completion,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
            "harmony_gateway.engines": visit.engines,
            "harmony_gateway.failovers": visit.failovers,
        }
    return {name: value for name, value in attributes.items() if value is not None}
