"""What ties the turns of one conversation together, so that they reach the engine that holds its prefix."""

import hashlib

from gateway.core.conversation import Conversation, Instruction, UserText


def affinity(conversation: Conversation, cache_key: str | None, salt: str) -> bytes:
    """All that came before the model first spoke: later turns repeat it, and conversations differ in it."""
    digest = hashlib.sha256(salt.encode())
    if cache_key:
        digest.update(cache_key.encode())
        return digest.digest()
    for item in conversation.items:
        if not isinstance(item, Instruction | UserText):
            break
        digest.update(item.text.encode())
    return digest.digest()
