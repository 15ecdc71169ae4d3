import pytest

from tests.api.messages.client import REQUEST, assistant, result, text, use, user

NAMES = ["read", "read", "note", "read", "read"]
HISTORY = [user(text("Go"))] + [
    message
    for at, name in enumerate(NAMES)
    for message in (assistant(use(f"t{at}", name)), user(result(f"t{at}", f"Result {at};" + " word" * 100)))
]


def edits(**fields):
    return {
        "edits": [{"type": "clear_thinking_20251015", "keep": "all"}, {"type": "clear_tool_uses_20250919", **fields}]
    }


def uses(count):
    return {"type": "tool_uses", "value": count}


def tokens(count):
    return {"type": "input_tokens", "value": count}


@pytest.mark.parametrize(
    ("fields", "left", "arguments"),
    [
        ({}, [0, 1, 2, 3, 4], 5),
        ({"trigger": tokens(300)}, [2, 3, 4], 5),
        ({"trigger": uses(5)}, [0, 1, 2, 3, 4], 5),
        ({"trigger": uses(4), "keep": uses(1), "exclude_tools": ["note"]}, [2, 4], 5),
        ({"trigger": uses(0), "keep": uses(0), "clear_tool_inputs": True}, [], 0),
        ({"trigger": uses(0), "keep": uses(0), "clear_tool_inputs": ["note"]}, [], 4),
        ({"trigger": uses(0), "clear_at_least": tokens(300)}, [0, 1, 2, 3, 4], 5),
    ],
)
def test_which_results_are_cleared(client, engine, fields, left, arguments):
    client.message(messages=HISTORY, context_management=edits(**fields))
    assert [at for at in range(5) if f"Result {at};" in engine.prompt()] == left
    assert engine.prompt().count("Oslo") == arguments


def test_the_sdk_is_told_what_was_cleared(client, engine):
    request = REQUEST | {"messages": HISTORY, "context_management": edits(trigger=uses(1))}
    whole = client.sdk.beta.messages.create(**request)
    with client.sdk.beta.messages.stream(**request) as stream:
        assert stream.get_final_message().context_management == whole.context_management
    del request["max_tokens"]
    counted = client.sdk.beta.messages.count_tokens(**request)
    original = client.sdk.messages.count_tokens(model=REQUEST["model"], messages=HISTORY).input_tokens
    (edit,) = whole.context_management.applied_edits
    assert counted.input_tokens == len(engine.requests[0]["prompt"])
    assert counted.context_management.original_input_tokens == original
    assert (edit.cleared_tool_uses, edit.cleared_input_tokens) == (2, original - counted.input_tokens)
