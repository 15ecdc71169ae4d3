"""Checks output against a client's schemas and grammars, in ways that can't stall the gateway."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar, TypeVarTuple, assert_never

import anyio
import anyio.to_process
import msgspec

from gateway.core import bounds
from gateway.core.cache import Cache
from gateway.core.conversation import ChoiceFormat, Format, JsonFormat, RawInput, RegexFormat, Tool
from gateway.core.errors import InvalidSchema
from gateway.harmony.schema.document import Document, SchemaReader
from gateway.turn import lark_validation, validation
from gateway.turn.cpu_limit import call_within

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_ANY_OBJECT = b'{"type":"object"}'
# Up to these, a schema without patterns or recursion takes a few milliseconds at most.
_QUICK_NODES, _QUICK_NODES_TIMES_CHARS = 1000, 2_000_000
_QUICK_BYTES = 32_000
# Keywords that can take any time.
_UNBOUNDED = {"pattern", "patternProperties", "unevaluatedProperties", "unevaluatedItems"}
# More than there are cores, so that a few slow checks don't hold up the rest.
_WORKERS = 8


class SchemaCheck(msgspec.Struct, frozen=True):
    """Holds a schema that is known to be valid, for output that is JSON or else is taken as one string."""

    salt: str
    schema: bytes
    is_json: bool
    # None if nothing bounds the work.
    nodes: int | None


class LarkCheck(msgspec.Struct, frozen=True):
    """Holds a Lark grammar that is known to be valid."""

    salt: str
    grammar: str


Check = SchemaCheck | LarkCheck


class Checker:
    """Prepares the checks of a request's output, and runs them.

    A pattern, a grammar or a recursive schema can take any time, and a thread can't be stopped. Those run in a process.
    """

    def __init__(self) -> None:
        self._checks: Cache[tuple[str, Tool | Format | RawInput], Check] = Cache(megabytes=16)
        self._workers = anyio.CapacityLimiter(_WORKERS)

    async def check_for_calls(self, tool: Tool, salt: str) -> Check | None:
        """None for a tool whose input may be anything."""
        if tool.raw and tool.raw.syntax == "lark":
            return self._checks.get((salt, tool.raw)) or await self._lark_check(tool.name, tool.raw, salt)
        if tool.raw:
            return await self.check_for(RegexFormat(tool.raw.grammar), salt) if tool.raw.syntax == "regex" else None
        return await self.check_for(tool, salt) if tool.strict else None

    async def check_for(self, subject: Tool | Format, salt: str) -> Check:
        """Raises InvalidSchema."""
        if check := self._checks.get((salt, subject)):
            return check
        document = await asyncio.to_thread(_document, subject)
        schema = msgspec.json.encode(document.root)
        is_small = document.size <= _QUICK_NODES and len(schema) <= _QUICK_BYTES
        bounded = is_small and not document.recursive and _UNBOUNDED.isdisjoint(document.keywords)
        check = SchemaCheck(salt, schema, isinstance(subject, Tool | JsonFormat), document.size if bounded else None)
        try:
            fault = await self._run(bounded, validation.schema_fault, salt, check.schema)
        except anyio.BrokenWorkerProcess:
            fault = "#", f"it takes more than {bounds.CHECK_SECONDS} s to compile"
        if fault and isinstance(subject, RegexFormat):
            raise InvalidSchema(f"Invalid regex: {fault[1]}.")
        if fault:
            document.fail(*fault)
        return self._checks.put(
            (salt, subject), check, 2 * len(check.schema) + len(getattr(subject, "description", ""))
        )

    async def _lark_check(self, name: str, given: RawInput, salt: str) -> Check:
        try:
            fault = await self._run(False, lark_validation.grammar_fault, salt, given.grammar)
        except anyio.BrokenWorkerProcess:
            fault = f"it takes more than {bounds.CHECK_SECONDS} s to compile"
        if fault:
            raise InvalidSchema(f"Invalid Lark grammar for tool {name!r}: {fault.removesuffix('.')}.")
        return self._checks.put((salt, given), LarkCheck(salt, given.grammar), len(given.grammar))

    async def violation(self, check: Check, text: str) -> str | None:
        """What is wrong with the text, if anything is."""
        try:
            if isinstance(check, LarkCheck):
                return await self._run(False, lark_validation.violation, check.salt, check.grammar, text)
            quick = check.nodes is not None and check.nodes * len(text) <= _QUICK_NODES_TIMES_CHARS
            return await self._run(quick, validation.violation, check.salt, check.schema, text, check.is_json)
        except anyio.BrokenWorkerProcess:
            return f"it could not be checked within {bounds.CHECK_SECONDS} s"

    async def _run(self, quick: bool, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        if quick:
            return function(*arguments)
        # Only CPU time counts, or a valid schema would be refused whenever the machine is busy.
        limited = partial(call_within, bounds.CHECK_SECONDS, function, *arguments)
        return await anyio.to_process.run_sync(limited, cancellable=True, limiter=self._workers)


def _document(subject: Tool | Format) -> Document:
    reader = SchemaReader()
    if isinstance(subject, Tool):
        return reader.parameters(subject) or Document(_ANY_OBJECT, "a tool", reader)
    if isinstance(subject, JsonFormat):
        return reader.answer(subject) or Document(_ANY_OBJECT, "the answer", reader)
    if isinstance(subject, RegexFormat):
        # The bare pattern must compile too, or it could close the group around it.
        patterns = [{"pattern": subject.pattern}, {"pattern": f"^(?:{subject.pattern})$"}]
        return Document(msgspec.json.encode({"allOf": patterns}), "the answer", reader)
    if isinstance(subject, ChoiceFormat):
        return Document(msgspec.json.encode({"enum": subject.choices}), "the answer", reader)
    assert_never(subject)
