"""The compaction item, which holds a conversation's summary, encrypted."""

from collections.abc import Sequence

import msgspec

from gateway.api.fields import Json
from gateway.api.responses.items import new_item_id
from gateway.core.conversation import Item, Summary
from gateway.core.errors import InvalidRequest
from gateway.store.encryption import Cipher
from gateway.turn.compaction import apply_summary

_PURPOSE = "compaction"


def summary_item(cipher: Cipher, owner: str, summary: Summary) -> Json:
    blob = cipher.to_blob(msgspec.json.encode(summary), _PURPOSE, owner)
    return {"id": new_item_id("compaction"), "type": "compaction", "encrypted_content": blob}


def replayed(before: Sequence[Item], blob: str, cipher: Cipher, owner: str) -> list[Item]:
    """What the model is shown in place of `before` and the compaction item."""
    data = cipher.from_blob(blob, _PURPOSE, owner)
    if data is None:
        message = "A compaction item can't be read: it is damaged, or was made under another API key or server secret."
        raise InvalidRequest(message, param="input")
    return apply_summary(before, msgspec.json.decode(data, type=Summary))
