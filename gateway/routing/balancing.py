"""Chooses an engine by the work that each has in hand, and by the cache that a move would lose. It does no I/O."""

import hashlib
from collections.abc import Iterable, Sequence

from msgspec import Struct

# An open reply counts as this many tokens that are yet to be read.
_TOKENS_A_REPLY = 256
# A prompt that moves counts this many times: reading it again also holds others up, and pushes them out of the cache.
_COST_OF_A_MOVE = 3
# Loads within this factor, plus a little, count as equal. Replicas agree on an engine for as long as nothing moves.
_FACTOR, _SLACK_TOKENS, _SLACK_REPLIES = 1.25, 1024, 16


class EngineLoad(Struct):
    """Says how busy one engine is, with the requests of all workers."""

    url: str
    uncached_tokens: int
    open_replies: int
    slots: int | None = None

    @property
    def tokens(self) -> int:
        return self.uncached_tokens + _TOKENS_A_REPLY * self.open_replies


def ranked(urls: Iterable[str], key: bytes) -> list[str]:
    """Rendezvous hashing: every replica gets the same order, and a lost engine moves only its own share."""
    return sorted(urls, key=lambda url: hashlib.sha256(key + url.encode()).digest())


def choose(engines: Sequence[EngineLoad], holder: str | None, prompt_tokens: int) -> str:
    """Returns the URL of one of `engines`, which are ranked. `holder` is known to have the start of the prompt."""
    usual_slots = _FACTOR * sum(engine.open_replies for engine in engines) / len(engines) + _SLACK_REPLIES
    fullness = {engine.url: engine.open_replies / (engine.slots or usual_slots) for engine in engines}
    with_room = {engine.url: engine.tokens for engine in engines if fullness[engine.url] < 1}
    if not with_room:
        return min(fullness, key=fullness.__getitem__)
    own, least = holder or engines[0].url, min(with_room.values())
    # The whole prompt is at stake even with no holder, since another replica may have sent the earlier turns.
    if own in with_room and with_room[own] <= _FACTOR * (least + _COST_OF_A_MOVE * prompt_tokens) + _SLACK_TOKENS:
        return own
    return next(url for url, tokens in with_room.items() if tokens <= _FACTOR * least + _SLACK_TOKENS)
