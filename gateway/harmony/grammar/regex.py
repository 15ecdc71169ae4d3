"""Regular expressions as grammar nodes."""

import re
import warnings
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from gateway.harmony.grammar.cost import affordable
from gateway.harmony.grammar.nodes import Chars, Inexpressible, Node, Repeat, all_but, chars, choice, sequence

# Engines unroll counted repeats, and llama.cpp ignores a grammar with a count in the thousands.
MOST_REPEATS = 1000

_DIGIT, _WORD, _SPACE = chars("09"), chars("09", "AZ", "_", "az"), chars("\t\r", " ")
_CATEGORIES = {
    "CATEGORY_DIGIT": _DIGIT,
    "CATEGORY_WORD": _WORD,
    "CATEGORY_SPACE": _SPACE,
    "CATEGORY_NOT_DIGIT": all_but(_DIGIT),
    "CATEGORY_NOT_WORD": all_but(_WORD),
    "CATEGORY_NOT_SPACE": all_but(_SPACE),
}
_ANYTHING = Repeat(all_but(chars()))

warnings.filterwarnings("ignore", "Possible (nested )?set", FutureWarning, __name__)


def from_regex(pattern: str, *, whole: bool) -> Node:
    """Unless `whole`, text may surround the match as far as the anchors allow. Lookarounds are left to the check."""
    try:
        tree = _parser.parse(pattern)
        if tree.state.flags != re.UNICODE:
            raise Inexpressible("inline flags")
        before = "" if whole or _anchored(tree, 0) else _ANYTHING
        after = "" if whole or _anchored(tree, -1) else _ANYTHING
        return affordable(sequence(before, _sequence(tree), after))
    except (re.error, RecursionError, OverflowError, ValueError) as error:
        raise Inexpressible(str(error)) from error


def repeat(part: Node, least: int, most: int | None) -> Node:
    """Counts too large for an engine are loosened, and so left to the check."""
    if most == 0 or part == "":
        return ""
    return Repeat(part, min(least, MOST_REPEATS), None if most is None or most > MOST_REPEATS else max(least, most))


def _sequence(tree: Any) -> Node:
    return sequence(*(_term(str(operation), value) for operation, value in tree))


def _term(operation: str, value: Any) -> Node:
    match operation:
        case "LITERAL" | "IN" | "NOT_LITERAL" | "ANY":
            characters = _class(operation, value)
            if not characters.ranges:
                raise Inexpressible("a class that holds no character")
            return characters
        case "BRANCH":
            return choice(*map(_sequence, value[1]))
        case "SUBPATTERN" if not value[1] and not value[2]:
            return _sequence(value[3])
        case "MAX_REPEAT" | "MIN_REPEAT":
            least, most, body = value
            return repeat(_sequence(body), least, most)
        case "AT" | "ASSERT" | "ASSERT_NOT":
            return ""
    raise Inexpressible(f"the construct {operation.lower()}")


def _class(operation: str, value: Any) -> Chars:
    if operation == "ANY":
        return all_but(chars("\n", "\r", "\u2028\u2029"))
    members = value if operation == "IN" else [("LITERAL", value)]
    ranges: list[tuple[int, int]] = []
    negated = operation == "NOT_LITERAL"
    for kind, member in members:
        if str(kind) == "NEGATE":
            negated = True
        elif str(kind) == "CATEGORY":
            ranges.extend(_CATEGORIES[str(member)].ranges)
        else:
            ranges.append(member if str(kind) == "RANGE" else (member, member))
    outside = all_but(Chars(tuple(ranges)))
    return outside if negated else all_but(outside)


def _anchored(tree: Any, side: int) -> bool:
    if not len(tree):
        return False
    operation, value = tree[side]
    if str(operation) == "SUBPATTERN":
        return _anchored(value[3], side)
    if str(operation) == "BRANCH":
        return all(_anchored(branch, side) for branch in value[1])
    return str(operation) == "AT" and "BOUNDARY" not in str(value)
