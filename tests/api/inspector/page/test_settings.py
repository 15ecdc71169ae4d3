"""The Request panel, the key, and the copied command."""

import json
import os
import subprocess

from playwright.sync_api import expect

from harness.gateway import events_in
from harness.harmony import answer, tool
from tests.api.inspector.page.driver import UNTRUSTED_HOST


def test_a_key_is_asked_for_and_neither_kept_nor_copied(tab, keyed, engine):
    tab.expected_failures = (401,)
    tab.open(keyed.url.replace("127.0.0.1", UNTRUSTED_HOST))
    assert tab.page.evaluate("navigator.clipboard") is None
    tab.give_key("wrong \u043a\u043b\u044e\u0447")
    expect(tab.page.get_by_text("refused that key")).to_be_visible()
    tab.give_key("first-secret")
    expect(tab.field("Message")).to_be_focused()
    tab.field("Model").select_option("small")
    tab.ask("Hi")
    assert tab.said() == ["Hi", "Let me think.", "Hello."]
    command = tab.copied_curl()
    assert "$GATEWAY_API_KEY" in command and '"model": "small"' in command
    kept = tab.page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")
    assert "first-secret" not in "".join([command, kept, tab.page.content(), *tab.urls])
    tab.page.reload()
    expect(tab.field("API key")).to_be_focused()


def test_the_key_form_can_be_dismissed_and_opened_again(tab, keyed, engine):
    tab.expected_failures = (401,)
    tab.open(keyed.url).field("API key").fill("half a k")
    tab.press("Cancel")
    expect(tab.field("API key")).to_be_hidden()
    tab.press("Set key")
    expect(tab.field("API key")).to_have_value("")
    tab.give_key("first-secret")
    expect(tab.problem).to_be_hidden()
    tab.press("Set key")
    tab.page.keyboard.press("Escape")
    expect(tab.field("API key")).to_be_hidden()
    tab.ask("The key still holds")


def test_the_copied_command_repeats_the_request(tab, keyed, engine, tmp_path):
    tab.expected_failures = (401,)
    tab.open(keyed.url).give_key("first-secret")
    expect(tab.field("Message")).to_be_focused()
    tab.press("Add an example tool")
    tab.field("Other fields").fill('{\n\t"seed": 9007199254740993}')
    # Longer than one argument of a command may be.
    tab.field("System prompt").fill("unquestionably " * 9000)
    tab.ask("it's \"$HOME\" $(touch a) `touch b` \\n !! \x9b \U0001f99c\nJSON\n'; touch c")
    command = tab.copied_curl()
    assert "\x9b" not in command and "\t" not in command
    environment = {"PATH": os.environ["PATH"], "GATEWAY_API_KEY": "first-secret"}
    done = subprocess.run(
        ["sh"], input=command, env=environment, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=120
    )
    assert events_in(done.stdout)[-1:] == ["[DONE]"], done
    from_page, from_curl = engine.requests
    assert from_curl == from_page and from_page["seed"] == 9007199254740993
    assert not list(tmp_path.iterdir())


def test_a_mistake_in_json_is_named_with_the_caret_on_it(ui, engine):
    tools = [tool(f"tool_{number}") for number in range(8)]
    tools[4]["function"]["parameters"] = {"type": "object", "properties": {"unit": {"enum": ["C", "LAST"]}}}
    good = json.dumps(tools, indent=2)
    text = good.replace('"LAST"', '"LAST",')
    comma = text.index('"LAST",') + 6
    *lines, last_line = text[:comma].split("\n")
    ui.field("Tools").fill(text)
    ui.send("Hi")
    problem = ui.page.locator("#tools-problem")
    expect(problem).to_contain_text(f"Line {len(lines) + 1}, column {len(last_line) + 1}: remove this comma")
    expect(ui.problem).to_contain_text("correct “Tools” first")
    top, height, whole = ui.field("Tools").evaluate("box => [box.scrollTop, box.clientHeight, box.scrollHeight]")
    assert 0 < top < whole * len(lines) / text.count("\n") < top + height
    ui.page.keyboard.press("Delete")
    expect(ui.field("Tools")).to_have_value(good)
    expect(problem).to_be_hidden()
    expect(ui.problem).to_be_hidden()


