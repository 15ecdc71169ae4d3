"""Which grammar an engine is sent."""

import pytest

from harness.engine import ScriptedEngine, refusal
from harness.gateway import Gateway
from harness.harmony import answer, call, json_format, tool
from harness.schemas import record

OSLO = call("get_weather", '{"city":"Oslo"}')


def test_tools_get_the_envelope_and_strict_ones_their_schema(gateway, engine):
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


class PickyEngine(ScriptedEngine):
    """Refuses every grammar that holds the word `refused`."""

    async def reply_to(self, exchange):
        reply = await super().reply_to(exchange)
        return refusal() if "refused" in (self.grammar() or "") else reply


@pytest.fixture(scope="module")
def picky():
    with PickyEngine() as engine, Gateway("--backend", engine.url) as gateway:
        yield engine, gateway


def test_a_refused_envelope_is_left_out_for_that_grammar_alone(picky, stream):
    engine, gateway = picky
    tools = [tool(f"refused_{stream}")]
    engine.say(refusal("Another cause."))
    assert "Another cause." in gateway.error(stream=stream, tools=tools)["message"]
    engine.say(answer("Hello."))
    for offered in (tools, tools, [tool()]):
        assert gateway.chat(stream, tools=offered)["content"] == "Hello."
    assert [bool(engine.grammar(number)) for number in range(len(engine.requests))] == [True, False, False, True]


def test_only_the_refused_schemas_are_loosened_and_they_are_still_checked(picky):
    engine, gateway = picky
    keys = [f"refused_{number}" if number in (2, 6) else f"kept_{number}" for number in range(9)]
    tools = [tool(f"tool_{number}", record(**{key: {}}), strict=True) for number, key in enumerate(keys)]
    request = {"tools": tools, "response_format": json_format(record(kept_answer={}))}
    engine.say(call("tool_2", '{"refused_2":1}'))
    assert gateway.chat(**request)["calls"][0]["name"] == "tool_2"
    assert [key for key in [*keys, "kept_answer"] if key not in engine.grammar()] == ["refused_2", "refused_6"]
    assert "without the schema of tool 3, the schema of tool 7." in gateway.log()
    engine.say(call("tool_2", "{}"))
    assert gateway.error(502, **request)["code"] == "invalid_model_output"
    assert len(engine.requests) == 3


def test_a_refused_regex_is_refused_by_name(gateway, engine):
    engine.say(refusal())
    assert gateway.error(structured_outputs={"regex": "a+"})["param"] == "structured_outputs"


@pytest.mark.parametrize("spelling", ["envelope", "frame"])
def test_the_envelope_has_two_names(engine, spelling):
    with Gateway("--backend", engine.url, "--tool-grammar", spelling) as gateway:
        gateway.chat(tools=[tool()])
        assert "get_weather" in engine.grammar() and "city" not in engine.grammar()
