"""Grammars as GBNF, for llama.cpp. No rule is named after a user's text, and that text is always escaped."""

import itertools
import os
import re
from typing import assert_never

import msgspec

from gateway.harmony.grammar.json_rules import JsonRules
from gateway.harmony.grammar.nodes import (
    Chars,
    Choice,
    Inexpressible,
    Json,
    Language,
    Node,
    Prose,
    Regex,
    Repeat,
    Rule,
    Sequence,
)
from gateway.harmony.grammar.regex import from_regex
from gateway.harmony.markers import END

# llama.cpp matches special tokens by their text, so prose must not hold `<|` and a small letter. Excluding them by id
# (`!<[id]>`) crashes the server.
_PROSE_RULES = (
    'prose ::= [^<] prose | "<" prose-lt | ""',
    'prose-lt ::= [^<|] prose | "<" prose-lt | "|" prose-bar | ""',
    'prose-bar ::= [^<a-z] prose | "<" prose-lt | ""',
)
_UNSAFE = re.compile(r"[^ !#-\[\]-~]")


def emit(node: Node) -> str:
    """Raises Inexpressible for a `Regex` or a literal that llama.cpp can't be given."""
    emitter = _Emitter()
    return emitter.text([f"root ::= {emitter.expression(node)}", *_PROSE_RULES])


class _Emitter:
    def __init__(self) -> None:
        self._json = JsonRules()
        self._json_roots: dict[Json, str] = {}
        self._names: dict[str, str] = {}

    def text(self, lines: list[str]) -> str:
        rules = self._json.rules if self._json_roots else {}
        lines += [f"{rule.name} ::= {self.expression(body)}" for rule, body in rules.items()]
        lines += [f"{name} ::= {body}" for body, name in self._names.items()]
        return "\n".join(lines) + "\n"

    def _rule(self, body: str) -> str:
        return self._names.setdefault(body, f"part{len(self._names)}")

    def _one_of(self, texts: list[str]) -> str:
        """As a tree of shared beginnings, since llama.cpp tries each open alternative on the whole vocabulary."""
        options = []
        for _, group in itertools.groupby(texts, lambda text: text[:1]):
            alike = list(group)
            start = os.path.commonprefix(alike)  # noqa: RUF071 (these are no paths)
            rest = f" {self._one_of([text[len(start) :] for text in alike])}" if len(alike) > 1 else ""
            options.append(self.expression(start) + rest)
        return self._rule(" | ".join(options))

    def expression(self, node: Node) -> str:
        match node:
            case str():
                if "\0" in node:
                    raise Inexpressible("a NUL character")
                return '"' + _UNSAFE.sub(lambda found: _escape(ord(found[0])), node) + '"'
            case int():
                return f"<[{node}]>"
            case Chars():
                spans = (
                    _member(low) if low == high else f"{_member(low)}-{_member(high)}" for low, high in node.ranges
                )
                return f"[{''.join(spans)}]"
            case Sequence():
                return " ".join(map(self.expression, node.parts))
            case Choice() if all(isinstance(option, str) for option in node.options):
                return self._one_of(sorted(set(map(str, node.options))))
            case Choice():
                return self._rule(" | ".join(map(self.expression, node.options)))
            case Repeat():
                # llama.cpp limits the product of nested counts within one rule.
                counts = f"{{{node.least},{'' if node.most is None else node.most}}}"
                return self._rule(self.expression(node.part)) + counts
            case Rule():
                return node.name
            case Prose():
                return f"prose {self.expression(END)}" if node.closed else "prose"
            case Json():
                if node not in self._json_roots:
                    self._json_roots[node] = self.expression(self._json.add(msgspec.json.decode(node.schema)))
                return self._json_roots[node]
            case Language():
                return self.expression(node.node)
            case Regex():
                return self.expression(from_regex(node.pattern, whole=True))
        assert_never(node)


def _member(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else _escape(code)


def _escape(code: int) -> str:
    return f"\\x{code:02X}" if code < 0x100 else f"\\U{code:08X}"
