"""Running turns: nothing that was typed or answered is lost, and no half answer enters a prompt."""

import json

from playwright.sync_api import expect

from harness import harmony
from harness.engine import Say
from harness.gateway import wait_for
from harness.harmony import NEXT, THOUGHT, answer, call, tool
from tests.api.inspector.page.driver import text_in


def test_a_tool_loop_by_keyboard_and_a_look_back(ui, engine):
    calls = THOUGHT + call("get_weather", '{"city":"Oslo"}', NEXT) + call("get_weather", '{"city":"Rome"}')
    engine.say(calls, answer("Rain, then sun."))
    ui.field("System prompt").fill("Be brief.")
    ui.field("Effort").select_option("high")
    ui.press("Add an example tool")
    ui.ask("Weather?", ending="finish: tool_calls")
    assert ui.said() == ["Weather?", "Let me think.", '{"city":"Oslo"}', '{"city":"Rome"}']
    ui.page.keyboard.type("rain\nsun\n")
    ui.wait(2)
    assert ui.said() == ["rain", "sun", "Let me think.", "Rain, then sun."]
    expect(ui.field("Message")).to_be_focused()
    expect(ui.page.get_by_role("button", name="Send results")).to_have_count(0)

    assert text_in(ui.prompt) == engine.prompt(1)
    expected = ["Reasoning: high", "Be brief.", "type get_weather", "Let me think.", "Oslo", "Rome", ">rain<", ">sun<"]
    places = [engine.prompt(1).index(text) for text in expected]
    assert places == sorted(places)
    expect(ui.page.locator("#figures")).to_contain_text("First token")

    ui.page.get_by_role("button", name="Inspect turn 1").press("Enter")
    assert (text_in(ui.prompt), text_in(ui.output)) == (engine.prompt(0), calls)
    ui.field("Token ids").check()
    assert " ".join(ui.output.locator(".ids").all_text_contents()).split() == [*map(str, harmony.ids(calls))]


def test_a_custom_tool_gets_its_result(ui, engine):
    engine.say("<|channel|>commentary to=functions.shell<|message|>ls -l<|call|>", answer("Empty."))
    ui.field("Tools").fill('[{"type": "custom", "custom": {"name": "shell"}}]')
    ui.ask("Files?", ending="finish: tool_calls")
    ui.field("Result of shell").fill("total 0")
    ui.press("Send result")
    ui.wait(2)
    assert "<|message|>ls -l<|call|>" in engine.prompt() and "total 0" in engine.prompt()


def test_running_again_and_a_new_chat(ui, engine):
    engine.say(answer("Prose."), answer('{"answer":"x","sure":true}'))
    ui.ask("First")
    ui.press("Use an example format")
    ui.press("Run again")
    expect(ui.output).to_contain_text('"sure":true')
    expect(ui.turns).to_have_count(1)
    assert "# Response Formats" in engine.prompt() and "Prose." not in engine.prompt()
    ui.press("New chat")
    assert (ui.turns.count(), text_in(ui.prompt), text_in(ui.output)) == (0, "", "")
    ui.send("Second")
    expect(ui.prompt).to_contain_text("Second")
    assert "First" not in text_in(ui.prompt)


def test_text_shows_while_it_streams_and_stop_frees_the_engine(ui, engine):
    engine.say(Say(THOUGHT + call("get_weather", '{"ci', ""), fault="stall"), answer("Fine."))
    ui.field("Tools").fill(json.dumps([tool()]))
    ui.send("Go")
    expect(ui.turns).to_contain_text('{"ci')
    assert text_in(ui.prompt) == engine.prompt()
    ui.press("Stop")
    ui.wait(1, "stopped")
    wait_for(lambda: not engine.open_replies)
    ui.ask("Never mind", turn=2)
    assert "<|message|>Go<|end|>" in engine.prompt() and '{"ci' not in engine.prompt()


def test_html_from_the_model_stays_text(ui, engine):
    html = '<img src="/x" onerror="document.title=1"><script>document.title=1</script><b>&amp;</b>'
    engine.say(
        f"<|channel|>analysis<|message|>{html}{NEXT}<|channel|>commentary<|message|>{html}{NEXT}"
        + call("<b>name</b>", html)
    )
    ui.field("Tools").fill(json.dumps([tool()]))
    ui.ask(html, ending="finish: tool_calls")
    assert ui.said() == [html] * 4
    assert text_in(ui.output).count(html) == 3
    ui.field("Result of <b>name</b>").fill(html)
    assert ui.page.locator("body :is(img, script, b)").count() == 0
    assert ui.page.title() == "Harmony Gateway"


