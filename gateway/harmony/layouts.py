"""The fixed parts of a prompt as openai-harmony lays them out, with gaps for what varies.

The library's tokenizer takes 50 MB, holds the GIL and is quadratic on long words. So the library is asked once for
every layout, and then let go.
"""

import functools
import itertools
import os

import openai_harmony as harmony
from msgspec import Struct
from openai_harmony import Author, Message, Role

from gateway.harmony import tokenizer
from gateway.harmony.markers import FIRST_SPECIAL

# Markers, and text in which each of these characters is a gap.
Layout = list[int | str]
GAPS = "\0\1\2\3"
JSON_CONSTRAINT = "<|constrain|>json"


class Layouts(Struct):
    """Holds the fixed parts of a prompt as openai-harmony lays them out, with gaps for what varies."""

    # By effort, whether there are functions, whether there is a browser, and python's description. The date is gap 0.
    systems: dict[tuple[str, bool, bool, str | None], Layout]
    # By role, then name, channel, recipient and content type, each of which is None or its gap.
    headers: dict[tuple[str, str | None, str | None, str | None, str | None], Layout]
    instructions: str
    # What stands between the instructions and the tools, before the first tool, and after the last.
    between: str
    tools_head: str
    tools_tail: str
    # By whether a tool has a description, and whether it has parameters.
    tools: dict[tuple[bool, bool], str]
    # The usual first sentence of the system message, which is gap 2 there.
    identity: str


def library() -> harmony.HarmonyEncoding:
    # Without this the library downloads the vocabulary.
    os.environ["TIKTOKEN_ENCODINGS_BASE"] = str(tokenizer.VOCABULARY_FILE.parent)
    return harmony.load_harmony_encoding(harmony.HarmonyEncodingName.HARMONY_GPT_OSS)


@functools.cache
def layouts() -> Layouts:
    encoding, either = library(), (False, True)
    systems = itertools.product(("low", "medium", "high"), either, either, (None, "", GAPS[1]))
    names, channels, recipients = [(None, gap) for gap in GAPS[:3]]
    headers = itertools.product(
        [role.value for role in Role], names, channels, recipients, (None, GAPS[3], JSON_CONSTRAINT)
    )
    tools = {}
    for kind in itertools.product(either, either):
        one, two = _developer(encoding, False, [kind]), _developer(encoding, False, [kind, kind])
        end = next(at for at, character in enumerate(one) if character != two[at])
        start = end - (len(two) - len(one))
        head, tools[kind], tail = one[:start], one[start:end], one[end:]
    instructions = _developer(encoding, True, [])
    between = _developer(encoding, True, [kind]).removeprefix(instructions).removesuffix(one)
    return Layouts(
        {key: _system(encoding, *key) for key in systems},
        {key: _header(encoding, *key) for key in headers if key[1] or key[0] != "tool"},
        instructions,
        between,
        head,
        tail,
        tools,
        harmony.SystemContent().model_identity or "",
    )


def _system(
    encoding: harmony.HarmonyEncoding, effort: str, functions: bool, browser: bool, python: str | None
) -> Layout:
    content = harmony.SystemContent(model_identity=GAPS[2], reasoning_effort=harmony.ReasoningEffort(effort.title()))
    if browser:
        content = content.with_browser_tool()
    if python is not None:
        usual = harmony.ToolNamespaceConfig.python()
        content = content.with_tools(usual.model_copy(update={"description": python}) if python else usual)
    message = Message.from_role_and_content(Role.SYSTEM, content.with_conversation_start_date(GAPS[0]))
    return _layout(encoding.render(message, harmony.RenderOptions(conversation_has_function_tools=functions)))


def _header(
    encoding: harmony.HarmonyEncoding,
    role: str,
    name: str | None,
    channel: str | None,
    to: str | None,
    form: str | None,
) -> Layout:
    author = Author(role=Role(role), name=name)
    return _layout(
        encoding.render(Message(author=author, content=[], channel=channel, recipient=to, content_type=form))[:-1]
    )


def _developer(encoding: harmony.HarmonyEncoding, instructed: bool, tools: list[tuple[bool, bool]]) -> str:
    """A tool's gaps are its description, its name and its parameters."""
    content = harmony.DeveloperContent(instructions=GAPS[0] if instructed else None)
    # The library prints a list of type names as it stands.
    outlines = [
        harmony.ToolDescription.new(GAPS[1], GAPS[0] if described else "", {"type": [GAPS[2]]} if typed else None)
        for described, typed in tools
    ]
    message = Message.from_role_and_content(Role.DEVELOPER, content.with_function_tools(outlines) if tools else content)
    return str(_layout(encoding.render(message))[-2])


def _layout(ids: list[int]) -> Layout:
    parts: Layout = []
    for is_text, group in itertools.groupby(ids, lambda token: token < FIRST_SPECIAL):
        run = list(group)
        parts += [tokenizer.decode(run)] if is_text else run
    return parts
