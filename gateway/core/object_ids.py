"""Ids of replies, items and calls. Each has 128 random bits, since a call's id is also the key to its reasoning."""

import secrets


def new_id(prefix: str, separator: str = "_") -> str:
    return prefix + separator + secrets.token_hex(16)
