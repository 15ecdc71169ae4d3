"""Checks of output against a client's schemas, none of which can stall the gateway."""

import asyncio
import re
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple, assert_never

import anyio
import anyio.to_process
import msgspec

from gateway.core import bounds
from gateway.core.cache import Cache
from gateway.core.conversation import ChoiceFormat, Format, JsonFormat, RegexFormat, Tool
from gateway.core.errors import InvalidSchema
from gateway.harmony.schema.document import Document, SchemaReader
from gateway.turn import validation

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_ANY_OBJECT = b'{"type":"object"}'
# Up to these, a schema without patterns or recursion takes a few milliseconds at most.
_QUICK_NODES, _QUICK_NODES_TIMES_CHARS = 1000, 2_000_000
_QUICK_BYTES = 32_000
# Keywords that can take any time, or that move references to where no walk has looked.
_UNBOUNDED = re.compile(rb'"pattern":"|"patternProperties"|"unevaluated|"\$id"|/draft-0[34]/')
# More than there are cores, so that a few slow checks don't hold up the rest.
_WORKERS = 8


class Check(msgspec.Struct, frozen=True):
    salt: str
    schema: bytes
    is_json: bool
    # None if nothing bounds the work.
    nodes: int | None


class Checker:
    """A pattern or a recursive schema can take any time, and a thread can't be stopped. Those run in a process."""

    def __init__(self) -> None:
        self._checks: Cache[tuple[str, Tool | Format], Check] = Cache(megabytes=16)
        self._workers = anyio.CapacityLimiter(_WORKERS)
        self._processes = anyio.CapacityLimiter(_WORKERS)

    async def check_for_calls(self, tool: Tool, salt: str) -> Check | None:
        """None for a tool whose input may be anything."""
        if tool.raw:
            return await self.check_for(RegexFormat(tool.raw.grammar), salt) if tool.raw.syntax == "regex" else None
        return await self.check_for(tool, salt) if tool.strict else None

    async def check_for(self, subject: Tool | Format, salt: str) -> Check:
        """Raises InvalidSchema."""
        if check := self._checks.get((salt, subject)):
            return check
        document = await asyncio.to_thread(_document, subject)
        is_small = document.size <= _QUICK_NODES and len(document.source) <= _QUICK_BYTES
        bounded = is_small and not (document.recursive or _UNBOUNDED.search(document.source))
        check = Check(salt, document.source, isinstance(subject, Tool | JsonFormat), document.size if bounded else None)
        try:
            fault = await self._run(bounded, validation.schema_fault, salt, check.schema)
        except (TimeoutError, anyio.BrokenWorkerProcess):
            fault = "#", f"it takes more than {bounds.CHECK_SECONDS} s to compile"
        if fault and isinstance(subject, RegexFormat):
            raise InvalidSchema(f"Invalid regex: {fault[1]}.")
        if fault:
            document.fail(*fault)
        return self._checks.put(
            (salt, subject), check, 2 * len(check.schema) + len(getattr(subject, "description", ""))
        )

    async def violation(self, check: Check, text: str) -> str | None:
        quick = check.nodes is not None and check.nodes * len(text) <= _QUICK_NODES_TIMES_CHARS
        try:
            return await self._run(quick, validation.violation, check.salt, check.schema, text, check.is_json)
        except (TimeoutError, anyio.BrokenWorkerProcess):
            return f"it could not be checked within {bounds.CHECK_SECONDS} s"

    async def _run(self, quick: bool, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        if quick:
            return function(*arguments)
        # The clock starts once a worker is free.
        async with self._workers:
            with anyio.fail_after(bounds.CHECK_SECONDS):
                return await anyio.to_process.run_sync(function, *arguments, cancellable=True, limiter=self._processes)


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
