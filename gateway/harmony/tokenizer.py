"""Turns text into ids and back. Only `encode_with_markers` ever makes a special token of text."""

import binascii
import codecs
import functools
import os
import re
import threading
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import fastokens

from gateway.harmony.markers import FIRST_SPECIAL, VOCABULARY_SIZE, spelling

VOCABULARY_FILE = Path(__file__).parent / "vocabulary" / "o200k_base.tiktoken"

# A slice takes a millisecond or two. It is longer only where the text has no border to cut at.
_SLICE_CHARS, _LONGEST_SLICE_CHARS = 12_000, 100_000
# Matches up to the last place where o200k always splits: between a letter or digit and a space or separator.
_TO_LAST_BORDER = re.compile(r".*[^\W_](?=[ \n,.\"\u3002\uff0c])", re.DOTALL)
_LIKE_MARKER, _LONGEST_MARKER_CHARS = re.compile(r"<\|\w{1,16}\|>"), 20
_MARKERS = {spelling(marker): marker for marker in range(FIRST_SPECIAL, VOCABULARY_SIZE)}
_loading = threading.Lock()


@functools.cache
def spellings() -> tuple[bytes, "array[int]"]:
    """Returns the bytes of all ordinary tokens in a row, and where each begins. As objects they would take 10 MB."""
    text, starts = bytearray(), array("I", [0])
    with VOCABULARY_FILE.open("rb") as lines:
        # The file is in rank order.
        for line in lines:
            text += binascii.a2b_base64(line.partition(b" ")[0])
            starts.append(len(text))
    return bytes(text), starts


@functools.cache
def _load() -> fastokens.Tokenizer:
    # Its own threads would cost more CPU than they save time, and would not survive a fork.
    os.environ["FASTOKENS_BPE_THREADS"] = "1"
    encoder = fastokens.Tokenizer.from_tiktoken(str(VOCABULARY_FILE), encoding="o200k_base")
    # It builds its tables at first use.
    encoder.encode_ordinary("Hello")
    return encoder


def load() -> fastokens.Tokenizer:
    """Takes over a second, without the GIL. Each thread that encodes costs 32 MB, so only the event loop should."""
    with _loading:
        return _load()


def encode_in_slices(text: str) -> Iterator[list[int]]:
    """Lets a caller give up on an oversized text early, or let others run.

    The ids are those of the uncut text, unless a whole slice holds no word border; they always spell the same text.
    """
    start = 0
    while start < len(text):
        for end in (start + _SLICE_CHARS, start + _LONGEST_SLICE_CHARS):
            if end >= len(text):
                break
            if border := _TO_LAST_BORDER.match(text, start, end):
                end = border.end()
                break
        yield load().encode_ordinary(text[start:end]).ids
        start = end


def encode(text: str) -> list[int]:
    return [token for ids in encode_in_slices(text) for token in ids]


def encode_with_markers(text: str) -> Iterator[list[int]]:
    """Is `encode_in_slices` for a raw prompt, in which the spelling of a marker is the marker."""
    start = 0
    for at in range(0, len(text), _LONGEST_SLICE_CHARS):
        for found in _LIKE_MARKER.finditer(text, max(at, start), at + _LONGEST_SLICE_CHARS + _LONGEST_MARKER_CHARS):
            if marker := _MARKERS.get(found[0]):
                yield from encode_in_slices(text[start : found.start()])
                yield [marker]
                start = found.end()
        yield []
    yield from encode_in_slices(text[start:])


def spell(token: int) -> bytes:
    """Returns a token's bytes, which need not be whole characters."""
    text, starts = spellings()
    return text[starts[token] : starts[token + 1]] if 0 <= token < FIRST_SPECIAL else spelling(token).encode()


def spell_all(ids: Iterable[int], *, skip_markers: bool = False) -> bytes:
    text, starts = spellings()
    return b"".join(
        [
            text[starts[token] : starts[token + 1]] if 0 <= token < FIRST_SPECIAL else spelling(token).encode()
            for token in ids
            if token < FIRST_SPECIAL or not skip_markers
        ]
    )


def decode(ids: Iterable[int]) -> str:
    """Markers are spelled out, so encoding the result again makes them plain text."""
    return spell_all(ids).decode(errors="replace")


def decode_in_slices(ids: Sequence[int], size: int) -> Iterator[str]:
    """Gives the text of each `size` ids. A character that two slices share goes with the second."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for start in range(0, len(ids), size):
        yield decoder.decode(spell_all(ids[start : start + size]), final=start + size >= len(ids))


def without_last_bytes(ids: Sequence[int], count: int) -> tuple[list[int], int]:
    """Takes an unfinished character off `ids`. Returns the ids to put in, and the place from which they replace them.

    The character's first token may also hold text before it, which is encoded again.
    """
    start, tail = len(ids), b""
    while start and (len(tail) < count or tail[0] & 0xC0 == 0x80):
        start -= 1
        tail = spell(ids[start]) + tail
    return encode(tail[:-count].decode(errors="replace")), start
