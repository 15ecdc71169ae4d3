"""Pasting a request's or a reply's id into the page."""

from playwright.sync_api import expect

from harness.engine import Say
from harness.gateway import Gateway, wait_for
from harness.harmony import answer
from tests.api.inspector.page.driver import text_in

CONFIG = 'capture = "all"\nkeys.alice.key = "alices"\nkeys.bob.key = "bobs"'
MARKUP = "<img src=x onerror=alert(1)>"


def test_a_capture_is_shown_to_its_key(tab, engine):
    def find(text):
        tab.field("Request or reply id").fill(text)
        tab.page.keyboard.press("Enter")

    tab.expected_failures = (401, 404)
    details, problem = tab.page.locator("#details"), tab.page.locator("#find-problem")
    with Gateway("--backend", engine.url, config=CONFIG) as gateway:
        gateway.http.headers.update({"authorization": "Bearer alices", "x-request-id": "ticket-7"})
        engine.say(Say("<|channel|>final<|message|>Mangled<|start|>user<|message|>"), answer("Fine."))
        reply = gateway.post(messages=[{"role": "user", "content": MARKUP}]).json()
        prompt = engine.prompt()
        gateway.error(404, model=MARKUP)
        wait_for(lambda: gateway.http.get("/v1/harmony/capture?id=ticket-7").json().get("matches") == 2)

        tab.open(gateway.url).give_key("bobs")
        find("ticket-7")
        expect(problem).to_contain_text("No capture has this id")
        tab.press("Set key")
        tab.give_key("alices")
        find(f' "{reply["id"]}", ')
        expect(tab.output).to_contain_text("Mangled")
        expect(problem).to_be_hidden()
        expect(tab.page.locator("#repairs")).to_contain_text("foreign_role")
        assert text_in(tab.prompt) == prompt

        find("ticket-7")
        expect(details).to_contain_text("model_not_found")
        expect(tab.prompt).to_contain_text("before anything was sent")
        tab.press("Next request with this id")
        expect(details).to_contain_text(reply["id"])
        expect(tab.page.locator("img")).to_have_count(0)

        tab.ask("Hi")
        expect(tab.output).to_contain_text("Fine.")
        expect(details).to_be_hidden()
