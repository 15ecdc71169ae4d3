import pytest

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
    assert gateway.http.post(path, json=BODIES[path] | neutral).status_code == 200
