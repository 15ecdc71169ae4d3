import anthropic
from anthropic.tools import BetaLocalFilesystemMemoryTool

from harness.gateway import HELLO
from harness.harmony import NEXT, THOUGHT, answer, call
from harness.schemas import Report
from tests.api.messages.client import REQUEST, THINKING, tool


@anthropic.beta_tool
def get_weather(city: str) -> str:
    """Current weather of a city."""
    return f"Sleet in {city}"


def test_create_and_stream(client):
    assert client.sdk.messages.create(**REQUEST).content[0].text == "Hello."
    with client.sdk.messages.stream(**REQUEST, thinking=THINKING) as reply:
        assert "".join(reply.text_stream) == "Hello."
        assert reply.get_final_message().content[0].thinking == "Let me think."


def test_typed_output_holds_no_preamble(client, engine):
    report = '{"unit":"c","wind":null,"sky":"clear"}'
    engine.say(f"<|channel|>commentary<|message|>One moment{NEXT}{answer(report)}")
    assert client.sdk.messages.parse(**REQUEST, output_format=Report).parsed_output.sky == "clear"
    with client.sdk.messages.stream(**REQUEST, output_format=Report) as reply:
        assert reply.get_final_message().parsed_output.sky == "clear"
    assert "overcast" in engine.grammar()


def test_the_tool_runner_keeps_its_conversation_and_its_reasoning(client, engine, stream):
    engine.say(THOUGHT + call("get_weather", '{"city":"Oslo"}'), answer("Sleet."))
    runner = client.sdk.beta.messages.tool_runner(**REQUEST, system="Be brief.", tools=[get_weather], stream=stream)
    assert runner.until_done().content[0].text == "Sleet."
    for words in ("Be brief.", "Current weather of a city.", "Hello", "Let me think.", "Sleet in Oslo"):
        assert words in engine.prompt(1)


def test_the_tool_runner_adds_a_tool(client, engine):
    @anthropic.beta_tool
    def get_time() -> str:
        """The time."""
        return "Noon"

    engine.say(call("get_weather", '{"city":"Oslo"}'), call("get_time", "{}"), answer("Done."))
    runner = client.sdk.beta.messages.tool_runner(**REQUEST, tools=[get_weather])
    next(runner)
    runner.add_tools(get_time)
    runner.until_done()
    assert "type get_time" in engine.prompt(1) and "Noon" in engine.prompt(2)


def test_the_memory_tool(client, engine, tmp_path):
    engine.say(call("memory", '{"command":"create","path":"/memories/a","file_text":"Tea"}'), answer("Noted."))
    memory = BetaLocalFilesystemMemoryTool(base_path=str(tmp_path))
    client.sdk.beta.messages.tool_runner(**REQUEST, tools=[memory]).until_done()
    assert "file_text?: string" in engine.prompt(0)
    assert (tmp_path / "memories" / "a").read_text() == "Tea"


def test_count_tokens_counts_the_prompt_without_running_it(client, engine):
    fields = {"model": "gpt-oss-20b", "system": "Be brief.", "tools": [tool()], "messages": HELLO}
    counted = client.sdk.messages.count_tokens(**fields).input_tokens
    fields["messages"] = [*HELLO, {"role": "assistant", "content": "Hi."}]
    assert client.sdk.beta.messages.count_tokens(**fields).input_tokens > counted
    assert not engine.requests
    client.message(**fields | {"messages": HELLO})
    assert counted == len(engine.requests[0]["prompt"])


def test_models_are_listed(client):
    assert [model.id for model in client.sdk.models.list()] == ["gpt-oss-20b"]
