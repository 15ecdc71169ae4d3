"""Ids of replies, items and calls. Each has 128 random bits, since a call's id is also the key to its reasoning."""

import os
import secrets

_DIGITS, _DRAWN_AT_ONCE = 32, 256
# A call's id ends in this if its turn's ids are kept, so that no other call costs a look-up.
REPLAY_SUFFIX = "r"
# The pattern of a call's id after its prefix. The ids of hosted calls' items and of approval requests hold it too.
CALL_ID_DIGITS = rf"[0-9a-f]{{{_DIGITS}}}{REPLAY_SUFFIX}?"
# Drawn ahead, since each call to the system costs more than all the rest and hands the GIL to other threads.
_unused: list[str] = []
os.register_at_fork(after_in_child=_unused.clear)


def new_id(prefix: str, separator: str = "_") -> str:
    try:
        return prefix + separator + _unused.pop()
    except IndexError:
        digits = secrets.token_hex(_DIGITS // 2 * _DRAWN_AT_ONCE)
        _unused.extend([digits[start : start + _DIGITS] for start in range(0, len(digits), _DIGITS)])
        return new_id(prefix, separator)
