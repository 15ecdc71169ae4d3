import json

import jsonschema
import openai
import pytest

from harness.gateway import HELLO, Gateway
from harness.harmony import json_format, tool
from harness.schemas import SCHEMAS, Household, Report


@pytest.fixture(scope="module")
def demo():
    with Gateway("--demo") as gateway:
        yield gateway


def test_it_says_what_it_is(demo, stream):
    assert [model.id for model in demo.sdk.models.list()] == ["demo"]
    reply = demo.chat(stream, model="gpt-oss-20b", logprobs=True)
    assert "a script, not gpt-oss" in reply["content"] and reply["reasoning"] and reply["logprobs"]


@pytest.mark.parametrize("name", SCHEMAS)
def test_it_calls_any_tool_and_fills_any_format(demo, name):
    (made,) = demo.chat(tools=[tool("any", SCHEMAS[name])])["calls"]
    jsonschema.validate(json.loads(made["arguments"]), SCHEMAS[name])
    jsonschema.validate(json.loads(demo.chat(response_format=json_format(SCHEMAS[name]))["content"]), SCHEMAS[name])


def test_it_picks_the_tool_that_was_asked_for_and_then_answers(demo):
    tools = [
        openai.pydantic_function_tool(Report, name="get_report"),
        openai.pydantic_function_tool(Household, name="add_pets"),
    ]
    messages = [{"role": "user", "content": "Please add my pets."}]
    message = demo.sdk.chat.completions.parse(model="demo", messages=messages, tools=tools).choices[0].message
    assert isinstance(message.tool_calls[0].function.parsed_arguments, Household)
    messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Two added."}]
    assert (
        "Two added."
        in demo.sdk.chat.completions.parse(model="demo", messages=messages, tools=tools).choices[0].message.content
    )


@pytest.mark.parametrize(
    ("fields", "content"),
    [
        ({"tools": [tool()], "tool_choice": "none"}, "You said: Hello"),
        ({"reasoning_effort": "none"}, "You said: Hello"),
        ({"thinking_token_budget": 1, "structured_outputs": {"choice": ["yes", "no"]}}, "yes"),
        ({"structured_outputs": {"regex": r"\d{2}-x"}}, "11-x"),
    ],
)
def test_it_follows_the_request(demo, fields, content):
    assert demo.chat(messages=HELLO, **fields)["content"].endswith(content)


@pytest.mark.parametrize(("field", "start"), [("content", " I am Harmony"), ("reasoning", " I have what")])
def test_it_continues_a_prefill(demo, field, start):
    reply = demo.chat(messages=[*HELLO, {"role": "assistant", field: "Well."}], continue_final_message=True)
    assert reply[field].startswith(start) and reply["content"].endswith("You said: Hello")


@pytest.mark.parametrize(
    ("syntax", "definition", "written"),
    [
        ("regex", r"[0-9]{2}:(é\||b+)x*", "11:é|"),
        ("lark", 'start: "*** \\"A\\" | B\\n" line+ "😀"\nline: "+" /[^\\n]+/ "\\n"', '*** "A" | B\n+a\n😀'),
    ],
    ids=["regex", "lark"],
)
def test_it_follows_a_custom_tools_grammar(demo, syntax, definition, written):
    grammar = {"type": "grammar", "syntax": syntax, "definition": definition}
    assert demo.respond(tools=[{"type": "custom", "name": "edit", "format": grammar}])["output"][-1]["input"] == written
