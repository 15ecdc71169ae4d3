"""Limits the CPU time of a call in a worker process. Every worker imports this, so it stays light."""

import signal
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


def call_within(seconds: float, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """The system ends the process when the time is used up, even inside a library's native code."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return function(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
