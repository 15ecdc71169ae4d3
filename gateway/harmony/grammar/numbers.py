"""JSON numbers within bounds, as grammar nodes."""

import math
from decimal import Decimal
from typing import NamedTuple

from gateway.harmony.grammar.nodes import Node, Repeat, chars, choice, optional, sequence
from gateway.harmony.schema.document import Node as Schema

_DIGIT = chars("09")
_MOST_DECIMALS = 17
_MORE_DIGITS = Repeat(_DIGIT, 0, _MOST_DECIMALS - 1)
_EXPONENT = optional(chars("e", "E"), optional(chars("+", "-")), Repeat(_DIGIT, 1, 2))
_LARGEST = 10**19 - 1


class _Bound(NamedTuple):
    value: Decimal
    is_open: bool = False


class _Digits(NamedTuple):
    """A bound on the digits that are still to come after the point. They have no trailing zero."""

    text: str
    is_open: bool


def number(schema: Schema) -> Node:
    """Bounds that no number meets are left to the check."""
    lows, highs = _given(schema, "minimum", "exclusiveMinimum"), _given(schema, "maximum", "exclusiveMaximum")
    low = max([*lows, _Bound(Decimal(-_LARGEST))])
    high = min([*highs, _Bound(Decimal(_LARGEST))], key=lambda bound: (bound.value, not bound.is_open))
    magnitudes = _whole if schema["type"] == "integer" else _decimals
    zero = Decimal(0)
    signs = magnitudes(max(low, _Bound(zero)), high)
    below = magnitudes(max(_Bound(-high.value, high.is_open), _Bound(zero, True)), _Bound(-low.value, low.is_open))
    signs += [sequence("-", choice(*below))] if below else []
    if not signs:
        return number({"type": schema["type"]})
    return sequence(choice(*signs), _EXPONENT if schema["type"] == "number" and not lows and not highs else "")


def _given(schema: Schema, closed: str, exclusive: str) -> list[_Bound]:
    return [_Bound(Decimal(str(schema[key])), key == exclusive) for key in (closed, exclusive) if key in schema]


def _whole(low: _Bound, high: _Bound) -> list[Node]:
    first = math.floor(low.value) + 1 if low.is_open else math.ceil(low.value)
    return _integers(first, math.ceil(high.value) - 1 if high.is_open else math.floor(high.value))


def _decimals(low: _Bound, high: _Bound) -> list[Node]:
    if low.value > high.value:
        return []
    first, last = int(low.value), int(high.value)
    above, under = (
        _Digits(f"{bound.value:f}".partition(".")[2][:30].rstrip("0"), bound.is_open) for bound in (low, high)
    )
    between = _integers(first + 1, last - 1)
    options = [sequence(choice(*between), optional(".", _DIGIT, _MORE_DIGITS))] if between else []
    for whole in dict.fromkeys((first, last)):
        options += _then(str(whole), ".", above if whole == first else None, under if whole == last else None)
    return options


def _then(start: str, joint: str, low: _Digits | None, high: _Digits | None) -> list[Node]:
    """`start`, with or without further digits, as the bounds allow."""
    may_end = (low is None or low == ("", False)) and high != ("", True)
    further = _fractions(low, high)
    if not further:
        return [start] if may_end else []
    more = sequence(joint, choice(*further))
    return [sequence(start, optional(more) if may_end else more)]


def _fractions(low: _Digits | None, high: _Digits | None) -> list[Node]:
    """One digit or more."""
    low = None if low == ("", False) else low
    if high and not high.text:
        return [] if low or high.is_open else [Repeat("0", 1, _MOST_DECIMALS)]
    if high is None and (low is None or not low.text):
        return [sequence(sequence(Repeat("0", 0, _MOST_DECIMALS), chars("19")) if low else _DIGIT, _MORE_DIGITS)]
    first, last = int(low.text[:1] or 0) if low else -1, int(high.text[0]) if high else 10
    options = [sequence(chars(f"{first + 1}{last - 1}"), _MORE_DIGITS)] if last - first > 1 else []
    for digit in {first, last} & set(range(max(first, 0), min(last, 9) + 1)):
        rest_low = low._replace(text=low.text[1:]) if low and digit == first else None
        rest_high = high._replace(text=high.text[1:]) if high and digit == last else None
        options += _then(str(digit), "", rest_low, rest_high)
    return options


def _integers(low: int, high: int) -> list[Node]:
    """The numerals from `low` to `high`, as blocks that each fix a prefix and leave the last digits free."""
    blocks = []
    while low <= high:
        free = 0
        while low and low % 10 ** (free + 1) == 0 and low + 10 ** (free + 1) - 1 <= high:
            free += 1
        step = 10**free
        prefix, first = divmod(low // step, 10)
        last = min(9, first + (high - low + 1) // step - 1)
        blocks.append(sequence(str(prefix or ""), chars(f"{first}{last}"), Repeat(_DIGIT, free, free) if free else ""))
        low += (last - first + 1) * step
    return blocks
