"""These are the parts that grammars are described in. A plain `str` is literal text and a plain `int` is a marker."""

from __future__ import annotations

from typing import TypeAlias

from msgspec import Struct


class Inexpressible(Exception):
    """A pattern or grammar uses something that an engine can't be given, or not safely."""


class Chars(Struct, frozen=True):
    """Matches one character out of these inclusive ranges of code points."""

    ranges: tuple[tuple[int, int], ...]

    def holds(self, character: str) -> bool:
        return any(low <= ord(character) <= high for low, high in self.ranges)

    def is_within(self, other: Chars) -> bool:
        return all_but(Chars(self.ranges + other.ranges)) == all_but(other)


class Sequence(Struct, frozen=True):
    """Matches its parts one after another."""

    parts: tuple[Node, ...]


class Choice(Struct, frozen=True):
    """Matches one of its options."""

    options: tuple[Node, ...]


class Repeat(Struct, frozen=True):
    """Matches its part from `least` to `most` times. None is no limit."""

    part: Node
    least: int = 0
    most: int | None = None


class Rule(Struct, frozen=True):
    """Stands for a grammar that is defined elsewhere, and so allows recursion."""

    name: str


class Prose(Struct, frozen=True):
    """Matches the free text of a message and, if `closed`, the `<|end|>` after it."""

    closed: bool


class Json(Struct, frozen=True):
    """Matches the JSON values of a schema in normal form."""

    schema: bytes


class Regex(Struct, frozen=True):
    """Matches what a client's regular expression matches as a whole."""

    pattern: str


class Language(Struct, frozen=True):
    """Matches a text that is described by the plainer parts."""

    node: Node


# Turns are made of the parts that every engine has; JSON and patterns, where an engine lacks them, of the plainer ones.
Node: TypeAlias = str | int | Sequence | Choice | Repeat | Prose | Json | Regex | Language | Chars | Rule


def sequence(*parts: Node) -> Node:
    kept = tuple(part for part in parts if part != "")
    return Sequence(kept) if len(kept) > 1 else kept[0] if kept else ""


def choice(*options: Node) -> Node:
    return options[0] if len(options) == 1 else Choice(options)


def optional(*parts: Node) -> Node:
    return Repeat(sequence(*parts), 0, 1)


def chars(*spans: str) -> Chars:
    """Each span is one character, or the first and last of a range."""
    return Chars(tuple((ord(span[0]), ord(span[-1])) for span in spans))


def all_but(excluded: Chars) -> Chars:
    """Never NUL, which aborts llama-server, nor a surrogate."""
    ranges, start = [], 1
    for low, high in sorted([*excluded.ranges, (0xD800, 0xDFFF), (0x110000, 0x110000)]):
        if low > start:
            ranges.append((start, low - 1))
        start = max(start, high + 1)
    return Chars(tuple(ranges))
