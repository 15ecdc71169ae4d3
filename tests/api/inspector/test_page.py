"""The page in a real Chromium."""

import json
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from gateway.core.events import REPAIR_NOTES, Repair
from gateway.harmony import tokenizer
from harness import harmony
from harness.engine import Say
from harness.gateway import events_in, wait_for
from harness.harmony import NEXT, THOUGHT, answer, call, tool

PATIENCE_MS = 30_000
# Over plain http, a browser trusts no name but localhost.
UNTRUSTED_HOST = "gateway.test"
FLAGS = ["--no-proxy-server", f"--host-resolver-rules=MAP {UNTRUSTED_HOST} 127.0.0.1,MAP * ~NOTFOUND,EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser(shared_engine):
    """While Playwright runs, no other event loop can start in this thread: so after the engine, and for one module."""
    chosen = os.environ.get("TEST_CHROMIUM")
    names = [chosen] if chosen else ["chromium", "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        give_up = pytest.fail if os.environ.get("TEST_NEEDS_CHROMIUM") else pytest.skip
        give_up("Chromium is missing: install it, or set TEST_CHROMIUM to its path")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


class Inspector:
    def __init__(self, page):
        self.page = page
        self.urls, self.errors = [], []
        # Chromium logs each error status to the console.
        self.expected_statuses = ()
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: self.urls.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda line: line.type in ("error", "warning") and self.errors.append(line.text))
        self.turns = page.get_by_role("article")
        self.prompt = page.locator("#prompt")
        self.output = page.locator("#output")
        self.problem = page.locator("#problem")

    def open(self, url):
        self.url = url
        self.page.goto(url)
        return self

    def field(self, label):
        return self.page.get_by_label(label, exact=True).and_(self.page.locator("input, select, textarea"))

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def send(self, text):
        self.field("Message").fill(text)
        self.page.keyboard.press("Enter")

    def ask(self, text, turn=1, ending="finish: stop"):
        self.send(text)
        self.wait(turn, ending)

    def wait(self, turn, ending="finish: stop"):
        expect(self.page.locator("#status")).to_contain_text(f"Turn {turn},")
        expect(self.page.locator("#status")).to_contain_text(ending)

    def give_key(self, key):
        self.field("API key").fill(key)
        self.page.keyboard.press("Enter")

    def said(self, turn=-1):
        return self.turns.nth(turn).locator(".said .flow").all_text_contents()

    def copied_curl(self):
        """Pasted, since a page over plain http may not read the clipboard."""
        self.press("Copy as curl")
        expect(self.page.locator("#copied")).to_have_text("Copied")
        self.field("Message").press("ControlOrMeta+V")
        return self.field("Message").input_value()


def text_in(transcript):
    return "".join(transcript.locator(".flow:not(.ids)").all_text_contents())


@pytest.fixture
def tab(browser):
    with browser.new_context(viewport={"width": 1300, "height": 800}) as context:
        yield (tab := Inspector(context.new_page()))
    assert [url for url in tab.urls if not url.startswith(f"{tab.url}/")] == []
    assert [text for text in tab.errors if not any(f"status of {s}" in text for s in tab.expected_statuses)] == []


@pytest.fixture
def ui(tab, gateway):
    expect(tab.open(gateway.url).field("Model")).to_have_value("gpt-oss-20b")
    return tab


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


def test_a_call_may_be_left_unanswered(ui, engine):
    engine.say(call("get_weather", "{}"), answer("Fine."))
    ui.field("Tools").fill(json.dumps([tool()]))
    ui.ask("Weather?", ending="finish: tool_calls")
    ui.ask("Never mind", turn=2)
    expect(ui.field("Result of get_weather")).to_have_count(0)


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


def test_a_mangled_message_is_coloured_by_its_real_markers(ui, engine):
    spelled = {"text": " <|channel|>final "}
    pieces = ["<|channel|>", "analysis", "<|message|>", "secret", spelled, "musing", "<|channel|>", "final"]
    engine.say(harmony.ids_of_pieces([*pieces, "<|message|>", "public", "<|return|>"]))
    ui.ask("Go")

    def style(locator, name):
        return locator.evaluate("(node, name) => getComputedStyle(node)[name]", name)

    def colour(text):
        return style(ui.output.locator(".flow").get_by_text(text), "color")

    assert colour("secret") == colour("musing") != colour("public")
    real, only_text, _ = ui.output.get_by_text("<|channel|>", exact=True).all()
    assert style(real, "backgroundColor") != style(only_text, "backgroundColor") == "rgba(0, 0, 0, 0)"
    repair = ui.page.get_by_role("listitem").filter(has_text="unclosed_message")
    expect(repair).to_contain_text(REPAIR_NOTES[Repair.UNCLOSED_MESSAGE])
    repair.get_by_role("button").click()
    expect(ui.output.locator(".passage")).to_be_focused()


def test_mistakes_and_failures_are_explained_and_lose_no_text(ui, engine):
    ui.expected_statuses = (400,)
    for tools, problem in (("[{", "not valid JSON"), ("{}", "must be a JSON array")):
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


def test_a_key_is_asked_for_and_neither_kept_nor_copied(tab, keyed, engine):
    tab.expected_statuses = (401,)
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


def test_the_copied_command_repeats_the_request(tab, keyed, engine, tmp_path):
    tab.expected_statuses = (401,)
    tab.open(keyed.url).give_key("first-secret")
    expect(tab.field("Message")).to_be_focused()
    tab.press("Add an example tool")
    tab.field("Other fields").fill('{"seed": 7}')
    # Longer than one argument of a command may be.
    tab.field("System prompt").fill("unquestionably " * 9000)
    tab.ask("it's \"$HOME\" $(touch a) `touch b` \\n !! \x9b \U0001f99c\nJSON\n'; touch c")
    command = tab.copied_curl()
    assert "\x9b" not in command
    environment = {"PATH": os.environ["PATH"], "GATEWAY_API_KEY": "first-secret"}
    done = subprocess.run(
        ["sh"], input=command, env=environment, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=120
    )
    assert events_in(done.stdout)[-1:] == ["[DONE]"], done
    from_page, from_curl = engine.requests
    assert from_curl == from_page and from_page["seed"] == 7
    assert not list(tmp_path.iterdir())


def test_a_huge_turn_is_shown_whole_with_little_of_it_laid_out(ui, engine):
    text = "a line\n" * 3000 + "\U0001f99c" * 6100
    strays = [200013] * 500
    engine.say(Say(harmony.ids(f"<|channel|>final<|message|>{text}") + strays, per_frame=100))
    ui.ask("some words here " * 34_000)
    assert len(engine.requests[0]["prompt"]) > 100_000
    assert text_in(ui.prompt) == engine.prompt()
    assert ui.said()[1] == text
    assert text_in(ui.output) == f"<|channel|>final<|message|>{text}{tokenizer.decode(strays)}"
    expect(ui.page.get_by_role("listitem")).to_contain_text("and 492 more")
    expect(ui.turns.locator(".final .flow > div").last).to_be_in_viewport()
    laid_out = """pane => [...pane.querySelectorAll(".flow span")]
        .filter(span => span.checkVisibility({contentVisibilityAuto: true}))
        .reduce((sum, span) => sum + span.textContent.length, 0)"""
    assert 0 < ui.prompt.evaluate(laid_out) < len(engine.prompt()) / 5


def test_a_narrow_dark_window(ui, engine):
    def background():
        return ui.page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    ui.page.emulate_media(color_scheme="dark")
    assert background() != light
    ui.page.set_viewport_size({"width": 340, "height": 640})
    engine.say(answer("x" * 300))
    ui.ask("y" * 300)
    too_wide = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth).map(node => node.id)"
    assert ui.page.locator("html, main > *, #turns, .transcript").evaluate_all(too_wide) == []
