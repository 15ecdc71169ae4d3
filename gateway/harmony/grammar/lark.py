"""A custom tool's Lark grammar as grammar nodes. No engine gets the client's text, which can crash llama.cpp."""

import re

import msgspec

from gateway.harmony.grammar.cost import affordable
from gateway.harmony.grammar.nodes import (
    Choice,
    Inexpressible,
    Node,
    Repeat,
    Rule,
    Sequence,
    chars,
    choice,
    optional,
    sequence,
)
from gateway.harmony.grammar.regex import from_regex, repeat

_MOST_CHARS = 20_000
_TOKEN = re.compile(
    r"""[ \t\r]+|(?://|\#)[^\n]*|\n\s*+(?=\|)
    |(?P<token>"(?:[^"\\\n]|\\.)*"i?|/(?:[^/\\\n]|\\.)+/[a-z]*|%?[A-Za-z_]\w*|\d+|->|\.\.|\n\s*+|.)""",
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


def from_lark(definition: str) -> Node:
    """Raises Inexpressible for what goes beyond plain rules, such as `%ignore` or recursion."""
    if len(definition) > _MOST_CHARS:
        raise Inexpressible("a grammar this long")
    try:
        return affordable(_inlined(Rule("start"), _RuleParser(definition).rules(), {}))
    except (ValueError, RecursionError) as error:
        raise Inexpressible(str(error)) from error


def _inlined(node: Node, waiting: dict[Rule, Node], done: dict[Rule, Node]) -> Node:
    match node:
        case Rule():
            if node not in done:
                if node not in waiting:
                    raise Inexpressible("a rule that is recursive or undefined")
                done[node] = _inlined(waiting.pop(node), waiting, done)
            return done[node]
        case Sequence():
            return sequence(*(_inlined(part, waiting, done) for part in node.parts))
        case Choice():
            return choice(*(_inlined(option, waiting, done) for option in node.options))
        case Repeat():
            return repeat(_inlined(node.part, waiting, done), node.least, node.most)
    return node


class _RuleParser:
    """Reads the rules and terminals of a Lark grammar."""

    def __init__(self, definition: str) -> None:
        self._tokens = [
            found["token"].strip() or "\n" for found in _TOKEN.finditer(definition + "\n") if found["token"]
        ][::-1]

    def rules(self) -> dict[Rule, Node]:
        rules = {}
        while self._tokens:
            if self._take("\n", "?", "!"):
                continue
            if self._take("%import"):
                self._expect("common", ".")
                if (name := self._next()) not in _COMMON:
                    raise Inexpressible(f"the import of {name}")
                rules[Rule(name)] = from_regex(_COMMON[name], whole=True)
            else:
                name = self._next()
                self._expect(":")
                rules[Rule(name)] = self._alternatives()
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
            if "\0" in text:
                raise Inexpressible("a NUL character")
            if not self._take(".."):
                return text
            last = msgspec.json.decode(self._next(), type=str)
            if not len(text) == len(last) == 1 or text > last:
                raise Inexpressible("this range")
            return chars(text + last)
        if len(token) > 1 and token[0] == token[-1] == "/":
            return from_regex(token[1:-1], whole=True, unicode=True)
        if token.isidentifier():
            return Rule(token)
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
