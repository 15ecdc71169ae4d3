"""Works out what a message header means, however the model mangled it."""

import functools
import re
import string
from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from gateway.core.events import Kind, Repair
from gateway.harmony.markers import CHANNEL, CONSTRAIN, START

# A marker and the text after it. The first has START, or 0 where the model wrote no marker.
Segment = tuple[int, str]

_BUILTINS = ("python", "browser.")
_NOBODY = ("assistant", "user", "final")
_KINDS = {"analysis": Kind.REASONING, "commentary": Kind.PREAMBLE, "final": Kind.ANSWER}
_USUAL_TEXTS = frozenset(["", "assistant", *_KINDS])
# The group is empty for a channel that names thought.
_CHANNEL = re.compile(
    r"\s*+(?:(?:commentary[\W_]*+)?(?i:think(?:ing)?|thoughts?|reason(?:ing)?|analysis|scratchpad)|(commentary|final))"
)
_CLEAN_CHANNEL = re.compile(r"(?:analysis|commentary|final)(?: (?!analysis)|$)")
_OWN_ROLE = re.compile(r"assistant(?: to=.*)?")
_CHANNEL_AS_ROLE = re.compile(r"\s*+(?:assistant\s*+)*+(analysis|commentary|final)(?![a-z])")
_OTHER_ROLE = re.compile(r"\s*+(?:(?:user|system|developer|tool|python)(?::\S*+)?\s*+$|(?:functions|browser)\.\S)")
_TO_ASSISTANT_FROM_TOOL = re.compile(r"\s*+(?!assistant)\S++\s++to=assistant")
_FUNCTION = re.compile(r"to=functions\.([^\s{]++)")
_MISPLACED_FUNCTION = re.compile(r"functions((?:[^\w\s{]|_){1,8})([^\s{]++)")
_RECIPIENT = re.compile(r"(?<!\S)to=([^\s{]++)")
_ROLE = re.compile(r"\s*+(?:assistant\s*+)*+")
_FIELDS = re.compile(r"(?:\s*+to=[^\s{]*+|\s++to$)*+(?:\s*+(?:json|code)(?=\s*+(?:[{\[]|$)))?+:?\s*+")
_PUNCTUATION = re.escape("".join(sorted(set(string.punctuation + "\u2026\ufffd") - set("{["))))
_ONLY_LABELS = re.compile(rf"(?:[\s{_PUNCTUATION}]|assistant|analysis|commentary|final|json|code|to[=:][^\s{{]*+)*+")


class Header(Struct):
    """Says what kind of message a header opens, and what had to be repaired to tell."""

    # None is a missing or unknown channel.
    kind: Kind | None
    function: str = ""
    # Text that strayed into the header and is no part of the message: the model thinking aloud.
    thoughts: str = ""
    # For a message that lacks `<|message|>`.
    body: str = ""
    repairs: list[Repair] = []


def is_from_another_role(segments: Sequence[Segment], uncalled: Collection[str]) -> bool:
    """`uncalled` are the functions that can't have a result yet. As the author, one of them is a misplaced call."""
    author = segments[0][1]
    if _TO_ASSISTANT_FROM_TOOL.match(author):
        return True
    if not _OTHER_ROLE.match(author):
        return False
    return any("to=assistant" in text for _, text in segments) or not any(_misplaced_names([author], uncalled))


def read_header(segments: Sequence[Segment], functions: Collection[str]) -> Header:
    """Reads a header that `<|message|>` has closed. The result may be shared, and must not be changed."""
    # Most headers are the same few, and have nothing of a caller's in them.
    is_usual = len(segments) == 2 and segments[0][1] in _USUAL_TEXTS and segments[1][1] in _KINDS
    return _read_usual(tuple(segments)) if is_usual else _read(segments, functions)


@functools.lru_cache(maxsize=64)
def _read_usual(segments: Sequence[Segment]) -> Header:
    return _read(segments, ())


