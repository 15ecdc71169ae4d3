"""Turns text into ids and back. Text never becomes a special token, whatever it spells."""

import binascii
import functools
import os
import re
import threading
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import fastokens

from gateway.harmony.markers import FIRST_SPECIAL, spelling

VOCABULARY_FILE = Path(__file__).parent / "vocabulary" / "o200k_base.tiktoken"

# A slice takes a millisecond or two. It is longer only where the text has no border to cut at.
_SLICE_CHARS, _LONGEST_SLICE_CHARS = 12_000, 100_000
# Matches up to the last place where o200k always splits: between a letter or digit and a space or separator.
_TO_LAST_BORDER = re.compile(r".*[^\W_](?=[ \n,.\"\u3002\uff0c])", re.DOTALL)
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


def spell(token: int) -> bytes:
    """Returns a token's bytes, which need not be whole characters."""
    text, starts = spellings()
    return text[starts[token] : starts[token + 1]] if 0 <= token < FIRST_SPECIAL else spelling(token).encode()


def decode(ids: Iterable[int]) -> str:
    """Markers are spelled out, so encoding the result again makes them plain text."""
    return b"".join(map(spell, ids)).decode(errors="replace")
