"""Renders a conversation as prompt ids, pieced together from cached messages."""

import datetime
import sys
from collections.abc import Generator, Iterator
from typing import Literal

from msgspec import Struct

from gateway.core.cache import Cache
from gateway.core.conversation import AssistantText, Conversation, Instruction, Item, Reasoning, Tool
from gateway.core.errors import no_room_to_answer
from gateway.core.token_ids import PackedIds
from gateway.harmony import framing, tokenizer, truncation
from gateway.harmony.developer import Developer
from gateway.harmony.history import HarmonyMessage, arrange
from gateway.harmony.markers import CALL, END, START

_VERBOSITY = {"low": "Keep your answers brief.", "high": "Give thorough, detailed answers."}
_CLOSE_CALL, _CLOSE, _NOTHING = PackedIds.of([CALL]), PackedIds.of([END]), PackedIds.of([])


class Draft(Struct):
    """This is a prompt whose system and developer messages are settled, and whose history is still to be rendered."""

    system: PackedIds
    developer: Developer | None
    # None unless the cache had them.
    developer_ids: PackedIds | None
    history: list[Item]
    keep_reasoning: bool
    # Whose part of the cache it uses, since a hit shows in the time that a request takes.
    salt: str
    prefill: Reasoning | AssistantText | None = None
    developer_text: str | None = None

    def needs_schemas_written(self) -> bool:
        return bool(self.developer and not self.developer_ids and (self.developer.tools or self.developer.format))

    def write_schemas(self) -> None:
        """This may take long, whatever their size, and can be done on a thread."""
        self.developer_text = self.developer.text() if self.developer else None


class Renderer:
    """Turns conversations into prompt ids. It keeps each message's ids, since a history returns with every turn."""

    def __init__(self, call_header: framing.CallHeader | Literal["as-written"]) -> None:
        # A call whose own ids are not at hand gets the form that the model nearly always writes.
        self._call_header: framing.CallHeader = "constrain" if call_header == "as-written" else call_header
        self._cache: Cache[tuple[str, HarmonyMessage | Developer], PackedIds] = Cache(megabytes=24)
        self._headers: Cache[tuple[str, str, str | None, bool, bool], PackedIds] = Cache(megabytes=4)
        self._opening = PackedIds.of([START, *tokenizer.encode("assistant")])

    def draft(self, conversation: Conversation, effort: str, date: datetime.date, salt: str = "") -> Draft:
        # Later instructions stay in their place: moving them up would cost the engine its prefix cache.
        leading = list(_leading_instructions(conversation.items))
        instructions = "\n\n".join(filter(None, [*leading, _VERBOSITY.get(conversation.verbosity or "")]))
        functions = tuple([tool for tool in conversation.tools if not tool.is_builtin])
        builtins = {tool.name: tool.description for tool in conversation.tools if tool.is_builtin}
        developer = developer_ids = None
        if instructions or functions or conversation.format:
            developer = Developer(instructions, functions, conversation.format)
            developer_ids = self._cache.get((salt, developer))
        system = framing.system_message(
            effort,
            date.isoformat(),
            bool(functions),
            "browser.search" in builtins,
            builtins.get("python"),
            conversation.model_identity,
        )
        history = conversation.items[len(leading) :]
        return Draft(system, developer, developer_ids, history, conversation.keep_reasoning, salt, conversation.prefill)

    def finish(self, draft: Draft, context_length: int) -> PackedIds:
        """Renders the prompt without a pause."""
        *_, prompt = self.steps(draft, context_length)
        assert prompt is not None
        return prompt

    def steps(self, draft: Draft, context_length: int, cut: truncation.Cut | None = None) -> Iterator[PackedIds | None]:
        """Yields None after each short piece of work, where a caller may let others run, and at last the prompt."""
        salt, head = draft.salt, [draft.system]
        room = context_length - draft.system.count - self._opening.count
        if draft.developer:
            ids = draft.developer_ids or (yield from self._render(draft.developer, room, salt, draft.developer_text))
            head.append(ids)
            room -= ids.count
        opening = self._opening
        if draft.prefill:
            unfinished = HarmonyMessage(
                "analysis" if isinstance(draft.prefill, Reasoning) else "final", draft.prefill.text
            )
            opening = yield from self._render(unfinished, room, salt, is_open=True)
            room -= opening.count - self._opening.count
        messages = yield from arrange(draft.history, draft.keep_reasoning)
        parts: list[PackedIds] = []
        used = 0
        for message in messages:
            if used >= room and cut is None:
                break
            if message.sampled:
                parts.append(PackedIds.join([self._opening, message.sampled]) if message.sampled.count else _NOTHING)
            else:
                parts.append(self._cache.get((salt, message)) or (yield from self._render(message, room, salt)))
            used += parts[-1].count
            yield None
        if cut:
            kinds, sizes = [message.kind for message in messages], [part.count for part in parts]
            dropped = yield from truncation.to_drop(kinds, sizes, room, cut)
            parts = [part for at, part in enumerate(parts) if at not in dropped]
            yield None
        prompt = PackedIds.join([*head, *parts, opening])
        if prompt.count >= context_length:
            raise no_room_to_answer(context_length)
        yield prompt

    def result(self, tool: Tool, text: str, room: int, salt: str) -> tuple[str, list[int]]:
        """Returns as much of a hosted tool's result as fits, and its message without the closing marker."""
        ids = tokenizer.encode(text)
        if len(ids) > room:
            text = tokenizer.decode(ids[: max(0, room)]) + "\n[The result was cut, since the context is nearly full.]"
            ids = tokenizer.encode(text)
        return text, [*self._header(salt, "result", tool.name, is_builtin=tool.is_builtin).unpacked(), *ids]

    def _render(
        self,
        message: HarmonyMessage | Developer,
        room: int,
        salt: str,
        written: str | None = None,
        *,
        is_open: bool = False,
    ) -> Generator[None, None, PackedIds]:
        """Breaks off a message once it is longer than `room`, since it can then be in no prompt."""
        if isinstance(message, Developer):
            parts, text, close = [self._header(salt, "developer")], written or message.text(), _CLOSE
            kept = sum(len(tool.parameters or b"") for tool in message.tools)
        else:
            parts = [self._header(salt, message.kind, message.name, message.is_json, message.is_builtin)]
            text = Developer(message.text).text() if message.kind == "developer" else message.text
            close = _CLOSE_CALL if message.ends_turn else _CLOSE
            kept = len(message.name or "")
        for ids in tokenizer.encode_in_slices(text):
            parts.append(PackedIds.of(ids))
            room -= len(ids)
            if room < 0:
                return PackedIds.join(parts)
            yield
        if is_open:
            return PackedIds.join(parts)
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


def _leading_instructions(items: list[Item]) -> Iterator[str]:
    for item in items:
        if not isinstance(item, Instruction):
            return
        yield item.text
