"""The page on a real llama-server, and when that or the gateway freezes, dies or comes back changed."""

import contextlib
import re
import signal

from playwright.sync_api import expect

from harness import real_engines
from harness.engine import Say
from harness.gateway import Gateway, free_port
from harness.harmony import THOUGHT
from tests.api.inspector.page.driver import text_in


@contextlib.contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_a_tool_loop_on_llama_server_which_freezes_and_then_dies(tab, scripted_gguf):
    tab.expected_failures = (502, 503)
    sunny = "It is sunny \U0001f324 today."
    with real_engines.llama_process(scripted_gguf) as (url, llama), Gateway("--backend", url) as gateway:
        tab.page.clock.install()
        expect(tab.open(gateway.url).field("Model")).to_have_value("tiny")
        tab.press("Add an example tool")
        tab.ask("Weather in Paris?", ending="finish: tool_calls")
        assert tab.said()[1:] == ["Let me ponder", '{"city":"Paris"}']
        assert text_in(tab.output).endswith('{"city":"Paris"}<|call|>')
        tab.field("Result of get_weather").fill("sunny")
        with frozen(llama):
            tab.press("Send result")
            expect(tab.prompt).to_contain_text("sunny")
            tab.let_time_pass_until("The gateway answers, but no engine does.")
        tab.wait(2)
        expect(tab.waiting).to_be_hidden()
        assert tab.said()[-1] == sunny
        expect(tab.page.locator("#prompt-size")).to_have_text(re.compile(r"\d+ tokens, [1-9]\d* cached"))

        llama.kill()
        llama.wait()
        tab.press("Run again")
        expect(tab.page.locator("#chat .problem:visible")).to_contain_text("engine")
        assert not re.search(r"[A-Z]\w+Error|Errno", tab.page.locator("#chat").text_content())
        assert tab.said(1)[-1] == sunny


def test_a_slow_engine_is_not_called_down(tab, gateway, engine):
    engine.say(Say(THOUGHT, fault="stall"))
    tab.page.clock.install()
    tab.open(gateway.url).send("Hi")
    expect(tab.turns).to_contain_text("Let me think.")
    tab.let_time_pass_until("pass their health checks")
    tab.page.clock.fast_forward("02:00")
    expect(tab.waiting).to_contain_text(re.compile(r"Waiting for \d+ min \d+ s\."))
    tab.press("Stop")
    expect(tab.waiting).to_be_hidden()


def test_a_gateway_that_freezes_stops_and_comes_back_with_another_model(tab, engine):
    tab.expected_failures = (404, "ERR_CONNECTION_REFUSED")
    flags = ("--backend", engine.url, "--port", free_port(), "--model-name")
    tab.page.clock.install()
    with Gateway(*flags, "first") as gateway:
        expect(tab.open(gateway.url).field("Model")).to_have_value("first")
        with frozen(gateway.process):
            tab.send("Hi")
            tab.let_time_pass_until("The gateway does not answer.")
        tab.wait(1)
    tab.send("Still there?")
    expect(tab.problem).to_contain_text("The gateway can't be reached.")
    with Gateway(*flags, "second"):
        tab.press("Send")
        expect(tab.problem).to_have_text("The gateway no longer serves first. The next request goes to second.")
        tab.press("Send")
        tab.wait(2)
    assert ">Hi<" in engine.prompt() and "Still there?" in engine.prompt()


def test_a_page_opened_too_early_recovers_when_the_user_comes_back(tab, gateway):
    tab.expected_failures = ("ERR_FAILED",)
    tab.page.route("**/v1/models", lambda route: route.abort(), times=1)
    expect(tab.open(gateway.url).problem).to_contain_text("can't be reached")
    tab.page.evaluate("dispatchEvent(new Event('focus'))")
    expect(tab.field("Model")).to_have_value("gpt-oss-20b")
    expect(tab.problem).to_be_hidden()
