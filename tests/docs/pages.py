"""The manual's pages, as code blocks, links and anchors. docs/development.md has the rules for examples."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(
    r"(?:<!-- (?P<note>[^\n]*) -->\s*)?^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^ *```\n"
    r"(?:\s*```text\n(?P<output>.*?)^ *```\n)?",
    re.MULTILINE | re.DOTALL,
)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@dataclass
class Block:
    language: str
    code: str
    output: str | None
    """What the page says that it prints."""
    note: str
    """The comment before it."""


def blocks_of(page):
    blocks = []
    for found in _BLOCK.finditer(page.read_text()):
        language, output = found["language"], found["output"]
        code = re.sub(f"(?m)^{found['indent']}", "", found["code"])
        if language == "console":
            prompted = re.compile(r"^\$ ((?:.*\\\n)*.*\n)", re.MULTILINE)
            language, code, output = "sh", "".join(prompted.findall(code)), prompted.sub("", code) or None
        blocks.append(Block(language, code, output, found["note"] or ""))
    return blocks


def prose_of(page):
    return _BLOCK.sub("", page.read_text())


def links_of(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
