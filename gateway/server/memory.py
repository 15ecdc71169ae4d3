"""Keeps a worker's memory near what it uses. The C library's part applies to glibc only."""

import asyncio
import ctypes
import gc

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_TRIM_SECONDS = 5


def settle_memory() -> None:
    """Is called once all is loaded, before any worker starts."""
    # The collector need not look at what is loaded again, and forked workers then keep sharing its pages.
    gc.freeze()
    # Requests leave few cycles, so the default of 700 mostly rescans what is still in use.
    gc.set_threshold(10_000)
    if _IS_GLIBC:
        # glibc would keep the 70 MB that loading the tokenizers has freed.
        _LIBC.malloc_trim(0)
        # It would also raise these as it goes, and then keep what large requests have freed, once for each thread.
        _LIBC.mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 8 * 2**20)


async def return_freed_memory() -> None:
    """Keeps giving the system the free gaps in the heap, which glibc never does by itself."""
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        if _IS_GLIBC:
            await asyncio.to_thread(_LIBC.malloc_trim, 0)
