"""Fills in the layouts of the system message, the developer message's text and the headers."""

import functools
import re
from collections.abc import Sequence
from typing import Literal

from gateway.core import bounds
from gateway.core.token_ids import PackedIds
from gateway.harmony import tokenizer
from gateway.harmony.layouts import GAPS, JSON_CONSTRAINT, Layout, layouts

CallHeader = Literal["plain", "constrain", "recipient-first"]

_GAP = re.compile(f"[{GAPS}]")
_DESCRIPTION_CHARS = 8000


@functools.lru_cache(maxsize=64)
def system_message(
    effort: str, date: str, has_tools: bool, has_browser: bool, python: str | None, identity: str | None
) -> PackedIds:
    """`python` is that tool's description, or empty for the usual one. It is the operator's text, not a user's."""
    layout = layouts().systems[effort, has_tools, has_browser, python and GAPS[1]]
    return _ids(layout, date, python and python[:_DESCRIPTION_CHARS], identity or layouts().identity)


def developer_text(instructions: str, tools: Sequence[tuple[str, str, str | None]]) -> str:
    """Writes a developer message's body. A tool is its name, its description and the type of its parameters."""
    known = layouts()
    sections = [_filled(known.instructions, instructions)] if instructions else []
    outlines = []
    for name, description, parameters in tools:
        comment = "\n// ".join(description.splitlines())
        outlines.append(_filled(known.tools[bool(comment), bool(parameters)], comment, name, parameters))
    if outlines:
        sections.append("".join([known.tools_head, *outlines, known.tools_tail]))
    return known.between.join(sections)


def header(role: str, channel: str | None = None, name: str | None = None) -> PackedIds:
    return _header(role, name and _as_name(name), channel)


def call_header(name: str, form: CallHeader, is_json: bool, is_builtin: bool) -> PackedIds:
    recipient, channel = _address(name, is_builtin)
    content_type = (JSON_CONSTRAINT if form == "constrain" else "json") if is_json else "code" if is_builtin else None
    if form == "recipient-first":
        return _header("assistant", None, channel, recipient, content_type)
    # The library writes the recipient first, so the model's own order has to pass as a channel name.
    return _header("assistant", None, f"{channel} to={recipient}", None, content_type)


def result_header(name: str, is_builtin: bool) -> PackedIds:
    return _header("tool", *_address(name, is_builtin), "assistant")


def _address(name: str, is_builtin: bool) -> tuple[str, str]:
    """Returns a tool's name in a header, and its channel."""
    return (name, "analysis") if is_builtin else (f"functions.{_as_name(name)}", "commentary")


def _as_name(name: str) -> str:
    """History holds whatever name the model once wrote. With a space in it, a name would add fields to the header."""
    return re.sub(r"\s", "_", name[: bounds.NAME_CHARS])


def _header(
    role: str, name: str | None, channel: str | None, recipient: str | None = None, content_type: str | None = None
) -> PackedIds:
    fields = (name, channel, recipient, content_type)
    name_gap, channel_gap, recipient_gap, type_gap = (
        gap if field else None for field, gap in zip(fields, GAPS, strict=True)
    )
    # The constraint holds a marker, so it has layouts of its own.
    type_gap = JSON_CONSTRAINT if content_type == JSON_CONSTRAINT else type_gap
    return _ids(layouts().headers[role, name_gap, channel_gap, recipient_gap, type_gap], *fields)


def _ids(layout: Layout, *texts: str | None) -> PackedIds:
    runs = [[part] if isinstance(part, int) else tokenizer.encode(_filled(part, *texts)) for part in layout]
    return PackedIds.of([token for run in runs for token in run])


def _filled(layout: str, *texts: str | None) -> str:
    return _GAP.sub(lambda gap: texts[ord(gap[0])] or "", layout)
