"""What a message header means, however the model mangled it."""

import functools
import re
import string
from collections.abc import Collection, Sequence

from msgspec import Struct

from gateway.core.events import Kind, Repair
from gateway.harmony.markers import CHANNEL, CONSTRAIN, START

# A marker and the text after it. The first has START, or 0 where the model wrote no marker.
Segment = tuple[int, str]

_BUILTINS = ("python", "browser.")
_USUAL_CHARS = 24
_KINDS = {"analysis": Kind.REASONING, "commentary": Kind.PREAMBLE, "final": Kind.ANSWER}
_CHANNEL = re.compile(r"\s*+(analysis|commentary|final)")
_CLEAN_CHANNEL = re.compile(r"(?:analysis|commentary|final)(?: |$)")
_OWN_ROLE = re.compile(r"assistant(?: to=.*)?")
_CHANNEL_AS_ROLE = re.compile(r"\s*+(?:assistant\s*+)*+(analysis|commentary|final)(?![a-z])")
_OTHER_ROLE = re.compile(r"\s*+(?:(?:user|system|developer|tool|python)(?::\S*+)?\s*+$|(?:functions|browser)\.\S)")
_TO_ASSISTANT_FROM_TOOL = re.compile(r"\s*+(?!assistant)\S++\s++to=assistant")
_FUNCTION = re.compile(r"to=functions\.([^\s{]++)")
_CALL_TRACE = re.compile(r"functions\.|json")
_RECIPIENT = re.compile(r"(?<!\S)to=([^\s{]++)")
_ROLE = re.compile(r"\s*+(?:assistant\s*+)*+")
_FIELDS = re.compile(r"(?:\s*+to=[^\s{]*+|\s++to$)*+(?:\s*+(?:json|code)(?=\s*+(?:[{\[]|$)))?+:?\s*+")
_PUNCTUATION = "".join(set(string.punctuation + string.whitespace + "\u2026\ufffd") - set("{["))


class Header(Struct):
    # None is a missing or unknown channel.
    kind: Kind | None
    function: str = ""
    # Text that strayed into the header and is no part of the message: the model thinking aloud.
    thoughts: str = ""
    # For a message that lacks `<|message|>`.
    body: str = ""
    repairs: list[Repair] = []


def is_from_another_role(segments: Sequence[Segment]) -> bool:
    author = segments[0][1]
    return bool(_OTHER_ROLE.match(author) or _TO_ASSISTANT_FROM_TOOL.match(author))


def read_header(segments: Sequence[Segment], functions: Collection[str]) -> Header:
    """A header that `<|message|>` has closed. The result may be shared, and must not be changed."""
    text = " ".join([text for _, text in segments])
    # Most headers are the same few, and have nothing of a caller's in them.
    is_usual = len(text) < _USUAL_CHARS and "to=" not in text
    return _read_usual(tuple(segments)) if is_usual else _read(segments, functions)


@functools.lru_cache(maxsize=64)
def _read_usual(segments: Sequence[Segment]) -> Header:
    return _read(segments, ())


def _read(segments: Sequence[Segment], functions: Collection[str]) -> Header:
    header = _addressed(segments, [text for _, text in segments], functions)
    if header.kind is Kind.PREAMBLE and any(_CALL_TRACE.search(text) for _, text in segments):
        # A call that lost its recipient: its arguments are no text for the user.
        header.kind = Kind.REASONING
        header.repairs.append(Repair.LOST_RECIPIENT)
    if len(segments) > 1:
        stray = _prose(segments[0])
        # One word there is a garbled role.
        header.thoughts = stray if len(stray.split(None, 1)) > 1 else ""
    if header.thoughts:
        header.repairs.append(Repair.TEXT_IN_HEADER)
    elif segments[0][0] != START or not _OWN_ROLE.fullmatch(segments[0][1]):
        header.repairs.append(Repair.GARBLED_ROLE)
    channels = [text for marker, text in segments if marker == CHANNEL]
    if header.kind is None:
        header.repairs.append(Repair.UNKNOWN_CHANNEL)
    elif len(channels) != 1 or not _CLEAN_CHANNEL.match(channels[0]):
        header.repairs.append(Repair.GARBLED_CHANNEL)
    return header


def read_headless(segments: Sequence[Segment], functions: Collection[str]) -> Header:
    """A message that ended before any `<|message|>`, so that its body ran into its header."""
    texts = [text for _, text in segments]
    proses = [_prose(segment) for segment in segments]
    labels = [text[: len(text) - len(prose)] for text, prose in zip(texts, proses, strict=True)]
    braces = [at for at, text in enumerate(texts) if "{" in text]
    before_brace = [*texts[: braces[0]], texts[braces[0]].partition("{")[0]] if braces else texts
    header = _addressed(
        segments, before_brace if braces and _FUNCTION.search(" ".join(before_brace)) else labels, functions
    )
    if header.kind is Kind.CALL:
        if braces:
            header.body = "{" + "".join(texts[braces[0] :]).partition("{")[2]
            return header
        if not any(map(_has_words, proses)):
            return header
        header = Header(Kind.REASONING)
    elif header.kind is Kind.PREAMBLE:
        header.kind = Kind.REASONING
    channel_at = max((at for at, (marker, _) in enumerate(segments) if marker == CHANNEL), default=0)
    header.thoughts = " ".join(filter(_has_words, proses[:channel_at]))
    header.body = " ".join(filter(_has_words, proses[channel_at:]))
    return header


def _addressed(segments: Sequence[Segment], fields: Sequence[str], functions: Collection[str]) -> Header:
    text = " ".join(fields)
    if "to=" in text:
        recipients = [name for name in _RECIPIENT.findall(text) if name != "assistant"]
        called = _FUNCTION.findall(text) or [name for name in recipients if name in functions]
        if called and functions:
            name = next((name for name in called if name in functions), called[0])
            is_clean = recipients == [f"functions.{name}"] or (recipients == [name] and name.startswith(_BUILTINS))
            return Header(Kind.CALL, name, repairs=[] if is_clean else [Repair.GARBLED_RECIPIENT])
        if called or recipients:
            return Header(Kind.REASONING, repairs=[Repair.UNKNOWN_RECIPIENT])
    return Header(_channel(segments))


def _channel(segments: Sequence[Segment]) -> Kind | None:
    names = [_CHANNEL.match(text) for marker, text in segments if marker == CHANNEL]
    kinds = [name and _KINDS[name[1]] for name in names or [_CHANNEL_AS_ROLE.match(segments[0][1])]]
    # Held text may end up as content, which reasoning must not.
    return kinds[-1] or (Kind.REASONING if Kind.REASONING in kinds else None)


def _prose(segment: Segment) -> str:
    """A segment's text without the labels at its start."""
    marker, text = segment
    label = _CHANNEL.match(text) if marker == CHANNEL else _CHANNEL_AS_ROLE.match(text)
    if label is None and marker in (START, CHANNEL, CONSTRAIN) and text.strip().isalpha() and text.isascii():
        # One unknown word after a marker is a label, garbled or cut short.
        return ""
    if label is None and marker == CHANNEL:
        label = re.match(r"\s*+\w*+(?=\s++to=)", text)
    if label is None and marker == START:
        label = _ROLE.match(text)
    fields = _FIELDS.match(text, label.end() if label else 0)
    return text[fields.end() :] if fields else text


def _has_words(prose: str) -> bool:
    return bool(prose.strip(_PUNCTUATION))
