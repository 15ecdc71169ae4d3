"""The fixed parts of a prompt, as openai-harmony lays them out.

The library's tokenizer holds the GIL and is quadratic on long words, so it never gets a user's text.
"""

import functools
import os
import re
from collections.abc import Sequence
from typing import Literal

import openai_harmony as harmony
from openai_harmony import Author, Message, Role

from gateway import limits
from gateway.harmony import tokenizer
from gateway.harmony.markers import MESSAGE
from gateway.ids import PackedIds

CallHeader = Literal["plain", "constrain", "recipient-first"]

_STAND_IN = "\0"
_ABOUT_CHARS = 8000


@functools.cache
def library() -> harmony.HarmonyEncoding:
    # Without this the library downloads the vocabulary.
    os.environ["TIKTOKEN_ENCODINGS_BASE"] = str(tokenizer.VOCABULARY_FILE.parent)
    return harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)


@functools.lru_cache(maxsize=64)
def system_message(effort: str, date: str, has_tools: bool, has_browser: bool, python: str | None) -> PackedIds:
    """`python` is that tool's description, or empty for the usual one. It is the operator's text, not a user's."""
    content = harmony.SystemContent(reasoning_effort=harmony.ReasoningEffort(effort.title()))
    if has_browser:
        content = content.with_browser_tool()
    if python is not None:
        usual = harmony.ToolNamespaceConfig.python()
        content = content.with_tools(
            usual.model_copy(update={"description": python[:_ABOUT_CHARS]}) if python else usual
        )
    message = Message.from_role_and_content(Role.SYSTEM, content.with_conversation_start_date(date))
    return PackedIds.of(library().render(message, harmony.RenderOptions(conversation_has_function_tools=has_tools)))


def developer_text(instructions: str, tools: Sequence[tuple[str, str, str | None]]) -> str:
    """The body of a developer message. A tool is its name, its description and the type of its parameters."""
    texts = [instructions] if instructions else []
    outlines = []
    for name, description, parameters in tools:
        comment = "\n// ".join(description.splitlines())
        texts.extend(filter(None, (comment, name, parameters)))
        # The library prints a list of type names as it stands.
        outline = {"type": [_STAND_IN]} if parameters else None
        outlines.append(harmony.ToolDescription.new(_STAND_IN, _STAND_IN if comment else "", outline))
    content = harmony.DeveloperContent(instructions=_STAND_IN if instructions else None)
    if outlines:
        content = content.with_function_tools(outlines)
    ids = library().render(Message.from_role_and_content(Role.DEVELOPER, content))
    layout = tokenizer.decode(ids[ids.index(MESSAGE) + 1 : -1]).split(_STAND_IN)
    return "".join(fixed + text for fixed, text in zip(layout, [*texts, ""], strict=True))


def header(role: str, channel: str | None = None, name: str | None = None) -> PackedIds:
    return _header(role, name and _as_name(name), channel)


def call_header(name: str, form: CallHeader, is_json: bool, is_builtin: bool) -> PackedIds:
    recipient, channel = _address(name, is_builtin)
    content_type = (
        ("<|constrain|>json" if form == "constrain" else "json") if is_json else "code" if is_builtin else None
    )
    if form == "recipient-first":
        return _header("assistant", None, channel, recipient, content_type)
    # The library writes the recipient first, so the model's own order has to pass as a channel name.
    return _header("assistant", None, f"{channel} to={recipient}", None, content_type)


def result_header(name: str, is_builtin: bool) -> PackedIds:
    return _header("tool", *_address(name, is_builtin), "assistant")


def _address(name: str, is_builtin: bool) -> tuple[str, str]:
    """A tool's name in a header, and its channel."""
    return (name, "analysis") if is_builtin else (f"functions.{_as_name(name)}", "commentary")


def _as_name(name: str) -> str:
    """History holds whatever name the model once wrote. With a space in it, a name would add fields to the header."""
    return re.sub(r"\s", "_", name[: limits.NAME_CHARS])


def _header(
    role: str, name: str | None, channel: str | None, recipient: str | None = None, content_type: str | None = None
) -> PackedIds:
    author = Author(role=Role(role), name=name or None)
    message = Message(author=author, content=[], channel=channel, recipient=recipient, content_type=content_type)
    return PackedIds.of(library().render(message)[:-1])
