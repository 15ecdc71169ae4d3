"""Replaces `${NAME}` in the config file's strings with the environment variable's value."""

import contextlib
import os
import re
import shlex
from pathlib import Path
from typing import Any

from gateway.core.errors import StartError

# Any `${` matches, so that a mistyped reference is refused and never becomes a working key.
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)\})?")
_WITHOUT_BRACES = re.compile(r"\s*\$[A-Z_][A-Z0-9_]*\s*")


class Expander:
    """Expands the values of one file, and notes the variables that they use."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self.used: set[str] = set()

    def expand(self, value: Any, path: tuple[str, ...] = ()) -> Any:
        match value, path:
            case dict(), _:
                return {key: self.expand(each, (*path, key)) for key, each in value.items()}
            case list(), _:
                return [
                    self._string(each, path) if isinstance(each, str) else self.expand(each, path) for each in value
                ]
            case str(), ("mcp", _, "command"):
                # Into words first, so that a space or a quote in a variable stays inside its word.
                with contextlib.suppress(ValueError):
                    return self.expand(shlex.split(value), path)
            case str(), _:
                return self._string(value, path)
        return value

    def _string(self, text: str, path: tuple[str, ...]) -> str:
        place = f"{'.'.join(path)} in {self._file}"
        if _WITHOUT_BRACES.fullmatch(text):
            raise StartError(f"{place} looks like a variable without braces; write it as ${{NAME}}")
        return _REFERENCE.sub(lambda reference: self._value(reference, place), text)

    def _value(self, reference: re.Match[str], place: str) -> str:
        if reference[0] == "$${":
            return "${"
        if not (name := reference["name"]):
            raise StartError(f"{place} has a ${{ that is not of the form ${{NAME}}; write $${{ for the text itself")
        if not os.environ.get(name, "").strip():
            raise StartError(f"{place} needs the environment variable {name}, which is unset or empty")
        self.used.add(name)
        return os.environ[name]
