"""Keeps a conversation's date past midnight. The date stands at the start of the prompt, so a new one voids the cache.

A history does not say when it began. So around midnight, each turn leaves its date in the store under the name of its
own reply, which the next request brings back. At other hours, nothing is read or written.
"""

import datetime
import hashlib
import time
from collections.abc import Iterator, Sequence
from itertools import islice

from gateway.core.conversation import AssistantText, Call, Item, UserText
from gateway.store.calls import CallStore

# After a longer pause a conversation is no longer open, and its prefix is seldom still cached.
_LONGEST_PAUSE = datetime.timedelta(hours=1)
# From this hour on, all conversations have the new date.
_LAST_HOUR = 6
# The latest replies may have been broken off or edited.
_REPLIES_LOOKED_UP = 3


async def date_of(items: Sequence[Item], store: CallStore | None, owner: str) -> datetime.date:
    now = datetime.datetime.now()
    if store and now.hour < _LAST_HOUR and (names := list(islice(_reply_names(items), _REPLIES_LOOKED_UP))):
        for day, written_at in (await store.dates(owner, names)).values():
            if time.time() - float(written_at) < _LONGEST_PAUSE.total_seconds():
                return datetime.date.fromisoformat(day)
    return now.date()


def is_about_to_change(date: datetime.date) -> bool:
    """Whether the next turn of a conversation with this date could come on another day."""
    return (datetime.datetime.now() + _LONGEST_PAUSE).date() != date


async def keep_date(date: datetime.date, items: Sequence[Item], store: CallStore, owner: str) -> None:
    """`items` end with the reply that was just written."""
    if name := next(_reply_names(items), None):
        await store.keep_date(owner, name, [date.isoformat(), str(time.time())])


def _reply_names(items: Sequence[Item]) -> Iterator[str]:
    """Names the calls and answers, from the last on. Many answers are alike, so the question is part of the name."""
    for at in reversed(range(len(items))):
        if isinstance(item := items[at], Call | AssistantText):
            reply = item.id if isinstance(item, Call) else item.text.strip()
            earlier = (items[before] for before in reversed(range(at)))
            question = next((each.text for each in earlier if isinstance(each, UserText)), "")
            yield hashlib.sha256(f"{question.strip()}\0{reply}".encode(errors="replace")).hexdigest()
