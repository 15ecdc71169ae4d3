"""What the log may say of an error. A message and a parameter may quote a request or the model's output.

So neither is logged as it is. Every word that these functions return is read from the gateway's own source.
"""

import ast
import functools
import re
from pathlib import Path

from gateway.core.errors import GatewayError

_PACKAGE = Path(__file__).parent.parent
_FIELD_OR_QUOTED_NAME = re.compile(r'^ +(\w+): |"([a-z][\w.]*)"', re.MULTILINE)
_STEP = re.compile(r"([^.\[]*)((?:\[\d{1,6}\])*)")
_MOST_STEPS = 12


def message_template(error: GatewayError) -> str | None:
    """Returns the message as the source has it, with the gaps unfilled: `The model {name} does not exist.`"""
    return next(filter(None, (_templates_in(file).get(line) for file, line in error.made_at)), None)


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
    """Returns, by line, the text that the call which starts there takes as its first argument."""
    if not Path(file).is_relative_to(_PACKAGE):
        return {}
    templates: dict[int, str] = {}
    for call in ast.walk(ast.parse(Path(file).read_bytes())):
        if isinstance(call, ast.Call) and call.args and " " in (text := _text_of(call.args[0])):
            templates.setdefault(call.lineno, text)
    return templates


def _text_of(node: ast.expr) -> str:
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=parts):
            return "".join(map(_text_of, parts))
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _text_of(left) + _text_of(right)
        case ast.FormattedValue(value=inner) | ast.Subscript(value=inner):
            return _text_of(inner)
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return f"{{{name}}}"
    return "{…}"


@functools.cache
def _field_names() -> frozenset[str]:
    sources = (file.read_text(encoding="utf-8") for file in _PACKAGE.rglob("*.py"))
    found = (field or quoted for source in sources for field, quoted in _FIELD_OR_QUOTED_NAME.findall(source))
    return frozenset(step for name in found for step in name.split("."))