def test_mistakes_and_failures_are_explained_and_lose_no_text(ui, engine):
    ui.expected_failures = (400,)
    for tools, problem in (("[{", "is never closed"), ("{}", "must be a JSON array")):
        ui.field("Tools").fill(tools)
        ui.send("Keep me")
        expect(ui.page.locator("#tools-problem")).to_contain_text(problem)
        expect(ui.field("Tools")).to_be_focused()
    ui.field("Tools").fill(json.dumps([tool("two words")]))
    expect(ui.page.locator("#tools-problem")).to_be_hidden()
    ui.press("Send")
    expect(ui.problem).to_contain_text("HTTP 400: The tool name 'two words'")
    assert (ui.turns.count(), engine.requests) == (0, [])

    engine.say(Say("<|channel|>final<|message|>Half", fault="error"))
    ui.field("Tools").clear()
    ui.press("Send")
    ui.wait(1, "failed")
    expect(ui.turns.get_by_role("alert")).to_contain_text("engine_error")
    expect(ui.problem).to_be_hidden()
    assert (ui.said(), text_in(ui.output)) == (["Keep me", "Half"], "<|channel|>final<|message|>Half")


def test_a_double_click_runs_one_whole_turn(ui, engine):
    engine.say(Say(answer("One two three four."), pace=0.02))
    ui.field("Message").fill("Count")
    ui.button("Send").dblclick(delay=50)
    ui.wait(1)
    assert (ui.said()[-1], len(engine.requests)) == ("One two three four.", 1)

    engine.say(answer("Five."))
    ui.run_again()
    # The second click comes after a quick turn is over.
    ui.page.mouse.down(click_count=2)
    ui.page.mouse.up(click_count=2)
    ui.ask("More", turn=2)
    assert len(engine.requests) == 2


def test_half_an_answer_stays_out_of_later_prompts(ui, engine):
    half = "<|channel|>final<|message|>Half"
    engine.say(Say(half, fault="stall"), Say(half, fault="error"), Say(half, finish="length"), answer("Whole."))
    ui.send("First")
    expect(ui.turns).to_contain_text("Half")
    ui.page.keyboard.press("Escape")
    ui.wait(1, "stopped")
    ui.ask("Second", turn=2, ending="failed")
    ui.ask("Third", turn=3, ending="finish: length")
    ui.ask("Fourth", turn=4)
    expect(ui.turns.filter(has_text="later prompts leave it out")).to_have_count(3)
    assert "First" in engine.prompt() and "Half" not in engine.prompt()


def test_a_good_turn_outlasts_a_second_run_that_fails_or_is_stopped(ui, engine):
    half = "<|channel|>final<|message|>Half"
    engine.say(answer("Good."), Say(half, fault="error"), Say(half + " again", fault="stall"), answer("Next."))
    ui.ask("Hi")
    ui.run_again(ending="failed")
    assert (ui.said(0)[-1], text_in(ui.output)) == ("Good.", half)
    ui.press("Run again")
    expect(ui.turns.last).to_contain_text("Half again")
    ui.press("Stop")
    expect(ui.turns.last).to_contain_text("The earlier run stays")
    ui.ask("More", turn=2)
    assert [ui.said(turn)[-1] for turn in range(ui.turns.count())] == ["Good.", "Next."]
    assert "Good." in engine.prompt() and engine.prompt().count(">Hi<") == 1


def test_typed_results_go_with_a_message_and_a_missing_one_is_asked_about(ui, engine):
    engine.say(call("get_weather", "{}", NEXT) + call("get_time", "{}"), answer("Fine."))
    ui.field("Tools").fill(json.dumps([tool(), tool("get_time")]))
    ui.ask("Weather?", ending="finish: tool_calls")
    ui.field("Result of get_weather").fill("rain")
    questions = []
    ui.page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    ui.send("And tomorrow?")
    assert "no result for get_time." in questions[0]
    expect(ui.field("Message")).to_have_value("And tomorrow?")

    ui.page.once("dialog", lambda dialog: dialog.accept())
    ui.press("Send")
    ui.wait(2)
    assert len(engine.requests) == 2
    assert engine.prompt().index(">rain<") < engine.prompt().index("And tomorrow?")
    expect(ui.page.locator("#results")).to_be_hidden()


def test_typed_results_outlast_a_second_run_a_new_chat_and_a_reload(ui, engine):
    def calls(first, second):
        return call("get_weather", f'{{"city":"{first}"}}', NEXT) + call("get_weather", f'{{"city":"{second}"}}')

    def typed(label):
        return [box.input_value() for box in ui.field(label).all()]

    engine.say(calls("Oslo", "Rome"), calls("Rome", "Oslo"), answer("No idea."), call("get_weather", "{}"))
    ui.field("Tools").fill(json.dumps([tool()]))
    ui.ask("Weather?", ending="finish: tool_calls")
    ui.page.keyboard.type("rain\nsun")
    ui.run_again(ending="finish: tool_calls")
    assert typed("Result of get_weather") == ["sun", "rain"]
    ui.run_again()
    ui.press("New chat")
    ui.page.reload()
    assert typed("Unsent result of get_weather") == ["sun", "rain"]
    ui.button("Discard").first.click()
    ui.ask("Weather?", ending="finish: tool_calls")
    assert (typed("Result of get_weather"), typed("Unsent result of get_weather")) == (["rain"], [])
