"""A custom tool's Lark grammar as grammar nodes. No engine gets the client's text, which can crash llama.cpp."""

import graphlib
import hashlib
import re
from collections.abc import Iterator

import msgspec

from gateway.harmony.grammar.nodes import (
    Choice,
    Language,
    Node,
    Repeat,
    Rule,
    Sequence,
    chars,
    choice,
    optional,
    sequence,
)
from gateway.harmony.grammar.regex import Inexpressible, from_regex, repeat

_MOST_CHARS = 20_000
_TOKEN = re.compile(
    r"""[ \t\r]+|(?://|\#)[^\n]*|\n\s*(?=\|)
    |(?P<token>"(?:[^"\\\n]|\\.)*"i?|/(?:[^/\\\n]|\\.)+/[a-z]*|%?[A-Za-z_]\w*|\d+|->|\.\.|.)""",
    re.VERBOSE | re.DOTALL,
)
_COMMON = {
    "LF": r"\n",
    "CR": r"\r",
    "NEWLINE": r"(\r?\n)+",
    "WS": r"[ \t\f\r\n]+",
    "WS_INLINE": r"[ \t]+",
    "DIGIT": r"\d",
    "INT": r"\d+",
    "LETTER": r"[a-zA-Z]",
    "WORD": r"[a-zA-Z]+",
    "CNAME": r"[a-zA-Z_]\w*",
    "NUMBER": r"(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?",
}


def from_lark(definition: str) -> Language:
    """Raises Inexpressible for what goes beyond plain rules, such as `%ignore`, and for what an engine can't run."""
    if len(definition) > _MOST_CHARS:
        raise Inexpressible("a grammar this long")
    try:
        reader = _Reader(definition)
        rules, start = reader.rules(), reader.rule("start")
        _check(rules, start)
    except (ValueError, RecursionError) as error:
        raise Inexpressible(str(error)) from error
    return Language(start, tuple(rules.items()))


class _Reader:
    def __init__(self, definition: str) -> None:
        # Rules of several tools share one grammar.
        self._prefix = "lark" + hashlib.sha256(definition.encode()).hexdigest()[:12]
        self._names: dict[str, Rule] = {}
        self._tokens = [found["token"] for found in _TOKEN.finditer(definition + "\n") if found["token"]][::-1]

    def rule(self, name: str) -> Rule:
        return self._names.setdefault(name, Rule(f"{self._prefix}-{len(self._names)}"))

    def rules(self) -> dict[Rule, Node]:
        rules = {}
        while self._tokens:
            if self._take("\n", "?", "!"):
                continue
            if self._take("%import"):
                self._expect("common", ".")
                if (name := self._next()) not in _COMMON:
                    raise Inexpressible(f"the import of {name}")
                rules[self.rule(name)] = from_regex(_COMMON[name], whole=True)
            else:
                name = self._next()
                self._expect(":")
                rules[self.rule(name)] = self._alternatives()
            self._expect("\n")
        return rules

    def _alternatives(self) -> Node:
        options: list[Node] = []
        while not options or self._take("|"):
            parts = []
            while self._peek() not in ("|", "\n", ")", "]", "->"):
                parts.append(self._repeated(self._atom()))
            if self._take("->"):
                self._next()
            options.append(sequence(*parts))
        return choice(*options)

    def _atom(self) -> Node:
        token = self._next()
        if token in ("(", "["):
            inner = self._alternatives()
            self._expect(")" if token == "(" else "]")
            return inner if token == "(" else optional(inner)
        if token[0] == '"':
            text = msgspec.json.decode(token, type=str)
            if not self._take(".."):
                return text
            last = msgspec.json.decode(self._next(), type=str)
            if not len(text) == len(last) == 1 or text > last:
                raise Inexpressible("this range")
            return chars(text + last)
        if len(token) > 1 and token[0] == token[-1] == "/":
            return from_regex(token[1:-1], whole=True)
        if token.isidentifier():
            return self.rule(token)
        raise Inexpressible(f"the syntax {token!r}")

    def _repeated(self, part: Node) -> Node:
        if self._take("~"):
            least = int(self._next())
            return repeat(part, least, int(self._next()) if self._take("..") else least)
        for operator, least, most in (("?", 0, 1), ("*", 0, None), ("+", 1, None)):
            if self._take(operator):
                return repeat(part, least, most)
        return part

    def _peek(self) -> str:
        return self._tokens[-1] if self._tokens else "\n"

    def _next(self) -> str:
        if not self._tokens:
            raise Inexpressible("a grammar that ends early")
        return self._tokens.pop()

    def _take(self, *tokens: str) -> bool:
        return self._peek() in tokens and bool(self._next())

    def _expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self._take(token):
                raise Inexpressible(f"the syntax {self._peek()!r}")


def _check(rules: dict[Rule, Node], start: Rule) -> None:
    """An engine expands every rule that can come next, so that walk must end, and soon."""
    nodes = [node for body in rules.values() for node in _within(body)]
    if any(isinstance(node, Rule) and node not in rules for node in (start, *nodes)):
        raise Inexpressible("an undefined rule")
    may_be_empty: set[Rule] = set()
    while more := {rule for rule, body in rules.items() if _leading(body, may_be_empty)[1]} - may_be_empty:
        may_be_empty |= more
    if any(isinstance(node, Repeat) and node.most != 1 and _leading(node.part, may_be_empty)[1] for node in nodes):
        raise Inexpressible("a repeat of something that can be empty")
    leading = {rule: _leading(body, may_be_empty)[0] for rule, body in rules.items()}
    ways: dict[Rule, int] = {}
    # Left recursion is a CycleError, which is a ValueError.
    for rule in graphlib.TopologicalSorter(leading).static_order():
        ways[rule] = 1 + sum(ways[first] for first in leading[rule])
        if ways[rule] > _MOST_CHARS:
            raise Inexpressible("this many ways to begin a rule")


def _within(node: Node) -> Iterator[Node]:
    yield node
    match node:
        case Sequence(parts) | Choice(parts):
            for part in parts:
                yield from _within(part)
        case Repeat():
            yield from _within(node.part)


def _leading(node: Node, may_be_empty: set[Rule]) -> tuple[list[Rule], bool]:
    """The rules that a text of `node` may begin with, and whether it may be empty."""
    match node:
        case Rule():
            return [node], node in may_be_empty
        case Repeat():
            rules, empty = _leading(node.part, may_be_empty)
            return rules, empty or not node.least
        case Choice():
            options = [_leading(option, may_be_empty) for option in node.options]
            return [rule for rules, _ in options for rule in rules], any(empty for _, empty in options)
        case Sequence():
            firsts: list[Rule] = []
            for part in node.parts:
                rules, empty = _leading(part, may_be_empty)
                firsts += rules
                if not empty:
                    return firsts, False
            return firsts, True
    return [], node == ""
