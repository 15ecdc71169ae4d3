"""Cuts a JSONL file into its lines, in flat memory, however its editor saved it."""

import codecs
from collections.abc import AsyncIterator

from msgspec import Struct

from gateway.core import bounds
from gateway.core.errors import TooLarge
from gateway.core.tasks import TimeSlice

# Blank lines are no requests, but they take time too.
_MOST_LINES = 20 * bounds.BATCH_LINES


class Line(Struct, frozen=True):
    """Holds one line that is not blank. One that is too long for a request is cut soon after that limit."""

    # As an editor counts it.
    number: int
    text: bytes


async def lines_in(parts: AsyncIterator[bytes]) -> AsyncIterator[Line]:
    number, time_slice = 0, TimeSlice()
    async for text in _split(parts):
        if (number := number + 1) > _MOST_LINES:
            raise TooLarge(f"The file has more than {_MOST_LINES} lines, with the blank ones.")
        # Files that were joined have a byte order mark in the middle too.
        if (text := text.removeprefix(codecs.BOM_UTF8)) and not text.isspace():
            yield Line(number, text)
        await time_slice.pause_if_due()


async def _split(parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    unfinished, follows_return = bytearray(), False
    async for part in parts:
        for piece in (part.removeprefix(b"\n") if follows_return else part).splitlines(keepends=True):
            if len(unfinished) <= bounds.BODY_BYTES + len(codecs.BOM_UTF8):
                unfinished += piece.rstrip(b"\r\n")
            if piece.endswith((b"\n", b"\r")):
                yield bytes(unfinished)
                unfinished.clear()
        follows_return = part.endswith(b"\r")
    yield bytes(unfinished)
