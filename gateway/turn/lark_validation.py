"""Checks a custom tool's input against its Lark grammar. That can take any time, so only a worker process does it."""

import contextlib
import functools
import re
from typing import Any

from lark import Lark
from lark.exceptions import LarkError, UnexpectedInput
from lark.lexer import Lexer, PatternRE, TerminalDef

# Any other import would read a file.
_FOREIGN_IMPORT = re.compile(r"%import(?![ \t]+(?:common|unicode)\b)")


def grammar_fault(salt: str, grammar: str) -> str | None:
    """What makes a grammar invalid."""
    if _FOREIGN_IMPORT.search(grammar):
        return "only `common` and `unicode` can be imported"
    try:
        _parser(salt, grammar, "earley")
    except Exception as error:  # Lark lets the errors of its own parts through, such as those of patterns.
        return " ".join(str(error).split())[:300]
    return None


def violation(salt: str, grammar: str, text: str) -> str | None:
    # LALR is a hundred times as fast, and what it accepts is valid. It can't read every grammar or every valid text.
    with contextlib.suppress(LarkError):
        _parser(salt, grammar, "lalr").parse(text)
        return None
    try:
        _parser(salt, grammar, "earley").parse(text)
    except UnexpectedInput as error:
        return (
            f"at line {error.line}, column {error.column}, it leaves the grammar" if error.line > 0 else "it ends early"
        )
    return None


class _NoLexer(Lexer):
    """Lets Lark load a grammar without judging its terminals."""

    def __init__(self, *_: Any) -> None: ...

    def lex(self, *_: Any) -> Any: ...


@functools.lru_cache(maxsize=32)
def _parser(salt: str, grammar: str, algorithm: str) -> Lark:
    """Lark refuses a terminal that can be empty, which OpenAI takes and Codex sends, as in `"+" /(.*)/`.

    So the rules are written out again, with each such terminal made optional and kept from matching nothing.
    `salt` only keeps tenants apart in the cache.
    """
    loaded = Lark(grammar, lexer=_NoLexer, regex=True)
    terminals = {f"T{at}": terminal for at, terminal in enumerate(loaded.terminals)}
    alternatives: dict[str, list[list[str]]] = {}
    for rule in loaded.rules:
        alternatives.setdefault(rule.origin.name, []).append([symbol.name for symbol in rule.expansion])
    names = {name: f"rule{at}" for at, name in enumerate(alternatives)}
    lines = [f"start: {names['start']}"]
    for name, terminal in terminals.items():
        lines.append(f'{name}: "{name}"')
        names[terminal.name] = name
        if terminal.name in loaded.ignore_tokens:
            lines.append(f"%ignore {name}")
        if not terminal.pattern.min_width:
            names[terminal.name] = f"maybe_{name.lower()}"
            lines.append(f"{names[terminal.name]}: {name}?")
    for name, options in alternatives.items():
        lines.append(
            f"{names[name]}: " + " | ".join(" ".join(names[symbol] for symbol in option) for option in options)
        )

    def restore_pattern(stand_in: TerminalDef) -> None:
        pattern = terminals[stand_in.name].pattern
        stand_in.pattern = pattern if pattern.min_width else PatternRE(rf"(?:{pattern.to_regexp()})(?!\G)")

    options_for = {"lalr": {}, "earley": {"lexer": "dynamic_complete", "ambiguity": "forest"}}
    return Lark(
        "\n".join(lines), parser=algorithm, regex=True, edit_terminals=restore_pattern, **options_for[algorithm]
    )
