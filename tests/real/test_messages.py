"""The Anthropic SDK, the gateway and a real engine."""

from tests.api.messages.client import REQUEST, THINKING, Client
from tests.api.messages.test_sdk import get_weather


def test_the_tool_runner(scripted, stream):
    with Client(scripted).sdk as sdk:
        request = REQUEST | {"model": "tiny", "thinking": THINKING, "tools": [get_weather], "stream": stream}
        turns = [turn.get_final_message() if stream else turn for turn in sdk.beta.messages.tool_runner(**request)]
    (thought, made), (_, final) = (turn.content for turn in turns)
    assert (thought.thinking, made.input, final.text) == (
        "Let me ponder",
        {"city": "Paris"},
        "It is sunny \U0001f324 today.",
    )
