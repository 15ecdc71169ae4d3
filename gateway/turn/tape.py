"""A turn's ids so far, which are its whole state, and the edits with which a turn goes on from them."""

from msgspec.structs import replace

from gateway.core.events import Kind, Usage
from gateway.core.token_ids import PackedIds
from gateway.harmony import tokenizer
from gateway.harmony.grammar.turn import EntryPoint, TurnShape, opening_ids
from gateway.harmony.markers import CALL, END, START
from gateway.harmony.parser import Parser
from gateway.turn.plan import Plan


class Tape:
    """Keeps the parser and the usage in step with the ids."""

    def __init__(self, plan: Plan, parser: Parser) -> None:
        self._plan = plan
        self._parser = parser
        self.ids: list[int] = []
        self.usage = Usage(prompt=plan.prompt.count)

    def prompt(self) -> PackedIds:
        return PackedIds.join([self._plan.prompt, PackedIds.of(self.ids)]) if self.ids else self._plan.prompt

    def context_left(self) -> int:
        return self._plan.model.context_length - self._plan.prompt.count - len(self.ids)

    def room(self) -> int:
        """For the model's output."""
        limit = self._plan.options.max_tokens
        return self.context_left() if limit is None else min(self.context_left(), limit - self.usage.completion)

    def open_at(self, entry: EntryPoint) -> None:
        self._write(opening_ids(entry))

    def start_next_message(self) -> None:
        """Drops what came after the last text."""
        del self.ids[self._parser.text_end :]
        self._parser.resume(len(self.ids))
        if self.ids:
            self._write([END, START, *tokenizer.encode("assistant")])

    def add_result(self, message: list[int]) -> None:
        """Closes the open call, and follows it with a tool's message. That counts as input."""
        self.ids[self._parser.text_end :] = [CALL, *message]
        self._parser.text_end = length = len(self.ids)
        self.start_next_message()
        self.usage.prompt += len(message) + len(self.ids) - length

    def take_back_half_character(self) -> None:
        """Its first token may also hold text that the client has seen."""
        parser, length, tail = self._parser, len(self.ids), b""
        while self.ids and (len(tail) < len(parser.partial) or tail[0] & 0xC0 == 0x80):
            tail = tokenizer.spell(self.ids.pop()) + tail
        self.ids += tokenizer.encode(tail[: -len(parser.partial)].decode(errors="replace"))
        self.usage.completion += len(self.ids) - length
        parser.partial, parser.position = b"", len(self.ids)

    def rest_of(self, grammar: TurnShape) -> TurnShape | None:
        """For an engine that takes over here. It starts a grammar at its first token, so none goes on inside JSON."""
        parser = self._parser
        if parser.in_header:
            # The client has seen none of a header, so it is written again.
            length, entry = (
                len(self.ids),
                EntryPoint.CHANNEL if grammar.entry is EntryPoint.CHANNEL else EntryPoint.ROLE,
            )
            self.start_next_message()
            self.open_at(entry)
            self.usage.completion += min(len(self.ids) - length, self.room())
            return replace(grammar, entry=entry, may_answer=grammar.may_answer and not parser.calls)
        if parser.partial:
            return None
        if parser.open_kind in (Kind.REASONING, Kind.PREAMBLE):
            return replace(grammar, entry=EntryPoint.REASONING if parser.in_reasoning else EntryPoint.PREAMBLE)
        return (
            replace(grammar, entry=EntryPoint.ANSWER)
            if parser.open_kind is Kind.ANSWER and not grammar.format
            else None
        )

    def _write(self, ids: list[int]) -> None:
        self.ids += ids
        self._parser.feed(ids)
