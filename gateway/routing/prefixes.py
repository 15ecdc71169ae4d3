"""Remembers which engine was last sent each part of a prompt, and so probably has it in its cache."""

import zlib
from collections.abc import Iterator, Sequence

from msgspec import Struct

from gateway.core.counters import shared_floats
from gateway.core.token_ids import PackedIds

# About 350 tokens. The table then covers 90 million, in 2 MB.
_BLOCK_BYTES, _ENTRIES = 2048, 2**18
# A block is known by its place and its last few ids. Reading them all would be slow, and a mistake costs only time.
_SAMPLE_BYTES = 64
# An entry is a block's checksum and its engine's, which together fit a float exactly.
_BLOCK_CHECKSUMS, _ENGINE_CHECKSUMS = 2**32, 2**20


class Prefix(Struct, frozen=True):
    """Says which engine has the longest known start of a prompt."""

    url: str | None = None
    tokens: int = 0
    blocks: int = 0


class PrefixIndex:
    """Is a table that all workers share, if it is made before they are forked. New entries overwrite old ones."""

    def __init__(self) -> None:
        self._entries = shared_floats(_ENTRIES)

    def find(self, key: bytes, prompt: PackedIds, urls: Sequence[str]) -> Prefix:
        """Only prompts with the same `key` match, or a common system prompt would draw all requests to one engine."""
        by_checksum = {_checksum(url): url for url in urls}
        for block, place, checksum in _blocks_from_end(key, prompt):
            held, engine = divmod(int(self._entries[place]), _ENGINE_CHECKSUMS)
            if held == checksum and engine in by_checksum:
                return Prefix(by_checksum[engine], prompt.count * block * _BLOCK_BYTES // len(prompt.listing), block)
        return Prefix()

    def add(self, key: bytes, prompt: PackedIds, url: str, found: Prefix) -> None:
        """Notes that the prompt goes to `url`. `found` is what `find` gave for it."""
        engine = _checksum(url)
        for block, place, checksum in _blocks_from_end(key, prompt):
            if url == found.url and block == found.blocks:
                break
            self._entries[place] = checksum * _ENGINE_CHECKSUMS + engine


def _checksum(url: str) -> int:
    return zlib.crc32(url.encode()) % _ENGINE_CHECKSUMS


def _blocks_from_end(key: bytes, prompt: PackedIds) -> Iterator[tuple[int, int, int]]:
    """Yields each whole block's number, its place in the table and its checksum."""
    seed = zlib.crc32(key)
    for block in range(len(prompt.listing) // _BLOCK_BYTES, 0, -1):
        end = block * _BLOCK_BYTES
        checksum, place = divmod(hash((seed, block, zlib.crc32(prompt.listing[end - _SAMPLE_BYTES : end]))), _ENTRIES)
        yield block, place, checksum % _BLOCK_CHECKSUMS
