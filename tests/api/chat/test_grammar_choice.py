"""Which grammar an engine is sent."""

import pytest

from harness.engine import ScriptedEngine, refusal
from harness.gateway import Gateway
from harness.harmony import answer, call, tool

OSLO = call("get_weather", '{"city":"Oslo"}')


def test_tools_get_the_frame_and_strict_ones_their_schema(gateway, engine):
    gateway.chat()
    assert engine.grammar() is None
    gateway.chat(tools=[tool()])
    assert "get_weather" in engine.grammar() and "city" not in engine.grammar()
    gateway.chat(tools=[tool(strict=True)])
    assert "city" in engine.grammar()


def test_the_default_can_be_turned_off_but_promises_stay(engine):
    with Gateway("--backend", engine.url, "--tool-grammar", "off") as gateway:
        gateway.chat(tools=[tool()])
        assert engine.grammar() is None
        gateway.chat(tools=[tool(strict=True)])
        assert "city" in engine.grammar()


def test_an_engine_that_holds_grammars_back_gets_none(engine):
    with Gateway("--backend", engine.url, "--engine-version", "0.26.0") as gateway:
        engine.say(OSLO)
        assert gateway.chat(tools=[tool(strict=True)], tool_choice="required")["finish_reason"] == "tool_calls"
        assert engine.grammar() is None
        assert gateway.error(structured_outputs={"choice": ["a"]})["param"] == "structured_outputs"


@pytest.fixture
def own_pair():
    """A refusal is remembered, so it must not meet the shared gateway."""
    with ScriptedEngine() as engine, Gateway("--backend", engine.url) as gateway:
        yield engine, gateway


def test_a_refused_frame_is_left_out_from_then_on(own_pair, stream):
    engine, gateway = own_pair
    engine.say(refusal("Another cause."))
    assert "Another cause." in gateway.error(stream=stream, tools=[tool()])["message"]
    engine.say(refusal(), answer("Hello."))
    for name in ("get_weather", "another"):
        assert gateway.chat(stream, tools=[tool(name)])["content"] == "Hello."
    assert [bool(engine.grammar(number)) for number in range(len(engine.requests))] == [True, False, False]
    gateway.chat(stream, tools=[tool(strict=True)])
    assert "city" in engine.grammar()


def test_a_refused_schema_falls_back_to_the_frame_and_is_still_checked(own_pair):
    engine, gateway = own_pair
    engine.say(refusal(), call("get_weather", "{}"), OSLO)
    assert gateway.chat(tools=[tool(strict=True)])["calls"][0]["arguments"] == '{"city":"Oslo"}'
    assert ["city" in engine.grammar(number) for number in range(3)] == [True, False, False]
    gateway.chat(tools=[tool("another", strict=True)])
    assert "city" in engine.grammar()


def test_a_refused_regex_is_refused_by_name(gateway, engine):
    engine.say(refusal())
    assert gateway.error(structured_outputs={"regex": "a+"})["param"] == "structured_outputs"
