import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.api.inspector.page.driver import TIMEOUT_MS, UNTRUSTED_HOST, Inspector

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
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def tab(browser):
    with browser.new_context(viewport={"width": 1300, "height": 800}) as context:
        yield (tab := Inspector(context.new_page()))
    assert [url for url in tab.urls if not url.startswith(f"{tab.url}/")] == []
    assert [text for text in tab.errors if not any(str(code) in text for code in tab.expected_failures)] == []


@pytest.fixture
def ui(tab, gateway):
    expect(tab.open(gateway.url).field("Model")).to_have_value("gpt-oss-20b")
    return tab
