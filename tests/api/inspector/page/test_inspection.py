"""What the page shows of a turn, on screens of each size."""

import pytest
from playwright.sync_api import expect

from gateway.core.events import REPAIR_NOTES, Repair
from gateway.harmony import tokenizer
from harness import harmony
from harness.engine import Say
from harness.gateway import events_in
from harness.harmony import answer
from tests.api.inspector.page.driver import text_in


def test_a_mangled_message_is_coloured_by_its_real_markers(ui, engine):
    spelled = {"text": " <|channel|>final "}
    pieces = ["<|channel|>", "analysis", "<|message|>", "secret", spelled, "musing", "<|channel|>", "final"]
    engine.say(harmony.ids_of_pieces([*pieces, "<|message|>", "public", "<|return|>"]))
    ui.ask("Go")

    def style(locator, name):
        return locator.evaluate("(node, name) => getComputedStyle(node)[name]", name)

    def colour(text):
        return style(ui.output.locator(".text").get_by_text(text), "color")

    assert colour("secret") == colour("musing") != colour("public")
    real, only_text, _ = ui.output.get_by_text("<|channel|>", exact=True).all()
    assert style(real, "backgroundColor") != style(only_text, "backgroundColor") == "rgba(0, 0, 0, 0)"
    repair = ui.page.get_by_role("listitem").filter(has_text="unclosed_message")
    expect(repair).to_contain_text(REPAIR_NOTES[Repair.UNCLOSED_MESSAGE])
    repair.get_by_role("button").click()
    expect(ui.output.locator(".message")).to_be_focused()


def test_what_changed_in_a_prompt_is_marked_and_in_view(ui, engine):
    summary, edits = ui.page.locator("#prompt-change"), ui.prompt.locator(".edit")
    rules = "".join(f"Rule {number}.\n" for number in range(200))
    ui.field("System prompt").fill(rules)
    ui.ask("Hi")
    expect(summary).to_be_hidden()

    ui.field("Effort").select_option("high")
    ui.run_again()
    expect(edits).to_have_text(["high"])
    expect(edits).to_be_in_viewport()
    expect(ui.prompt).to_contain_text("changed from “medium”")
    pairs = zip(*(request["prompt"] for request in engine.requests), strict=False)
    shared = next(at for at, (before, after) in enumerate(pairs) if before != after)
    expect(summary).to_contain_text(f"after {shared} tokens, so the cache breaks there")

    ui.field("System prompt").fill(rules.replace("Rule 100.", "Law 100.").replace("Rule 150.", "Rule 150, \U0001f99c."))
    ui.run_again()
    expect(edits).to_have_text(["Law 100.", "Rule 150, \U0001f99c"])
    assert text_in(ui.prompt) == engine.prompt()
    expect(edits.first).to_be_in_viewport()
    developer_message = ui.prompt.locator(".message").nth(1)
    place = developer_message.bounding_box()["y"]
    for action in (ui.field("Token ids").check, ui.field("Token ids").uncheck, ui.run_again):
        action()
        assert developer_message.bounding_box()["y"] == pytest.approx(place, abs=2)
    expect(summary).to_have_text("Same as the last prompt.")
    expect(ui.prompt.locator(".edit, .changed, .change-label")).to_have_count(0)

    ui.ask("More", turn=2)
    expect(ui.prompt.locator(".message.new")).to_contain_text(["Hello.", "More"])
    expect(ui.prompt.locator(".message.new").first).to_be_in_viewport()
    expect(summary).to_contain_text("Adds")


def test_what_a_prompt_lost_is_marked(ui, engine):
    ui.field("System prompt").fill("Be very brief.")
    ui.ask("Hi")
    ui.field("System prompt").fill("Be brief.")
    ui.run_again()
    expect(ui.prompt).to_contain_text("changed from “very ”")
    expect(ui.prompt.locator(".edit")).to_be_visible()
    ui.field("System prompt").clear()
    ui.run_again()
    expect(ui.prompt.locator(".message").nth(1)).to_contain_text("1 message of the last prompt left out here")
    assert text_in(ui.prompt) == engine.prompt()


def test_a_turn_that_was_not_run_here_can_be_shown(ui, gateway, engine):
    reply = gateway.http.post("/v1/harmony/inspect", json={"messages": [{"role": "user", "content": "Elsewhere"}]})
    prompt, *_, output = events_in(reply.text)
    ui.page.evaluate(
        "async turn => (await import('./inspection.js')).inspect(turn)", {"prompt": prompt, "output": output}
    )
    assert (text_in(ui.prompt), text_in(ui.output)) == (engine.prompt(), answer("Hello."))
    expect(ui.button("Copy as curl")).to_be_disabled()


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
    expect(ui.turns.locator(".final .text > div").last).to_be_in_viewport()
    laid_out = """pane => [...pane.querySelectorAll(".text span")]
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
    assert ui.page.locator("html, main > *, #conversation, .transcript").evaluate_all(too_wide) == []


@pytest.mark.parametrize(("width", "height"), [(844, 390), (568, 320)])
def test_the_reply_stays_in_view_beside_the_settings_on_a_phone_held_sideways(ui, engine, width, height):
    ui.page.set_viewport_size({"width": width, "height": height})
    expect(ui.field("Tools")).to_be_hidden()
    ui.ask("Hi")
    ui.page.get_by_role("heading", name="Request").click()
    for part in (ui.field("Effort"), ui.turns.get_by_text("Hello."), ui.button("Send")):
        expect(part).to_be_in_viewport(ratio=0.99)
    assert ui.page.locator("#conversation").bounding_box()["height"] > height / 2
