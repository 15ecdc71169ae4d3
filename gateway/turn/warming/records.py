"""What all workers know of the warmed prompts: which are expected, which are being read, and whose get used.

Nothing here takes a lock, and a new record may push out an old one. The worst that follows is one cold prompt.
"""

import time
import zlib

from gateway.core.caller import Caller
from gateway.core.counters import shared_floats
from gateway.core.token_ids import PackedIds

_RECORDS, _CALLERS = 2**14, 2**12
_KEY, _CHECKSUM, _HAS_ARRIVED, _TOKENS, _READING_UNTIL = _FIELDS = range(5)
# A prompt is looked up by its length and this much of its end, so that a miss costs the same for every length.
_KEY_BYTES = 256
# So long after the last sign of a worker, its warming counts as over.
_LEASE_SECONDS = 2
# A caller may be this many unused prompts behind, and each one that is used makes up for several.
_MOST_UNUSED, _UNUSED_FOR_EACH_USED = 16, 8
# Of a caller who is that far behind, the next prompt is still worked out once in so many turns, and not sent.
_TURNS_BETWEEN_PROBES = 16


class Record:
    """Stands for one expected prompt. Once another has its place, it reads as one whose request has arrived."""

    def __init__(self, fields: "memoryview[float]", key: int) -> None:
        self._fields = fields
        self._key = key

    @property
    def is_awaited(self) -> bool:
        return self._fields[_KEY] == self._key and not self._fields[_HAS_ARRIVED]

    @property
    def is_being_read(self) -> bool:
        return self._fields[_KEY] == self._key and time.monotonic() < self._fields[_READING_UNTIL]

    def mark_arrived(self) -> None:
        self._fields[_HAS_ARRIVED] = 1

    def mark_reading(self, is_reading: bool) -> None:
        """The mark runs out unless it is set again."""
        if self._fields[_KEY] == self._key:
            self._fields[_READING_UNTIL] = time.monotonic() + _LEASE_SECONDS if is_reading else 0

    def add_tokens(self, tokens: int) -> None:
        if self._fields[_KEY] == self._key:
            self._fields[_TOKENS] += tokens

    @property
    def tokens(self) -> int:
        """Counts what the engine has read ahead of the request."""
        return int(self._fields[_TOKENS])


class ExpectedPrompts:
    """Holds the records of the latest prompts. It must be made before the workers are forked."""

    def __init__(self) -> None:
        self._table = shared_floats(_RECORDS * len(_FIELDS))

    def add(self, caller: Caller, prompt: PackedIds) -> Record:
        key, fields = self._place(caller, prompt.listing, len(prompt.listing))
        fields[_CHECKSUM] = zlib.crc32(prompt.listing)
        fields[_HAS_ARRIVED] = fields[_TOKENS] = fields[_READING_UNTIL] = 0
        fields[_KEY] = key
        return Record(fields, key)

    def find(self, caller: Caller, prompt: PackedIds, size: int) -> Record | None:
        """Returns the record of the prompt's first `size` bytes, if just those were expected."""
        key, fields = self._place(caller, prompt.listing, size)
        if fields[_KEY] == key and fields[_CHECKSUM] == zlib.crc32(memoryview(prompt.listing)[:size]):
            return Record(fields, key)
        return None

    def _place(self, caller: Caller, listing: bytes, size: int) -> "tuple[int, memoryview[float]]":
        # Forks hash alike, and a float holds 52 bits.
        key = hash((caller.owner, caller.salt, size, listing[max(0, size - _KEY_BYTES) : size])) % 2**52
        start = key % _RECORDS * len(_FIELDS)
        return key, self._table[start : start + len(_FIELDS)]


class UnusedPrompts:
    """Counts each caller's warmed prompts that no request came for. It must be made before the workers are forked."""

    def __init__(self) -> None:
        self._unused = shared_floats(_CALLERS)
        self._turns_passed_over = shared_floats(_CALLERS)

    def are_too_many(self, caller: Caller) -> bool:
        return self._unused[_place_of(caller)] >= _MOST_UNUSED

    def is_probe_due(self, caller: Caller) -> bool:
        """Counts a turn of a caller who has too many, and says whether to see if its next prompt comes."""
        place = _place_of(caller)
        self._turns_passed_over[place] += 1
        return self._turns_passed_over[place] % _TURNS_BETWEEN_PROBES == 0

    def count_sent(self, caller: Caller) -> None:
        self._unused[_place_of(caller)] += 1

    def count_used(self, caller: Caller) -> None:
        place = _place_of(caller)
        self._unused[place] = max(0, self._unused[place] - _UNUSED_FOR_EACH_USED)


def _place_of(caller: Caller) -> int:
    return hash(caller.owner) % _CALLERS
