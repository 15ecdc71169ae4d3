"""Regular expressions as grammar nodes."""

import re
import warnings
from re import _parser  # type: ignore[attr-defined, unused-ignore]
from typing import Any

from gateway.harmony.grammar.cost import affordable
from gateway.harmony.grammar.nodes import Chars, Inexpressible, Node, Repeat, all_but, chars, choice, sequence

# Engines unroll counted repeats, and llama.cpp ignores a grammar with a count in the thousands.
MOST_REPEATS = 1000

_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
# Each admits every valid value. The length of a month and the moment of a leap second are left to the check.
FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "uuid": r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
}

# What `\d`, `\w` and `\s` match in every dialect, and what they match besides in some.
_ALWAYS = {"DIGIT": chars("09"), "WORD": chars("09", "AZ", "_", "az"), "SPACE": chars("\t\r", " ")}
_SPACES = chars("\xa0", "\u1680", "\u2000\u200a", "\u2028\u2029", "\u202f", "\u205f", "\u3000", "\ufeff")
_IN_ECMA = {"DIGIT": chars(), "WORD": chars(), "SPACE": _SPACES}
_IN_UNICODE = {
    "DIGIT": chars("\u0660\U0001fbf9"),
    "WORD": all_but(Chars(chars("\x00\xa9").ranges + _SPACES.ranges)),
    "SPACE": Chars(chars("\x1c\x1f", "\x85").ranges + _SPACES.ranges),
}
_ANYTHING = Repeat(all_but(chars()))
# Python reads these as plain characters, and the check as POSIX classes and operations on sets.
_SET_SYNTAX = re.compile(r"(?<!\\)\[(?:\\.|[^]\\]){0,200}?(?:\[:|&&|~~|--\[)")

warnings.filterwarnings("ignore", "Possible (nested )?set", FutureWarning, __name__)


def from_regex(pattern: str, *, whole: bool, unicode: bool = False) -> Node:
    """Admits every match, and perhaps more: lookarounds and large counts are left to the check.

    Unless `whole`, text may surround the match as far as the anchors allow. With `unicode`, digits and letters are
    those of every script, as in Lark, and not only ASCII's, as in JSON Schema.
    """
    try:
        if _SET_SYNTAX.search(pattern):
            raise Inexpressible("nested classes")
        tree = _parser.parse(pattern)
        if tree.state.flags != re.UNICODE:
            raise Inexpressible("inline flags")
        before = "" if whole or _anchored(tree, 0) else _ANYTHING
        after = "" if whole or _anchored(tree, -1) else _ANYTHING
        return affordable(sequence(before, _sequence(tree, unicode), after))
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        raise Inexpressible(str(error)) from error


def repeat(part: Node, least: int, most: int | None) -> Node:
    """Counts too large for an engine are loosened, and so left to the check."""
    if most == 0 or part == "":
        return ""
    return Repeat(part, min(least, MOST_REPEATS), None if most is None or most > MOST_REPEATS else max(least, most))


def _sequence(tree: Any, unicode: bool) -> Node:
    return sequence(*(_term(str(operation), value, unicode) for operation, value in tree))


def _term(operation: str, value: Any, unicode: bool) -> Node:
    match operation:
        case "LITERAL" | "IN" | "NOT_LITERAL" | "ANY":
            characters = _class(operation, value, unicode)
            if not characters.ranges:
                raise Inexpressible("a class that holds no character")
            return characters
        case "BRANCH":
            return choice(*(_sequence(branch, unicode) for branch in value[1]))
        case "SUBPATTERN" if not value[1] and not value[2]:
            return _sequence(value[3], unicode)
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, body = value
            return repeat(_sequence(body, unicode), least, most)
        case "AT" | "ASSERT" | "ASSERT_NOT":
            return ""
    raise Inexpressible(f"the construct {operation.lower()}")


def _class(operation: str, value: Any, unicode: bool) -> Chars:
    if operation == "ANY":
        return all_but(chars("\n"))
    members = value if operation == "IN" else [("LITERAL", value)]
    ranges: list[tuple[int, int]] = []
    negated = operation == "NOT_LITERAL"
    for kind, member in members:
        if str(kind) == "NEGATE":
            negated = True
        elif str(kind) == "CATEGORY":
            ranges.extend(_category(str(member), negated, unicode).ranges)
        else:
            ranges.append(member if str(kind) == "RANGE" else (member, member))
    outside = all_but(Chars(tuple(ranges)))
    return outside if negated else all_but(outside)


def _category(name: str, in_negated_class: bool, unicode: bool) -> Chars:
    """Where dialects differ, the reading with which the class around it admits most."""
    kind, is_complement = name.rpartition("_")[2], "_NOT_" in name
    members = _ALWAYS[kind]
    if is_complement == in_negated_class:
        members = Chars(members.ranges + (_IN_UNICODE if unicode else _IN_ECMA)[kind].ranges)
    return all_but(members) if is_complement else members


def _anchored(tree: Any, side: int) -> bool:
    if not len(tree):
        return False
    operation, value = tree[side]
    if str(operation) == "SUBPATTERN":
        return _anchored(value[3], side)
    if str(operation) == "BRANCH":
        return all(_anchored(branch, side) for branch in value[1])
    return str(operation) == "AT" and ("END" if side else "BEGINNING") in str(value)
