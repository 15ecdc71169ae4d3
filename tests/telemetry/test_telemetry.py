import asyncio
import http.server
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from websockets.sync.client import connect

from harness.engine import Say
from harness.gateway import HELLO, Gateway, events_in, wait_for
from harness.harmony import THOUGHT, answer, call, json_format, tool

SECRET = [{"role": "user", "content": "private words"}]


@pytest.fixture(scope="module")
def watched(shared_engine):
    with Gateway("--backend", shared_engine.url) as gateway:
        yield gateway


def test_the_log_line(watched, engine, stream):
    engine.say(Say("<|channel|>final<|message|>Also private<|start|>user<|message|>", cached=16))
    reply = watched.post(messages=SECRET, stream=stream)
    line = watched.log_line(reply)
    assert 0 < line.pop("first_token_ms") <= line.pop("duration_ms") and line.pop("time")
    assert line == {
        "request_id": reply.headers["x-request-id"],
        "method": "POST",
        "route": "/v1/chat/completions",
        "status": 200,
        "reply_id": (events_in(reply.text)[0] if stream else reply.json())["id"],
        "model": "gpt-oss-20b",
        "engines": [engine.url],
        "input_tokens": len(engine.requests[0]["prompt"]),
        "cached_tokens": 16,
        "output_tokens": 8,
        "finish": ["stop"],
        "repairs": ["foreign_role", "unclosed_message"],
    }
    assert "private" not in json.dumps(line) + watched.http.get("/metrics").text


def test_errors_are_logged_wherever_they_happen(watched, engine):
    engine.say(Say(THOUGHT, fault="error"))
    replies = [
        watched.post(stream=True),
        watched.http.post("/v1/responses", json={"input": "Hi", "stream": True}),
        watched.http.post("/v1/responses", json={"input": "Hi", "background": True, "stream": True}),
        watched.post(model="private"),
        watched.http.get("/v1/responses/private"),
        watched.http.get("/private", headers={"x-request-id": "mine-1"}),
    ]
    assert [tuple(watched.log_line(reply)[name] for name in ("route", "status", "error")) for reply in replies] == [
        ("/v1/chat/completions", 200, "engine_error"),
        ("/v1/responses", 200, "engine_error"),
        ("/v1/responses", 200, "engine_error"),
        ("/v1/chat/completions", 404, "model_not_found"),
        ("/v1/responses/{response_id}", 404, "not_found"),
        ("", 404, "unknown_url"),
    ]
    assert replies[-1].headers["x-request-id"] == "mine-1"
    assert watched.http.get("/", headers={"x-request-id": 'a"b'}).headers["x-request-id"].startswith("req_")
    assert "private" not in watched.http.get("/metrics").text


def test_each_response_on_a_socket_is_a_request(watched, engine):
    before = watched.metric("requests_total", route="/v1/responses", status="200")
    with connect(watched.url.replace("http", "ws") + "/v1/responses", proxy=None) as socket:
        for _ in range(2):
            socket.send(json.dumps({"type": "response.create", "input": "Hi"}))
            next(event for event in socket if "response.completed" in event)
        wait_for(lambda: watched.metric("requests_total", route="/v1/responses", status="200") == before + 2)


def test_the_metrics_of_a_tool_loop(engine):
    with Gateway("--backend", engine.url, "--quiet") as gateway:
        engine.say(THOUGHT + call("get_weather", ""), Say(answer("{"), cached=32))
        first = gateway.post(tools=[tool()]).json()
        calls = first["choices"][0]["message"]["tool_calls"]
        result = {"role": "tool", "tool_call_id": calls[0]["id"], "content": "Sunny"}
        messages = [*HELLO, {"role": "assistant", "tool_calls": calls}, result]
        gateway.events(messages=messages, tools=[tool()], response_format=json_format({"type": "object"}))
        wait_for(lambda: gateway.metric("requests_total", model="gpt-oss-20b") == 2)
        assert gateway.metric("tokens_total", kind="input") == sum(len(body["prompt"]) for body in engine.requests)
        assert gateway.metric("tokens_total", kind="cached") == 32
        assert gateway.metric("tokens_total", kind="reasoning") == 8
        assert gateway.metric("first_token_seconds_count") == 2
        assert gateway.metric("repairs_total") == gateway.metric("repairs_total", kind="empty_arguments") == 1
        assert gateway.metric("grammar_violations_total") == gateway.metric("restored_reasoning_total") == 1
        assert gateway.metric("engine_up", engine=engine.url) == 1
        assert "request_id" not in gateway.log()


def test_a_trace_reaches_a_collector(engine):
    received = []

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
        with Gateway("--backend", engine.url, environment=environment) as gateway:
            gateway.http.headers["traceparent"] = f"00-{'ab' * 16}-{'cd' * 8}-01"
            usage = gateway.chat(stream=True, messages=SECRET)["usage"]
        collector.shutdown()
    (span,) = ExportTraceServiceRequest.FromString(received[0]).resource_spans[0].scope_spans[0].spans
    attributes = {each.key: each.value.string_value or each.value.int_value for each in span.attributes}
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("chat gpt-oss-20b", "ab" * 16, "cd" * 8)
    assert attributes["gen_ai.operation.name"] == "chat"
    assert attributes["gen_ai.usage.output_tokens"] == usage["completion_tokens"]
    assert b"private" not in received[0]
    assert engine.headers[0]["traceparent"] == f"00-{'ab' * 16}-{span.span_id.hex()}-01"


def test_the_metrics_of_the_queue_and_of_each_engine(engine):
    may_answer = threading.Event()

    class Held(Say):
        async def send(self, exchange):
            await asyncio.to_thread(may_answer.wait, 30)
            return await super().send(exchange)

    engine.say(Held(answer("One two three four five six"), pace=0.03), Say(THOUGHT, fault="error"), answer("Hello."))
    with Gateway("--backend", engine.url, "--max-concurrency", 1) as gateway, ThreadPoolExecutor() as pool:
        first = pool.submit(gateway.post)
        wait_for(lambda: engine.requests)
        second = pool.submit(gateway.post, stream=True)
        wait_for(lambda: gateway.metric("queued_requests"))
        may_answer.set()
        waited = gateway.log_line(second.result())["queue_ms"] / 1000
        assert gateway.metric("queue_seconds_count") == 2
        assert gateway.metric("queue_seconds_sum") == pytest.approx(waited, abs=0.001)
        assert gateway.metric("engine_requests_total", engine=engine.url, error="") == 1
        assert gateway.metric("engine_requests_total", engine=engine.url, error="engine_error") == 1
        assert gateway.metric("engine_first_token_seconds_count", engine=engine.url) == 2
        assert gateway.metric("inter_token_seconds_count", engine=engine.url) == 1
        assert (
            0.004 < gateway.metric("inter_token_seconds_sum") < gateway.log_line(first.result())["duration_ms"] / 1000
        )
        assert gateway.metric("build_info", version=version("harmony-gateway")) == 1
