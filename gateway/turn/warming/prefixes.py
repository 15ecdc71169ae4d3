"""Finds places in prompts without unpacking their ids. Every marker is the gateway's own, since text holds none."""

import bisect
import functools

from gateway.core.token_ids import PackedIds
from gateway.harmony import tokenizer
from gateway.harmony.markers import START

_START = b",%d," % START


def history_end(prompt: PackedIds) -> int:
    """Returns how many bytes of the listing reach to the start of the message after the assistant's last, or 0."""
    last = prompt.listing.rfind(_assistant_header())
    following = prompt.listing.find(_START, last + 1) if last >= 0 else -1
    return following + len(_START) - 1 if following >= 0 else 0


def head(prompt: PackedIds, size: int) -> PackedIds:
    """Returns the ids in the first `size` bytes of the listing, which must end with a whole one."""
    return PackedIds(prompt.listing[:size], prompt.count - prompt.listing.count(b",", size))


def shared_tokens(one: PackedIds, other: PackedIds) -> int:
    """Counts the ids with which both begin."""
    mine, theirs = one.listing + b",", memoryview(other.listing + b",")
    size = bisect.bisect(range(1, len(theirs) + 1), False, key=lambda size: not mine.startswith(theirs[:size]))
    return mine.count(b",", 0, size)


def first_tokens(prompt: PackedIds, count: int) -> PackedIds:
    if count >= prompt.count:
        return prompt
    return PackedIds(prompt.listing.rsplit(b",", prompt.count - count)[0], count)


@functools.cache
def _assistant_header() -> bytes:
    """A prompt's own opening does not match, since nothing follows it."""
    return b"%b%b," % (_START, PackedIds.of(tokenizer.encode("assistant")).listing)
