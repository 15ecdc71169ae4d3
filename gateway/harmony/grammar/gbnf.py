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
    all_but,
    chars,
    choice,
    sequence,
)
from gateway.harmony.grammar.regex import from_regex
from gateway.harmony.markers import CHANNEL, END, START, spelling

# llama.cpp matches special tokens by their text, and excluding them by id (`!<[id]>`) crashes the server. So a message
# that others follow can't spell the markers that would end it.
_ENDS_OF_MESSAGE = [spelling(marker) for marker in (START, END, CHANNEL)]
_UNSAFE = re.compile(r"[^ !#-\[\]-~]")


def emit(node: Node) -> str:
    """Raises Inexpressible for a `Regex` or a literal that llama.cpp can't be given."""
    return _Emitter().text(node)


def _prose_rules() -> dict[Rule, Node]:
    """Any text that spells none of the ends of a message. There is a rule for each start of one that was just read."""
    starts = sorted({marker[:length] for marker in _ENDS_OF_MESSAGE for length in range(len(marker))})
    names = {start: Rule(f"prose{at or ''}") for at, start in enumerate(starts)}
    rules: dict[Rule, Node] = {}
    for start, name in names.items():
        following = sorted({marker[len(start)] for marker in _ENDS_OF_MESSAGE if marker.startswith(start)} - {"<"})
        further = [sequence(letter, names[start + letter]) for letter in following if start + letter in names]
        rules[name] = choice(
            sequence(all_but(chars("<", *following)), names[""]), sequence("<", names["<"]), *further, ""
        )
    return rules


_PROSE_RULES = _prose_rules()


class _Emitter:
    """Writes one grammar, and names the rules that it needs on the way."""

    def __init__(self) -> None:
        self._json = JsonRules()
        self._json_roots: dict[Json, str] = {}
        self._names: dict[str, str] = {}
        self._has_closed_prose = False

    def text(self, root: Node) -> str:
        lines = [f"root ::= {self.expression(root)}"]
        rules = (self._json.rules if self._json_roots else {}) | (_PROSE_RULES if self._has_closed_prose else {})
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
            case Prose(closed=True):
                self._has_closed_prose = True
                return f"prose {self.expression(END)}"
            case Prose():
                return self.expression(Repeat(all_but(chars())))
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
    """Never `\\xNN`, to which xgrammar would add the hexadecimal digits that follow."""
    return f"\\u{code:04X}" if code < 0x10000 else f"\\U{code:08X}"
