"""What a turn may look like: reasoning, a preamble, then calls or the answer."""

import contextlib
from enum import Enum
from typing import assert_never

import msgspec

from gateway.core.conversation import ChoiceFormat, Format, JsonFormat, RawInput, RegexFormat, Tool
from gateway.harmony import tokenizer
from gateway.harmony.grammar.lark import from_lark
from gateway.harmony.grammar.nodes import (
    Inexpressible,
    Json,
    Language,
    Node,
    Prose,
    Regex,
    Repeat,
    choice,
    optional,
    sequence,
)
from gateway.harmony.grammar.regex import from_regex
from gateway.harmony.markers import CHANNEL, CONSTRAIN, END, MESSAGE, START
from gateway.harmony.schema.document import Document, SchemaReader
from gateway.harmony.schema.normal import normalise

ANY_OBJECT = Json(b'{"type":"object","properties":{},"required":[],"additionalProperties":{}}')

# The names of the tools that share a start of the recipient and a body.
_Bodies = dict[tuple[str, Node], list[str]]

_NEXT = sequence(START, "assistant")
_ANY_CHANNEL = choice("commentary", "analysis", "final")
_CONTENT_TYPE = optional(
    choice(" json", " code", sequence(optional(" "), CONSTRAIN, optional(" "), choice("json", "code")))
)


class EntryPoint(Enum):
    """Where in a message the prompt ends, and so the grammar starts."""

    ROLE = "after <|start|>assistant"
    CHANNEL = "after <|channel|>"
    ANSWER = "after final<|message|>"
    REASONING = "inside the text of an analysis message"
    PREAMBLE = "inside the text of a preamble"


def opening_ids(entry: EntryPoint) -> list[int]:
    """What leads from `<|start|>assistant` to a place at which a message may be opened for the model."""
    if entry is EntryPoint.ANSWER:
        return [CHANNEL, *tokenizer.encode("final"), MESSAGE]
    return [CHANNEL] if entry is EntryPoint.CHANNEL else []


class TurnShape(msgspec.Struct, frozen=True):
    # A `strict` tool is held to its schema, any other to a JSON object.
    tools: tuple[Tool, ...] = ()
    parallel: bool = True
    may_answer: bool = True
    may_reason: bool = True
    format: Format | None = None
    entry: EntryPoint = EntryPoint.ROLE

    def without_schemas(self) -> "TurnShape":
        tools = tuple(Tool(tool.name, raw=tool.raw and RawInput(), is_builtin=tool.is_builtin) for tool in self.tools)
        answer = JsonFormat() if isinstance(self.format, JsonFormat) else self.format
        return msgspec.structs.replace(self, tools=tools, format=answer)


def describe(shape: TurnShape) -> Node:
    """The stop token is left out: naming it aborts llama-server and is a 500 on vLLM. Any may follow a whole turn."""
    reader = SchemaReader()
    answer = _answer(shape.format, reader)
    if shape.entry is EntryPoint.ANSWER:
        return answer
    bodies = _names_by_body(shape.tools, reader)
    more_calls = Repeat(sequence(END, _NEXT, _call(bodies, CHANNEL))) if bodies and shape.parallel else ""

    def ending(channel: Node) -> Node:
        calls = [sequence(_call(bodies, channel), more_calls)] if bodies else []
        answers = [sequence(channel, "final", _CONTENT_TYPE, MESSAGE, answer)] if shape.may_answer else []
        return choice(*calls, *answers)

    def aside(name: str) -> Node:
        return sequence(name, MESSAGE, Prose(closed=True), _NEXT)

    reasoning = Repeat(sequence(CHANNEL, aside("analysis"))) if shape.may_reason else ""
    turn = sequence(reasoning, optional(CHANNEL, aside("commentary")), ending(CHANNEL))
    if shape.entry is EntryPoint.ROLE:
        return turn
    if shape.entry in (EntryPoint.REASONING, EntryPoint.PREAMBLE):
        return sequence(Prose(closed=True), _NEXT, turn if shape.entry is EntryPoint.REASONING else ending(CHANNEL))
    reasons_again = [sequence(aside("analysis"), turn)] if shape.may_reason else []
    return choice(ending(""), sequence(aside("commentary"), ending(CHANNEL)), *reasons_again)


def _call(bodies: _Bodies, channel: Node) -> Node:
    """`channel` is the marker, or nothing where the prompt already holds it."""
    calls = []
    for (address, body), names in bodies.items():
        recipient = sequence(address, choice(*names))
        headers = [sequence(channel, _ANY_CHANNEL, recipient)]
        if channel:
            headers.append(sequence(recipient, channel, _ANY_CHANNEL))
        calls.append(sequence(choice(*headers), _CONTENT_TYPE, MESSAGE, body))
    return choice(*calls)


def _names_by_body(tools: tuple[Tool, ...], reader: SchemaReader) -> _Bodies:
    bodies: _Bodies = {}
    for tool in tools:
        body = _raw(tool.raw) if tool.raw else _json(reader.parameters(tool) if tool.strict else None)
        bodies.setdefault((" to=" if tool.is_builtin else " to=functions.", body), []).append(tool.name)
    return bodies


def _raw(given: RawInput) -> Node:
    """A grammar that can't be enforced safely is only shown to the model."""
    with contextlib.suppress(Inexpressible):
        if given.syntax:
            return Language(
                from_lark(given.grammar) if given.syntax == "lark" else from_regex(given.grammar, whole=True)
            )
    return Prose(closed=False)


def _answer(answer: Format | None, reader: SchemaReader) -> Node:
    if answer is None:
        return Prose(closed=False)
    if isinstance(answer, JsonFormat):
        return Json(b"{}") if answer.schema == b"{}" else _json(reader.answer(answer))
    if isinstance(answer, RegexFormat):
        return Regex(answer.pattern)
    if isinstance(answer, ChoiceFormat):
        return choice(*answer.choices)
    assert_never(answer)


def _json(document: Document | None) -> Json:
    schema = normalise(document, annotations=False) if document else None
    return Json(msgspec.json.encode(schema)) if schema else ANY_OBJECT
