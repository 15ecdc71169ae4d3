"""The browser's pages as a client is told of them: the action of a `web_search_call`, and citations in an answer."""

import contextlib
import re
from urllib.parse import quote

import msgspec

from gateway.api.fields import Json

# The first line of a page, as the browser of openai/gpt-oss shows it. A page of search results has no address.
_HEADING = re.compile(r"\[(\d{1,9})\] (?:(.{0,2000}) \((?:view-source:)?(https?://.{1,2000})\)$)?", re.MULTILINE)
_LINE = re.compile(r"^L(\d{1,9}): (.*)", re.MULTILINE)
_URL = re.compile(r"https?://[^\s<>\"()\u3010\u3011\u2020]{1,2000}(?<![.,;:])")
_CITATION = re.compile("\u3010(\\d{1,9})\u2020(?:L(\\d{1,9})(?:-L?(\\d{1,9}))?)?[^\u3010\u3011\n]{0,100}\u3011")
_UNFINISHED_CITATION = re.compile("\u3010(?:\\d{1,9}(?:\u2020[^\u3010\u3011\n]{0,120})?)?\\Z")


class _Page(msgspec.Struct):
    title: str
    url: str
    text: str


class Pages:
    """Remembers the pages that the browser has shown, by the cursors with which the model cites them."""

    def __init__(self) -> None:
        self._by_cursor: dict[int, _Page] = {}
        self._titles: dict[str, str] = {}
        self._latest: _Page | None = None

    def add(self, result: str) -> _Page | None:
        if not (heading := _HEADING.match(result)):
            return None
        url = quote((heading[3] or "").partition("/find?pattern=")[0], safe="%/:?#[]@!$&'*+,;=")
        # What `find` shows is named after the search, and cited as the page that it searched.
        title = self._titles.setdefault(url, heading[2] or "")
        page = self._latest = self._by_cursor[int(heading[1])] = _Page(title, url, result)
        return page

    def action(self, tool: str, text: str, result: str | None) -> Json:
        """With its `result`, a call adds a page."""
        arguments: Json = {}
        with contextlib.suppress(ValueError, RecursionError):
            arguments = msgspec.json.decode(text, type=Json)
        cursor = arguments.get("cursor")
        before = self._by_cursor.get(cursor, self._latest) if isinstance(cursor, int) else self._latest
        page = self.add(result or "")
        if tool == "browser.search":
            query = str(arguments.get("query", ""))
            sources = [{"type": "url", "url": url} for url in dict.fromkeys(_URL.findall(result or ""))]
            return {"type": "search", "query": query, "queries": [query]} | ({"sources": sources} if sources else {})
        if tool == "browser.find":
            return {
                "type": "find_in_page",
                "pattern": str(arguments.get("pattern", "")),
                "url": before.url if before else "",
            }
        link = arguments.get("id")
        return {"type": "open_page", "url": (page and page.url) or (link if isinstance(link, str) else None)}

    def source(self, citation: re.Match[str]) -> tuple[str, str] | None:
        """Returns the cited page's title and address. The address is empty where the page has none."""
        page = self._by_cursor.get(int(citation[1]))
        if page is None:
            return None
        if page.url:
            return page.title, page.url
        first, last = int(citation[2] or 0), int(citation[3] or citation[2] or -1)
        cited = " ".join(text for number, text in _LINE.findall(page.text) if first <= int(number) <= last)
        return "", found[0] if (found := _URL.search(cited)) else ""


class Citations:
    """Rewrites one message's citations as Markdown links, unless the text has a format to keep."""

    def __init__(self, pages: Pages, *, keeps_text: bool) -> None:
        self._pages = pages
        self._keeps_text = keeps_text
        self._length = 0
        self._last = ""
        self.held = ""

    def take(self, piece: str) -> tuple[str, list[Json]]:
        text = self.held + piece
        unfinished = _UNFINISHED_CITATION.search(text)
        text, self.held = (text[: unfinished.start()], unfinished[0]) if unfinished else (text, "")
        shown, annotations, done = "", [], 0
        for citation in _CITATION.finditer(text):
            if (source := self._pages.source(citation)) is None:
                continue
            shown, done = shown + text[done : citation.start()], citation.end()
            title, url = source
            site = url.split("/")[2] if url else ""
            link = citation[0] if self._keeps_text else url and f"([{site}]({url}))"
            if link and not self._keeps_text and (shown or self._last)[-1:].strip():
                shown += " "
            if url:
                start = self._length + len(shown)
                place = {"start_index": start, "end_index": start + len(link)}
                annotations.append({"type": "url_citation", **place, "title": title or site, "url": url})
            shown += link
        shown += text[done:]
        self._length, self._last = self._length + len(shown), shown[-1:] or self._last
        return shown, annotations
