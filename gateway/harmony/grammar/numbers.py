"""JSON numbers within bounds, as grammar nodes."""

import math

from gateway.harmony.grammar.nodes import Node, Repeat, chars, choice, optional, sequence
from gateway.harmony.schema.document import Node as Schema

_DIGIT = chars("09")
_FRACTION = optional(".", Repeat(_DIGIT, 1, 17))
_EXPONENT = optional(chars("e", "E"), optional(chars("+", "-")), Repeat(_DIGIT, 1, 2))
_LARGEST = 10**19 - 1


def number(schema: Schema) -> Node:
    """Exact for integers. A fraction's bounds are rounded outward to whole numbers, and the rest left to the check."""
    lows = [schema[key] for key in ("minimum", "exclusiveMinimum") if key in schema]
    highs = [schema[key] for key in ("maximum", "exclusiveMaximum") if key in schema]
    low, high = math.floor(max(lows, default=-_LARGEST)), math.ceil(min(highs, default=_LARGEST))
    if schema["type"] == "integer":
        low += low == schema.get("exclusiveMinimum") or low < max(lows, default=low)
        high -= high == schema.get("exclusiveMaximum") or high > min(highs, default=high)
    low, high = max(low, -_LARGEST), min(high, _LARGEST)
    if low > high:
        low, high = -_LARGEST, _LARGEST
    magnitude = _integers if schema["type"] == "integer" else _decimals
    signs = [magnitude(max(low, 0), high)] if high >= 0 else []
    if low < 0:
        signs.append(sequence("-", magnitude(max(-high, schema["type"] == "integer"), -low)))
    return sequence(choice(*signs), _EXPONENT if schema["type"] == "number" and not lows and not highs else "")


def _decimals(low: int, high: int) -> Node:
    top = sequence(str(high), optional(".", Repeat("0", 1, 17)))
    return choice(sequence(_integers(low, high - 1), _FRACTION), top) if low < high else top


def _integers(low: int, high: int) -> Node:
    """The numerals from `low` to `high`, as blocks that each fix a prefix and leave the last digits free."""
    blocks = []
    low = int(low)
    while low <= high:
        free = 0
        while low and low % 10 ** (free + 1) == 0 and low + 10 ** (free + 1) - 1 <= high:
            free += 1
        step = 10**free
        prefix, first = divmod(low // step, 10)
        last = min(9, first + (high - low + 1) // step - 1)
        blocks.append(sequence(str(prefix or ""), chars(f"{first}{last}"), Repeat(_DIGIT, free, free) if free else ""))
        low += (last - first + 1) * step
    return choice(*blocks)
