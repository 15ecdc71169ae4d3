"""Token ids on their way to an engine."""

from collections.abc import Sequence
from typing import Self

import msgspec


class PackedIds(msgspec.Struct, frozen=True):
    """Ids as the inside of a JSON array, so that a long cached prompt is copied and never encoded again."""

    listing: bytes
    count: int

    @classmethod
    def of(cls, ids: Sequence[int]) -> Self:
        return cls(msgspec.json.encode(ids)[1:-1], len(ids))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(b",".join([part.listing for part in parts if part.count]), sum([part.count for part in parts]))

    def as_json(self) -> msgspec.Raw:
        return msgspec.Raw(b"[%b]" % self.listing)

    def unpacked(self) -> list[int]:
        return msgspec.json.decode(self.as_json(), type=list[int])
