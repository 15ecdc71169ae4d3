"""A conversation as prompt ids, pieced together from cached messages."""

import datetime
import sys
from collections.abc import Generator, Iterator
from itertools import takewhile

from msgspec import Struct

from gateway.core.cache import Cache
from gateway.core.conversation import Conversation, Instruction, Tool
from gateway.core.errors import ContextOverflow
from gateway.core.token_ids import PackedIds
from gateway.harmony import framing, tokenizer, truncation
from gateway.harmony.developer import Developer
from gateway.harmony.history import HarmonyMessage, arrange
from gateway.harmony.markers import CALL, END, START

_VERBOSITY = {"low": "Keep your answers brief.", "high": "Give thorough, detailed answers."}
_CLOSE_CALL, _CLOSE = PackedIds.of([CALL]), PackedIds.of([END])


class Draft(Struct):
    system: PackedIds
    # Each message, with its ids if the cache had them.
    messages: list[tuple[HarmonyMessage | Developer, PackedIds | None]]
    # Whose part of the cache it uses, since a hit shows in the time that a request takes.
    salt: str
    # Of the first message, once it is written.
    developer_text: str | None = None

    def needs_schemas_written(self) -> bool:
        message, ids = self.messages[0] if self.messages else (None, None)
        return ids is None and isinstance(message, Developer) and bool(message.tools or message.format)

    def write_schemas(self) -> None:
        """This may take long, whatever their size, and can be done on a thread."""
        message = self.messages[0][0]
        self.developer_text = message.text() if isinstance(message, Developer) else None


class Renderer:
    def __init__(self, call_header: framing.CallHeader) -> None:
        self._call_header = call_header
        self._cache: Cache[tuple[str, HarmonyMessage | Developer], PackedIds] = Cache(megabytes=24)
        self._headers: Cache[tuple[str, str, str | None, bool, bool], PackedIds] = Cache(megabytes=4)
        self._opening = PackedIds.of([START, *tokenizer.encode("assistant")])

    def draft(self, conversation: Conversation, effort: str, date: datetime.date, salt: str = "") -> Draft:
        entries = arrange(conversation.items, conversation.keep_reasoning)
        leading = [entry.text for entry in takewhile(lambda entry: isinstance(entry, Instruction), entries)]
        instructions = "\n\n".join(filter(None, [*leading, _VERBOSITY.get(conversation.verbosity or "")]))
        messages: list[HarmonyMessage | Developer] = []
        functions = tuple([tool for tool in conversation.tools if not tool.is_builtin])
        builtins = {tool.name: tool.description for tool in conversation.tools if tool.is_builtin}
        if instructions or functions or conversation.format:
            messages.append(Developer(instructions, functions, conversation.format))
        # Later instructions stay in their place: moving them up would cost the engine its prefix cache.
        for entry in entries[len(leading) :]:
            if isinstance(entry, HarmonyMessage):
                messages.append(entry)
            elif entry.text:
                messages.append(Developer(entry.text))
        system = framing.system_message(
            effort, date.isoformat(), bool(functions), "browser.search" in builtins, builtins.get("python")
        )
        return Draft(system, [(message, self._cache.get((salt, message))) for message in messages], salt)

    def finish(self, draft: Draft, context_length: int) -> PackedIds:
        *_, prompt = self.steps(draft, context_length)
        assert prompt is not None
        return prompt

    def steps(self, draft: Draft, context_length: int, cut: truncation.Cut | None = None) -> Iterator[PackedIds | None]:
        """None after each piece of new text, where a caller may let others run, and at last the prompt."""
        room = context_length - draft.system.count - self._opening.count
        parts: list[PackedIds] = []
        used = 0
        for message, ids in draft.messages:
            written = None if parts else draft.developer_text
            parts.append(ids or (yield from self._render(message, written, room, draft.salt)))
            used += parts[-1].count
            if used >= room and cut is None:
                break
        if cut:
            kinds = [
                message.kind if isinstance(message, HarmonyMessage) else "developer" for message, _ in draft.messages
            ]
            dropped = truncation.to_drop(kinds, [part.count for part in parts], room, cut)
            parts = [part for at, part in enumerate(parts) if at not in dropped]
        prompt = PackedIds.join([draft.system, *parts, self._opening])
        if prompt.count >= context_length:
            raise ContextOverflow(
                f"this model's maximum context length is {context_length} tokens, "
                "and the prompt leaves no room for an answer."
            )
        yield prompt

    def result(self, tool: Tool, text: str, room: int, salt: str) -> tuple[str, list[int]]:
        """For the middle of a turn: as much of `text` as fits, and its message without the closing marker."""
        ids = tokenizer.encode(text)
        if len(ids) > room:
            text = tokenizer.decode(ids[: max(0, room)]) + "\n[The result was cut, since the context is nearly full.]"
            ids = tokenizer.encode(text)
        return text, [*self._header(salt, "result", tool.name, is_builtin=tool.is_builtin).unpacked(), *ids]

    def _render(
        self, message: HarmonyMessage | Developer, written: str | None, room: int, salt: str
    ) -> Generator[None, None, PackedIds]:
        """Breaks off a message once it is longer than `room`, since it can then be in no prompt."""
        if isinstance(message, Developer):
            parts, text, close = [self._header(salt, "developer")], written or message.text(), _CLOSE
            kept = sum(len(tool.parameters or b"") for tool in message.tools)
        else:
            parts = [self._header(salt, message.kind, message.name, message.is_json, message.is_builtin)]
            text, close = message.text, _CLOSE_CALL if message.ends_turn else _CLOSE
            kept = len(message.name or "")
        for ids in tokenizer.encode_in_slices(text):
            parts.append(PackedIds.of(ids))
            room -= len(ids)
            if room < 0:
                return PackedIds.join(parts)
            yield
        packed = PackedIds.join([*parts, close])
        return self._cache.put((salt, message), packed, kept + sys.getsizeof(text) + len(packed.listing))

    def _header(
        self, salt: str, kind: str, name: str | None = None, is_json: bool = True, is_builtin: bool = False
    ) -> PackedIds:
        if ids := self._headers.get(key := (salt, kind, name, is_json, is_builtin)):
            return ids
        if kind == "call":
            ids = framing.call_header(name or "", self._call_header, is_json, is_builtin)
        elif kind == "result":
            ids = framing.result_header(name or "", is_builtin)
        elif kind in ("user", "summary", "developer"):
            ids = framing.header("user" if kind == "summary" else kind, name=name)
        else:
            ids = framing.header("assistant", kind, name)
        return self._headers.put(key, ids, len(name or "") + len(ids.listing))
