"""JSON numbers as grammar nodes."""

import math

from gateway.harmony.grammar.nodes import Node, Repeat, chars, choice, optional, sequence
from gateway.harmony.schema.keywords import Node as Schema

# A bound beyond this is left to the check.
_LARGEST = 2**53
_DIGIT = chars("09")
_WHOLE = sequence(optional("-"), choice("0", sequence(chars("19"), Repeat(_DIGIT))))
_DIGITS = Repeat(_DIGIT, 1)
# With an exponent, any digits may begin a number within any bounds, so no grammar holds those of a fraction.
NUMBER = sequence(_WHOLE, optional(".", _DIGITS), optional(chars("e", "E"), optional(chars("+", "-")), _DIGITS))


def integer_range(schema: Schema) -> tuple[int | None, int | None]:
    """The least and the greatest integer that a grammar should admit. None stands for no bound."""
    lows = [math.ceil(schema["minimum"])] if "minimum" in schema else []
    lows += [math.floor(schema["exclusiveMinimum"]) + 1] if "exclusiveMinimum" in schema else []
    highs = [math.floor(schema["maximum"])] if "maximum" in schema else []
    highs += [math.ceil(schema["exclusiveMaximum"]) - 1] if "exclusiveMaximum" in schema else []
    if lows and highs and max(lows) > min(highs):
        return None, None
    return max(filter(is_exact, lows), default=None), min(filter(is_exact, highs), default=None)


def is_exact(number: float) -> bool:
    """Whether it is an integer that survives being read as a double."""
    return isinstance(number, int) and abs(number) <= _LARGEST


def integer(low: int | None, high: int | None) -> Node:
    if low is None and high is None:
        return _WHOLE
    below = _numerals(1 if high is None else max(1, -high), None if low is None else -low)
    return choice(*_numerals(max(0, low or 0), high), *([sequence("-", choice(*below))] if below else []))


def _numerals(low: int, high: int | None) -> list[Node]:
    """The numerals from `low` to `high`, as blocks that each fix a prefix and leave the last digits free."""
    if high is None:
        digits = len(str(low))
        return [*_numerals(low, 10**digits - 1), sequence(chars("19"), Repeat(_DIGIT, digits))]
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
