"""A conversation as prompt ids, pieced together from cached messages."""

import datetime
import sys
from itertools import takewhile

from gateway.cache import Cache
from gateway.conversation import Conversation, Instruction
from gateway.errors import ContextOverflow
from gateway.harmony import framing, tokenizer
from gateway.harmony.developer import Developer
from gateway.harmony.history import Entry, arrange
from gateway.harmony.markers import CALL, END, START
from gateway.ids import PackedIds

# A message is its ids if the cache had them.
Draft = list[PackedIds | Entry | Developer]

_VERBOSITY = {"low": "Keep your answers brief.", "high": "Give thorough, detailed answers."}
_CLOSE_CALL, _CLOSE = PackedIds.of([CALL]), PackedIds.of([END])
# About a millisecond of tokenising. A header counts as the characters that would take as long.
_QUICK_CHARS, _HEADER_CHARS = 16_000, 1000


class Renderer:
    """Works in two steps, so that a caller can move the second to a thread when it is not quick."""

    def __init__(self, call_header: framing.CallHeader) -> None:
        self._call_header = call_header
        self._cache: Cache[Entry | Developer, PackedIds] = Cache(megabytes=64)
        self._opening = PackedIds.of([START, *tokenizer.encode("assistant")])
        framing.library()

    def draft(self, conversation: Conversation, effort: str, date: datetime.date) -> Draft:
        entries = arrange(conversation.items)
        leading = [entry.text for entry in takewhile(lambda entry: isinstance(entry, Instruction), entries)]
        instructions = "\n\n".join(filter(None, [*leading, _VERBOSITY.get(conversation.verbosity or "")]))
        messages: list[Entry | Developer] = []
        if instructions or conversation.tools or conversation.format:
            messages.append(Developer(instructions, conversation.tools, conversation.format))
        # Later instructions stay in their place: moving them up would cost the engine its prefix cache.
        for entry in entries[len(leading) :]:
            if isinstance(entry, Entry):
                messages.append(entry)
            elif entry.text:
                messages.append(Developer(entry.text))
        system = framing.system_message(effort, date.isoformat(), bool(conversation.tools))
        return [system, *[self._cache.get(message) or message for message in messages], self._opening]

    @staticmethod
    def is_quick(draft: Draft) -> bool:
        chars = 0
        for message in draft:
            if isinstance(message, Entry):
                chars += len(message.text) + _HEADER_CHARS
            elif isinstance(message, Developer):
                # A schema's cost does not show in its length.
                if message.tools or message.format:
                    return False
                chars += len(message.instructions) + _HEADER_CHARS
        return chars <= _QUICK_CHARS

    def finish(self, draft: Draft, context_length: int) -> PackedIds:
        parts = []
        room = context_length
        for message in draft:
            ids = message if isinstance(message, PackedIds) else self._render(message, room)
            if ids is None or ids.count >= room:
                raise ContextOverflow(
                    f"this model's maximum context length is {context_length} tokens, "
                    "and the prompt leaves no room for an answer."
                )
            room -= ids.count
            parts.append(ids)
        return PackedIds.join(parts)

    def _render(self, message: Entry | Developer, room: int) -> PackedIds | None:
        """None if it takes more than `room` tokens."""
        if isinstance(message, Developer):
            parts, text, close = [framing.header("developer")], message.text(), _CLOSE
            kept = sum(len(tool.parameters or b"") for tool in message.tools)
        else:
            parts, text, close = (
                [self._header(message)],
                message.text,
                _CLOSE_CALL if message.kind == "call" else _CLOSE,
            )
            kept = len(message.name or "")
        for ids in tokenizer.encode_in_slices(text):
            room -= len(ids)
            if room < 0:
                return None
            parts.append(PackedIds.of(ids))
        packed = PackedIds.join([*parts, close])
        return self._cache.put(message, packed, kept + sys.getsizeof(text) + len(packed.listing))

    def _header(self, entry: Entry) -> PackedIds:
        if entry.kind == "call":
            return framing.call_header(entry.name or "", self._call_header)
        if entry.kind == "result":
            return framing.result_header(entry.name or "")
        if entry.kind == "user":
            return framing.header("user", name=entry.name)
        return framing.header("assistant", entry.kind, entry.name)