READ_JSON = """async texts => {
    const {parseJson, JsonError} = await import("./json.js");
    return texts.map(text => {
        try { parseJson(text); return null }
        catch (error) { if (error instanceof JsonError) return error.message; throw error }
    });
}"""


def test_each_kind_of_mistake_in_json_has_its_place_and_reason(ui):
    mistakes = {
        '{"a": 1,\n}': "Line 1, column 8: remove this comma, since JSON allows none before }.",
        '{"\U0001f99c": 1\n "b": 2}': 'Line 2, column 2: expected a comma or }, but found “"”.',
        '["\U0001f99c", True]': "Line 1, column 7: expected a value, but found “True”.",
        "{'a': 1}": "Line 1, column 2: expected a name in double quotes, but found “'”.",
        '{"a" 1}': "Line 1, column 6: expected a colon, but found “1”.",
        '[\n{"a": 1': "Line 2, column 1: this { is never closed.",
        '["a\n"]': "Line 1, column 2: this string is not closed on its line.",
        '["\\d"]': "Line 1, column 3: this is no JSON escape; write \\\\ for a backslash.",
        "[01]": "Line 1, column 2: expected a value, but found “01”.",
        "[\xa01]": "Line 1, column 2: expected a value, but found the invisible character U+00A0.",
        "[] // x": "Line 1, column 4: expected the end of the text, but found a comment, which JSON does not allow.",
        "[" * 100_000: "Line 1, column 502: this is nested more than 500 deep.",
    }
    assert ui.page.evaluate(READ_JSON, list(mistakes)) == list(mistakes.values())


def test_the_page_and_python_agree_on_what_is_json(ui):
    def is_json(text):
        try:
            json.loads(text)
        except ValueError:
            return False
        return True

    sample = '{"a": [1, -0.5e+3, true, null, {}], "b\\n\\u00e9": {"c": [], "d": ""}}'
    edits = ["", *'{}[],:"\\ \t\n0.e-x']
    texts = [sample[:at] + edit + sample[at + cut :] for at in range(len(sample)) for edit in edits for cut in (0, 1)]
    messages = ui.page.evaluate(READ_JSON, texts)
    assert [text for text, message in zip(texts, messages, strict=True) if is_json(text) != (message is None)] == []


def test_json_is_sent_as_typed(ui, gateway, engine):
    schema = """{"type": "object", "properties": {"name": {"type": "number", "default": 1.0},
        "2024": {"type": "integer", "default": 9007199254740993}, "id": {"type": "string"}}}"""
    tools = f'[{{"type": "function", "function": {{"name": "f", "parameters": {schema}}}}}]'
    answer_format = f'{{"type": "json_schema", "json_schema": {{"name": "r", "schema": {schema}}}}}'
    engine.say(answer("{}"))
    ui.field("Tools").fill(tools)
    ui.press("Add an example tool")
    tools = ui.field("Tools").input_value()
    ui.field("Format").fill(answer_format)
    ui.field("Other fields").fill('{"seed": 9007199254740993}')
    ui.ask("Hello")
    gateway.chat(True, tools=json.loads(tools), response_format=json.loads(answer_format), seed=9007199254740993)
    from_page, from_api = engine.requests
    assert from_page == from_api
    assert "name?: number, // default: 1.0\n2024?: number, // default: 9007199254740993\nid?" in engine.prompt(0)


