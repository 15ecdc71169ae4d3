"""A least-recently-used cache, bounded in bytes, that worker threads share with the event loop."""

import threading
from collections.abc import Hashable
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_ENTRY_OVERHEAD = 500


class Cache(Generic[K, V]):
    """Keeps the values that were used last, up to a size in bytes."""

    def __init__(self, megabytes: int) -> None:
        self._entries: LRUCache[K, tuple[V, int]] = LRUCache(megabytes * 2**20, getsizeof=itemgetter(1))
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            try:
                return self._entries[key][0]
            except KeyError:
                return None

    def put(self, key: K, value: V, size: int) -> V:
        """`size` counts the key as well as the value."""
        size += _ENTRY_OVERHEAD
        if size <= self._entries.maxsize:
            with self._lock:
                self._entries[key] = (value, size)
        return value
