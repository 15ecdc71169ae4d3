"""Grammars as xgrammar's structural tags, for vLLM and SGLang."""

from typing import Any

import msgspec

from gateway.harmony.grammar import gbnf
from gateway.harmony.grammar.nodes import Choice, Json, Language, Node, Prose, Regex, Repeat, Sequence
from gateway.harmony.markers import CALL, CHANNEL, CONSTRAIN, END, FIRST_SPECIAL, MESSAGE, RETURN, START, spelling

# Reserved ids above these are harmless: the parser skips them.
_SPECIAL_IDS = list(range(FIRST_SPECIAL, 200019))
_SPELLINGS = [spelling(marker) for marker in (START, END, CHANNEL, CONSTRAIN, MESSAGE, RETURN, CALL)]
# Unbounded, a model can pad for ever. This is room for indented JSON.
_WHITESPACE = 24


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
        case Prose():
            text = {"type": "any_text", "excludes": _SPELLINGS}
            return {"type": "tag", "begin": "", "content": text, "end": spelling(END)} if node.closed else text
        case Json():
            value = {"type": "json_schema", "json_schema": msgspec.Raw(node.schema), "max_whitespace_cnt": _WHITESPACE}
            # Markers are legal inside strings unless excluded, but xgrammar then drops the strings' lengths.
            return value | {"excludes": _SPELLINGS} if by_id and b'Length":' not in node.schema else value
        case Language():
            # xgrammar reads GBNF that names no tokens.
            return {"type": "grammar", "grammar": gbnf.emit(node)}
        case Regex():
            return {"type": "regex", "pattern": node.pattern}
    raise TypeError(f"A turn is not described with {node!r}")
