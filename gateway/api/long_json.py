"""JSON that is too long to be encoded in one go, or to be held in memory as a whole."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from gateway.core.tasks import TimeSlice

T = TypeVar("T")

_ITEMS_AT_ONCE = 64
# JSON never holds this byte.
_GAP = b"\0"


class LongArray(Generic[T]):
    """Stands for the array of `convert(item)` for each item. Its elements are made only as they are sent."""

    def __init__(self, items: Sequence[T], convert: Callable[[T], object]) -> None:
        self.items = items
        self.convert = convert


def encode_whole(value: object) -> bytes | AsyncIterator[bytes]:
    """Returns the JSON, in pieces if `value` holds a LongArray."""
    arrays: list[LongArray[Any]] = []

    def leave_gap(array: LongArray[Any]) -> msgspec.Raw:
        arrays.append(array)
        return msgspec.Raw(b"[%b]" % _GAP)

    outline = msgspec.json.encode(value, enc_hook=leave_gap)
    return _pieces(outline.split(_GAP), arrays) if arrays else outline


async def _pieces(around: list[bytes], arrays: list[LongArray[Any]]) -> AsyncIterator[bytes]:
    time_slice = TimeSlice()
    for before in around[:-1]:
        # Each is freed once it is sent, since freeing them all at the end would hold up other streams.
        array = arrays.pop(0)
        yield before
        for start in range(0, len(array.items), _ITEMS_AT_ONCE):
            elements = msgspec.json.encode([*map(array.convert, array.items[start : start + _ITEMS_AT_ONCE])])[1:-1]
            yield b"," + elements if start else elements
            await time_slice.pause_if_due()
    yield around[-1]
