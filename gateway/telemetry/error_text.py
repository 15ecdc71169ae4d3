"""What the log may say of an error. A message and a parameter may quote a request or the model's output.

So neither is logged as it is. Every word that these functions return is read from the gateway's own source.
"""

import ast
import contextlib
import functools
import re
from pathlib import Path

from gateway.core.errors import GatewayError

_PACKAGE = Path(__file__).parent.parent
_FIELD_OR_QUOTED_NAME = re.compile(r'^ +(\w+): |"([a-z][\w.]*)"', re.MULTILINE)
_STEP = re.compile(r"([^.\[]*)((?:\[\d{1,6}\])*)")
_MOST_STEPS = 12


def message_template(error: GatewayError) -> str:
    """Returns the message as the source has it, with the gaps unfilled: `The model {name} does not exist.`"""
    templates = (_templates_in(file).get(line) for file, line in error.made_at)
    return next(filter(None, templates), type(error).__name__)


def known_param(param: str) -> str:
    """Puts `*` in place of the first step that is not a field's name, such as a key of `metadata`, and ends there."""
    steps: list[str] = []
    for step in param.split(".", _MOST_STEPS)[:_MOST_STEPS]:
        found = _STEP.fullmatch(step)
        if not found or found[1] not in _field_names():
            return ".".join([*steps, "*"])
        steps.append(step)
    return ".".join(steps)


@functools.cache
def _templates_in(file: str) -> dict[int, str]:
    """Returns, by line, the sentence that the call which starts there takes as its first argument."""
    templates: dict[int, str] = {}
    # An upgrade may have replaced the file under the running process.
    with contextlib.suppress(OSError, SyntaxError):
        for function in ast.walk(ast.parse(Path(file).read_bytes())):
            if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
                templates |= _templates_of(function)
    return templates


def _templates_of(function: ast.AST) -> dict[int, str]:
    templates: dict[int, str] = {}
    variables: dict[str, str] = {}
    for node in sorted(ast.walk(function), key=lambda each: getattr(each, "lineno", 0)):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                variables[name] = _text_of(value)
            case ast.Call(args=[first, *_]):
                text = variables.get(first.id, "") if isinstance(first, ast.Name) else _text_of(first)
                if " " in text:
                    templates.setdefault(node.lineno, text)
    return templates


def _text_of(node: ast.expr) -> str:
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(map(_text_of, parts))
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _text_of(left) + _text_of(right)
        case (
            ast.FormattedValue(value=inner)
            | ast.Subscript(value=inner)
            | ast.Call(func=ast.Attribute(value=ast.JoinedStr() as inner))
        ):
            return _text_of(inner)
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return f"{{{name}}}"
    return "{…}"


@functools.cache
def _field_names() -> frozenset[str]:
    sources = (file.read_text(encoding="utf-8") for file in _PACKAGE.rglob("*.py"))
    found = (field or quoted for source in sources for field, quoted in _FIELD_OR_QUOTED_NAME.findall(source))
    return frozenset(step for name in found for step in name.split("."))
