"""The page as a user works it, in a real Chromium."""

from playwright.sync_api import expect

from harness.gateway import wait_for

TIMEOUT_MS = 30_000
# Over plain http, a browser trusts no name but localhost.
UNTRUSTED_HOST = "gateway.test"


class Inspector:
    """One tab that shows the page."""

    def __init__(self, page):
        self.page = page
        self.urls, self.errors = [], []
        # Chromium logs each failed request to the console, with its status or a code such as ERR_CONNECTION_REFUSED.
        self.expected_failures = ()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("request", lambda request: self.urls.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda line: line.type in ("error", "warning") and self.errors.append(line.text))
        self.turns = page.get_by_role("article")
        self.prompt = page.locator("#prompt")
        self.output = page.locator("#output")
        self.problem = page.locator("#problem")
        self.waiting = page.locator("#waiting")

    def open(self, url):
        self.url = url
        self.page.goto(url)
        return self

    def field(self, label):
        return self.page.get_by_label(label, exact=True).and_(self.page.locator("input, select, textarea"))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()

    def send(self, text):
        self.field("Message").fill(text)
        self.page.keyboard.press("Enter")

    def ask(self, text, turn=1, ending="finish: stop"):
        self.send(text)
        self.wait(turn, ending)

    def wait(self, turn, ending="finish: stop"):
        expect(self.page.locator("#status")).to_contain_text(f"Turn {turn},")
        expect(self.page.locator("#status")).to_contain_text(ending)

    def run_again(self, turn=1, ending="finish: stop"):
        self.page.locator("#status").evaluate("node => node.replaceChildren()")
        self.press("Run again")
        self.wait(turn, ending)

    def let_time_pass_until(self, notice):
        """Needs Playwright's clock. Requests take real time, so it moves on in steps."""

        def is_shown():
            self.page.clock.fast_forward(2000)
            return self.waiting.is_visible() and notice in self.waiting.text_content()

        wait_for(is_shown)

    def give_key(self, key):
        self.field("API key").fill(key)
        self.page.keyboard.press("Enter")

    def said(self, turn=-1):
        return self.turns.nth(turn).locator(".said .text").all_text_contents()

    def copied_curl(self):
        """Pasted, since a page over plain http may not read the clipboard."""
        self.press("Copy as curl")
        expect(self.page.locator("#copied")).to_have_text("Copied")
        self.field("Message").press("ControlOrMeta+V")
        return self.field("Message").input_value()


def text_in(transcript):
    return "".join(transcript.locator(".text:not(.ids)").all_text_contents())
