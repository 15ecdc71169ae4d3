"""A conversation as the model's own summary, sealed in an item that stands for all that came before it."""

from collections.abc import Sequence
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from gateway.core.conversation import Conversation, Instruction, Item, UserText
from gateway.core.errors import InvalidModelOutput, InvalidRequest
from gateway.core.events import Event, Finished, Kind, Text, Usage
from gateway.core.options import Sampling, ToolChoice, TurnOptions
from gateway.store.encryption import Cipher

_HEADER_CHARS = 16
_PURPOSE = "compaction"
_REQUEST = (
    "The conversation so far is about to be replaced by your summary of it. Write that summary now, and do nothing "
    "else. Give the user's requests and constraints, what was done and found, the exact names, paths and values that "
    "are still needed, and what remains to do."
)
_LEAD = "The earlier conversation was replaced by this summary of it, which you wrote. Go on from there.\n\n"


class _Summary(msgspec.Struct):
    """Clients keep these for good, so fields may be added but not changed."""

    text: str
    # The messages that the turn answers, where the gateway compacted by itself.
    open_request: list[str]
    # How much of the user's latest messages before the item is still shown. A client that asks for compaction chooses
    # which to keep, and may keep them all.
    kept_chars: int


def summary_turn(conversation: Conversation, options: TurnOptions) -> tuple[Conversation, TurnOptions]:
    """Tools and effort stay as they are, so that the engine's cache covers the prompt."""
    asking = replace(conversation, items=[*conversation.items, Instruction(_REQUEST)], format=None)
    no_calls = ToolChoice(allowed=frozenset())
    # Compaction is how a client gets out of an overflow, so it must not fail for one.
    return asking, TurnOptions(
        Sampling(seed=options.sampling.seed),
        no_calls,
        truncate="least",
        owner=options.owner,
        cache_key=options.cache_key,
    )


def sealed_summary(
    events: Sequence[Event], answering: Sequence[Item] | None, context_length: int, cipher: Cipher, owner: str
) -> tuple[str, Usage]:
    """`answering` is the conversation whose turn goes on after the summary, if one does."""
    finished = events[-1]
    text = "".join(event.text for event in events if isinstance(event, Text) and event.kind is not Kind.REASONING)
    if not isinstance(finished, Finished) or finished.reason == "length" or not text.strip():
        raise InvalidModelOutput("The model wrote no complete summary, so the conversation was not compacted.")
    latest = takewhile(lambda item: isinstance(item, UserText | Instruction), reversed(answering or ()))
    open_request = [item.text for item in latest if isinstance(item, UserText) and not item.is_summary][::-1]
    # At about four characters a token, an eighth of the context.
    summary = _Summary(text, open_request, context_length // 2 if answering is None else 0)
    return cipher.to_blob(msgspec.json.encode(summary), _PURPOSE, owner), finished.usage


def replayed(before: Sequence[Item], blob: str, cipher: Cipher, owner: str) -> list[Item]:
    """What the model is shown in place of `before` and the compaction item."""
    data = cipher.from_blob(blob, _PURPOSE, owner)
    if data is None:
        message = "A compaction item can't be read: it is damaged, or was made under another API key or server secret."
        raise InvalidRequest(message, param="input")
    summary = msgspec.json.decode(data, type=_Summary)
    kept: list[Item] = []
    chars_left = summary.kept_chars
    for item in reversed(before):
        if isinstance(item, Instruction):
            kept.append(item)
        elif isinstance(item, UserText) and not item.is_summary:
            chars_left -= len(item.text) + _HEADER_CHARS
            kept += [item] if chars_left >= 0 else []
    return [*reversed(kept), UserText(_LEAD + summary.text, is_summary=True), *map(UserText, summary.open_request)]