def _read(segments: Sequence[Segment], functions: Collection[str]) -> Header:
    texts = [text for _, text in segments]
    header = _addressed(segments, texts, functions)
    if header.kind is Kind.PREAMBLE:
        text = " ".join(texts)
        is_json = "json" in text.lower()
        if "functions" in text or (is_json and functions):
            # A call that lost its recipient: its arguments are no text for the user.
            header.kind = Kind.REASONING
            header.repairs.append(Repair.LOST_RECIPIENT)
        elif is_json or "final" in _RECIPIENT.findall(text):
            header.kind = Kind.ANSWER
            header.repairs.append(Repair.ANSWER_ON_COMMENTARY)
    if len(segments) > 1:
        stray = _prose(segments[0])
        # One word there is a garbled role.
        header.thoughts = stray if len(stray.split(None, 1)) > 1 and _has_words(stray) else ""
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
    """Reads a message that ended before any `<|message|>`, so that its body ran into its header."""
    texts = [text for _, text in segments]
    proses = [_prose(segment) for segment in segments]
    labels = [text[: len(text) - len(prose)] for text, prose in zip(texts, proses, strict=True)]
    braces = [at for at, text in enumerate(texts) if "{" in text]
    before_brace = [*texts[: braces[0]], texts[braces[0]].partition("{")[0]] if braces else texts
    has_arguments = braces and (
        _FUNCTION.search(" ".join(before_brace)) or any(_misplaced_names(before_brace, functions))
    )
    header = _addressed(segments, before_brace if has_arguments else labels, functions)
    if header.kind is Kind.CALL:
        if braces:
            header.body = "{" + "".join(texts[braces[0] :]).partition("{")[2]
            return header
        if not any(map(_has_words, proses)):
            return header
        header = Header(Kind.REASONING)
    channel_at = max((at for at, (marker, _) in enumerate(segments) if marker == CHANNEL), default=0)
    header.thoughts = " ".join(filter(_has_words, proses[:channel_at]))
    header.body = " ".join(filter(_has_words, proses[channel_at:]))
    if header.kind is Kind.PREAMBLE:
        header.kind = Kind.ANSWER if header.body.startswith("{") and not functions else Kind.REASONING
    return header


def _addressed(segments: Sequence[Segment], fields: Sequence[str], functions: Collection[str]) -> Header:
    text = " ".join(fields)
    recipients = [name for name in _RECIPIENT.findall(text) if name != "assistant"]
    called = _FUNCTION.findall(text) or [name for name in recipients if name in functions]
    declared = next((name for name in called if name in functions), "") or next(_misplaced_names(fields, functions), "")
    if functions and (declared or called):
        name = declared or called[0]
        is_clean = recipients == [f"functions.{name}"] or (recipients == [name] and name.startswith(_BUILTINS))
        return Header(Kind.CALL, name, repairs=[] if is_clean else [Repair.GARBLED_RECIPIENT])
    if called or any(name not in _NOBODY for name in recipients) or any(_misplaced_calls(fields)):
        return Header(Kind.REASONING, repairs=[Repair.UNKNOWN_RECIPIENT])
    return Header(_channel(segments))


def _misplaced_calls(fields: Sequence[str]) -> Iterator[re.Match[str]]:
    """Finds `functions`, punctuation and a name among a header's labels. In a sentence it is only a mention."""
    for text in fields:
        found = _MISPLACED_FUNCTION.search(text)
        if found and not _has_words(text[: found.start()]) and not _has_words(text[found.end() :]):
            yield found


def _misplaced_names(fields: Sequence[str], functions: Collection[str]) -> Iterator[str]:
    for found in _misplaced_calls(fields):
        # A declared name may itself begin with punctuation.
        names = (found[1][at:] + found[2] for at in range(1, len(found[1]) + 1))
        yield from (name for name in names if name in functions)


def _channel(segments: Sequence[Segment]) -> Kind | None:
    names = [_CHANNEL.match(text) for marker, text in segments if marker == CHANNEL]
    kinds = [name and _KINDS[name[1] or "analysis"] for name in names or [_CHANNEL_AS_ROLE.match(segments[0][1])]]
    # Held text may end up as content, which reasoning must not.
    return kinds[-1] or (Kind.REASONING if Kind.REASONING in kinds else None)


def _prose(segment: Segment) -> str:
    """Returns a segment's text without the labels at its start."""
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
    return not _ONLY_LABELS.fullmatch(prose)
