import pytest

from gateway.api.chat.request import ChatRequest
from gateway.api.completions.request import CompletionRequest
from gateway.api.messages.request import MessagesRequest
from gateway.api.refusals import refuse_unsupported
from gateway.api.responses.shapes.request import ResponsesRequest
from gateway.core.errors import Unsupported
from harness.gateway import HELLO

BODIES = {
    "/v1/chat/completions": {"messages": HELLO},
    "/v1/responses": {"input": "Hello"},
    "/v1/messages": {"messages": HELLO},
}


@pytest.mark.parametrize(
    ("field", "value", "honoured_at"),
    [
        ("n", 2, "/v1/chat/completions"),
        ("response_format", {"type": "json_object"}, "/v1/chat/completions"),
        ("logprobs", True, "/v1/chat/completions"),
        ("max_output_tokens", 50, "/v1/responses"),
        ("system", "Be brief.", "/v1/messages"),
        ("truncation", "auto", "/v1/responses"),
        ("best_of", 2, None),
    ],
)
def test_a_known_field_is_honoured_or_refused_by_name_in_every_dialect(gateway, engine, field, value, honoured_at):
    engine.say("<|channel|>final<|message|>{}<|return|>")
    for path, body in BODIES.items():
        reply = gateway.http.post(path, json=body | {field: value})
        assert reply.status_code == (200 if path == honoured_at else 400)
        assert path == honoured_at or f"Unsupported parameter: '{field}'" in reply.json()["error"]["message"]


@pytest.mark.parametrize("path", BODIES)
def test_a_value_that_asks_for_nothing_is_accepted(gateway, path):
    neutral = {"n": 1, "response_format": {"type": "text"}, "logprobs": False, "best_of": 1, "store": True}
    neutral |= {"truncation": "disabled", "thinking": {"type": "enabled"}}
    assert gateway.http.post(path, json=BODIES[path] | neutral).status_code == 200


# Where a dialect does not have one of these, it could change nothing: there are no hosted tools, or it only reports.
WITHOUT_EFFECT = {
    *("background_options", "include", "metadata", "prompt_cache_options", "store", "stream_options"),
    *("function_call", "max_tool_calls", "skip_special_tokens", "tool_choice"),
}
REQUEST_TYPES = (ChatRequest, ResponsesRequest, MessagesRequest, CompletionRequest)


@pytest.mark.parametrize("request_type", REQUEST_TYPES)
def test_no_field_of_another_dialect_is_silently_ignored(request_type):
    others = {name for other in REQUEST_TYPES for name in other.model_fields}
    for name in others - set(request_type.model_fields) - WITHOUT_EFFECT:
        with pytest.raises(Unsupported, match=f"'{name}'"):
            refuse_unsupported(request_type.model_construct(**{name: "something"}))
