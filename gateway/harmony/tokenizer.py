"""Text to ids and back. Text never becomes a special token, whatever it spells."""

import binascii
import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import tiktoken

from gateway.harmony.markers import FIRST_SPECIAL, spelling

VOCABULARY_FILE = Path(__file__).parent / "vocabulary" / "o200k_base.tiktoken"

_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_O200K_SPLIT = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

_SLICE_CHARS = 100_000
# Matches up to the last place where the split above always falls: between a letter or digit and a space or separator.
_TO_LAST_BORDER = re.compile(r".*[^\W_](?=[ \n,.\"\u3002\uff0c])", re.DOTALL)


@functools.cache
def token_bytes() -> list[bytes]:
    """The bytes of each ordinary token, by id. The file is in rank order."""
    return [binascii.a2b_base64(token) for token in VOCABULARY_FILE.read_bytes().split()[::2]]


@functools.cache
def _encoding() -> tiktoken.Encoding:
    ranks = {token: rank for rank, token in enumerate(token_bytes())}
    return tiktoken.Encoding("o200k_base", pat_str=_O200K_SPLIT, mergeable_ranks=ranks, special_tokens={})


def encode_in_slices(text: str) -> Iterator[list[int]]:
    """Lets a caller give up on an oversized text early, and keeps tiktoken from the long runs that make it panic.

    The ids are those of the uncut text, unless a whole slice holds no word border; they always spell the same text.
    """
    start = 0
    while start < len(text):
        end = start + _SLICE_CHARS
        if end < len(text) and (border := _TO_LAST_BORDER.match(text, start, end)):
            end = border.end()
        yield _encoding().encode_ordinary(text[start:end])
        start = end


def encode(text: str) -> list[int]:
    return [token for ids in encode_in_slices(text) for token in ids]


def spell(token: int) -> bytes:
    return token_bytes()[token] if 0 <= token < FIRST_SPECIAL else spelling(token).encode()


def decode(ids: Iterable[int]) -> str:
    """For showing ids to a person: the result must never be encoded again."""
    return b"".join(map(spell, ids)).decode(errors="replace")
