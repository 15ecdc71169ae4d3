"""A turn is reasoning and preambles, then calls or the answer. That much is the envelope, which schemas tighten."""

import contextlib
from collections.abc import Collection
from enum import Enum
from typing import assert_never

import msgspec

from gateway.core.conversation import ChoiceFormat, Format, JsonFormat, RawInput, RegexFormat, Tool
from gateway.core.errors import InvalidSchema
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
from gateway.harmony.schema.document import SchemaReader
from gateway.harmony.schema.normal import for_grammar

ANSWER_PART = -1

_ANY_OBJECT = b'{"type":"object","properties":{},"required":[],"additionalProperties":{}}'
_ANY_JSON = JsonFormat(b"{}")

# The names of the tools that share a start of the recipient and a body.
_Bodies = dict[tuple[str, Node], list[str]]

_MOST_COMMENTARY_ASIDES = 3
_NEXT = sequence(START, "assistant")
_ANY_CHANNEL = choice("commentary", "analysis", "final")
_TYPE_NAME = choice("json", "JSON", "code")
_CONTENT_TYPE = optional(choice(" ", sequence(optional(" "), CONSTRAIN, optional(" "))), _TYPE_NAME)
# The model often ends JSON with a newline. It is bounded, so that the model can't pad for ever.
_TRAILING_SPACE = Regex(r"[ \t\r\n]{0,4}")


class EntryPoint(Enum):
    """Names the place in a message at which the prompt ends, and so the grammar starts."""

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
    """Says what one turn may hold, which is all that its grammar depends on."""

    # A `strict` tool is held to its schema, any other to a JSON object.
    tools: tuple[Tool, ...] = ()
    parallel: bool = True
    may_answer: bool = True
    may_reason: bool = True
    format: Format | None = None
    entry: EntryPoint = EntryPoint.ROLE

    def constrained_parts(self) -> list[int]:
        """The parts with a schema or grammar of the client's: a tool by its position, and the answer as ANSWER_PART."""
        parts = [at for at, tool in enumerate(self.tools) if tool.strict or (tool.raw and tool.raw.syntax)]
        return [*parts, ANSWER_PART] if isinstance(self.format, JsonFormat) and self.format.schema else parts

    def loosened(self, parts: Collection[int]) -> "TurnShape":
        """The same turn, in which those parts are held only to the envelope."""
        tools = tuple(
            Tool(tool.name, raw=tool.raw and RawInput(), is_builtin=tool.is_builtin) if at in parts else tool
            for at, tool in enumerate(self.tools)
        )
        return msgspec.structs.replace(self, tools=tools, format=_ANY_JSON if ANSWER_PART in parts else self.format)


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

    def aside(name: Node) -> Node:
        return sequence(name, MESSAGE, Prose(closed=True), _NEXT)

    # Asides on commentary are few, or a model that is kept from a call could begin it again and again. Without
    # reasoning there is one at most, or the model could think on in preambles.
    commentary = ["commentary", "commentary:analysis"] if shape.may_reason else ["commentary"]
    reasoning = Repeat(sequence(CHANNEL, aside("analysis"))) if shape.may_reason else ""
    later_asides: Node = ""
    for _ in range(_MOST_COMMENTARY_ASIDES if shape.may_reason else 1):
        later_asides = optional(CHANNEL, aside(choice(*commentary)), reasoning, later_asides)
    turn = sequence(reasoning, later_asides, ending(CHANNEL))
    if shape.entry is EntryPoint.ROLE:
        return turn
    after_aside = turn if shape.may_reason or shape.entry is EntryPoint.REASONING else ending(CHANNEL)
    if shape.entry is EntryPoint.CHANNEL:
        channels = ["analysis", *commentary] if shape.may_reason else commentary
        return choice(ending(""), sequence(aside(choice(*channels)), after_aside))
    return sequence(Prose(closed=True), _NEXT, after_aside)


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
        body = _raw(tool.raw) if tool.raw else _json(_arguments(tool, reader))
        bodies.setdefault((" to=" if tool.is_builtin else " to=functions.", body), []).append(tool.name)
    return bodies


def _arguments(tool: Tool, reader: SchemaReader) -> bytes:
    """A flawed schema comes here only from a tool that is not strict, under `tool_grammar = "schema"`."""
    with contextlib.suppress(InvalidSchema):
        if tool.strict and (document := reader.parameters(tool, lenient=True)):
            return msgspec.json.encode(for_grammar(document, is_object=True))
    return _ANY_OBJECT


def _raw(given: RawInput) -> Node:
    """A grammar that can't be enforced safely is left to the check."""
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
        document = reader.answer(answer)
        return _json(msgspec.json.encode(for_grammar(document)) if document else _ANY_OBJECT)
    if isinstance(answer, RegexFormat):
        return Regex(answer.pattern)
    if isinstance(answer, ChoiceFormat):
        return choice(*answer.choices)
    assert_never(answer)


def _json(schema: bytes) -> Node:
    return sequence(Json(schema), _TRAILING_SPACE)
