"""Grammars as xgrammar's structural tags, for vLLM and SGLang."""

from typing import Any

import msgspec

from gateway.harmony.grammar import gbnf, xgrammar_schema
from gateway.harmony.grammar.nodes import Choice, Json, Language, Node, Prose, Regex, Repeat, Sequence
from gateway.harmony.markers import CHANNEL, END, FIRST_SPECIAL, START, spelling

# Reserved ids above these are harmless: the parser skips them.
_SPECIAL_IDS = list(range(FIRST_SPECIAL, 200019))
_ENDS_OF_MESSAGE = [spelling(marker) for marker in (START, END, CHANNEL)]
# Unbounded, a model can pad for ever. This is room for indented JSON, and each more takes 3 ms to compile.
_WHITESPACE = 20


def emit(node: Node, *, markers_by_id: bool) -> str:
    return msgspec.json.encode({"type": "structural_tag", "format": _format(node, markers_by_id)}).decode()


def _format(node: Node, by_id: bool) -> dict[str, Any]:
    match node:
        case str():
            return {"type": "const_string", "value": node}
        case int():
            return {"type": "token", "token": node} if by_id else _format(spelling(node), by_id)
        case Sequence():
            return {"type": "sequence", "elements": [_format(part, by_id) for part in node.parts]}
        case Choice():
            return {"type": "or", "elements": [_format(option, by_id) for option in node.options]}
        case Repeat(least=0, most=1 | None):
            return {"type": "optional" if node.most else "star", "content": _format(node.part, by_id)}
        case Prose() if by_id:
            text = {"type": "any_tokens", "exclude_tokens": _SPECIAL_IDS}
            return {"type": "sequence", "elements": [text, _format(END, by_id)]} if node.closed else text
        case Prose(closed=True):
            text = {"type": "any_text", "excludes": _ENDS_OF_MESSAGE}
            return {"type": "tag", "begin": "", "content": text, "end": spelling(END)}
        case Prose():
            return {"type": "any_text"}
        case Json():
            # A marker is legal inside a string, where the parser reads it as text. To exclude markers would cost
            # 1.8 s of compiling for each schema, and would forbid a string that only spells one.
            schema = xgrammar_schema.loosen(msgspec.json.decode(node.schema))
            return {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": _WHITESPACE}
        case Language():
            # xgrammar reads GBNF that names no tokens.
            return {"type": "grammar", "grammar": gbnf.emit(node)}
        case Regex():
            return {"type": "regex", "pattern": node.pattern}
    raise TypeError(f"A turn is not described with {node!r}")