def test_an_example_can_be_taken_back(ui):
    for label, example, text in (
        ("Format", "Use an example format", '{"type": "json_object"}'),
        ("Tools", "Add an example tool", json.dumps([tool("mine")])),
    ):
        ui.field(label).fill(text)
        for undo in (lambda: ui.page.keyboard.press("ControlOrMeta+Z"), lambda: ui.press("Undo")):
            ui.button(example).dblclick()
            assert '"strict": true' in ui.field(label).input_value()
            undo()
            expect(ui.field(label)).to_have_value(text)
    ui.press("Add an example tool")
    ui.page.keyboard.type("x")
    for _ in range(2):
        ui.page.keyboard.press("ControlOrMeta+Z")
    expect(ui.field("Tools")).to_have_value(text)


def test_a_wrong_shape_gets_a_hint_and_a_fix(ui):
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    wrapped = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    for label, typed, hint, fixed in (
        ("Format", schema, "A schema needs wrapping", wrapped),
        ("Format", wrapped["json_schema"], "A schema needs wrapping", wrapped),
        ("Format", {"response_format": wrapped}, "only the value", wrapped),
        ("Tools", tool(), "must be a JSON array", [tool()]),
        ("Tools", {"tools": [tool()]}, "only the value", [tool()]),
    ):
        ui.field(label).fill(json.dumps(typed))
        expect(problem := ui.page.locator(f"#{label.lower()}-problem")).to_contain_text(hint)
        ui.press("Fix it")
        assert json.loads(ui.field(label).input_value()) == fixed
        expect(problem).to_be_hidden()
    ui.field("Tools").fill(json.dumps([tool(), tool()["function"]]))
    expect(problem).to_contain_text("Tool 2 needs wrapping")


def test_a_refusal_goes_when_the_request_is_edited(ui):
    ui.expected_failures = (400,)
    ui.field("Other fields").fill('{"max_tokens": "many"}')
    ui.send("Hi")
    expect(ui.problem).to_contain_text("max_tokens")
    ui.field("Other fields").fill('{"max_tokens": 100}')
    expect(ui.problem).to_be_hidden()


def test_the_page_says_which_of_two_settings_wins(ui, engine):
    notes = ui.page.locator("#conflicts p")
    ui.field("Effort").select_option("high")
    ui.field("Other fields").fill('{"reasoning_effort": "low", "messages": [{"role": "user", "content": "Other"}]}')
    expect(notes).to_contain_text(["reasoning_effort here wins over Effort.", "messages here is not sent"])
    ui.ask("Hi")
    assert "Reasoning: low" in engine.prompt() and "Other" not in engine.prompt()

    ui.field("Other fields").fill('{"reasoning": {"effort": "low"}}')
    expect(notes).to_contain_text(["Effort wins over reasoning.effort here"])
    ui.run_again()
    assert "Reasoning: high" in engine.prompt()
    ui.field("Effort").select_option("default")
    expect(notes).to_have_count(0)


def test_a_reload_keeps_what_was_typed(ui):
    typed = {"System prompt": "Be brief.", "Tools": "[{ half", "Other fields": '{"model": "x"}', "Message": "Draft"}
    ui.ask("Sent")
    ui.page.reload()
    expect(ui.field("Message")).to_have_value("")
    for label, text in typed.items():
        ui.field(label).fill(text)
    ui.field("Effort").select_option("low")
    ui.press("Use an example format")
    typed |= {"Effort": "low", "Format": ui.field("Format").input_value()}
    ui.page.reload()
    assert {label: ui.field(label).input_value() for label in typed} == typed
    expect(ui.page.locator("#conflicts")).to_contain_text("wins over Model")


def test_a_reload_asks_first_when_a_draft_could_not_be_kept(ui):
    ui.page.evaluate("sessionStorage.filler = 'x'.repeat(5 * 2 ** 20 - 100)")
    ui.field("Message").click()
    ui.field("Message").fill("long " * 100)
    with ui.page.expect_event("dialog") as asked:
        ui.page.evaluate("setTimeout(() => location.reload())")
    assert asked.value.type == "beforeunload"
    asked.value.dismiss()
    expect(ui.field("Message")).to_have_value("long " * 100)
