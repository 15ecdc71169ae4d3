"""Reads the settings from flags, environment variables and the TOML file, which count in that order."""

import difflib
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_origin

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from gateway.config.settings import ENV_PREFIX, FLAGS, TABLES, Settings
from gateway.config.variables import Expander
from gateway.core.errors import StartError


def load_settings(flags: dict[str, Any], file: Path | None = None) -> Settings:
    """Raises StartError with a message that names the mistake and where it is."""
    from_file, used_in_file = {}, set[str]()
    if file:
        expander = Expander(file)
        from_file, used_in_file = expander.expand(read_file(file)), expander.used
    from_environment = _from_environment(used_in_file)
    try:
        return Settings(**{**from_file, **from_environment, **flags})
    except ValidationError as error:
        # pydantic's own text would show the value, which may be a key.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        reason = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise StartError(reason) from None
        name = str(problem["loc"][0])
        if problem["type"] == "string_pattern_mismatch" and name != "mcp":
            reason = "it must be ASCII characters, with no spaces"
        place = f"{name} in {file}"
        if name in TABLES:
            path = ".".join(step for step in problem["loc"] if isinstance(step, str) and step != "[key]")
            place = f"{path} in {file}"
            if problem["type"] == "extra_forbidden":
                raise StartError(f"unknown key {place}{_advice(str(problem['loc'][-1]), problem['input'])}") from None
        if name in flags:
            place = "--" + name.replace("_", "-")
        elif name in from_environment:
            place = ENV_PREFIX + name.upper()
        raise StartError(f"bad value for {place}: {reason}") from None


def _from_environment(used_in_file: set[str]) -> dict[str, Any]:
    variables = [name.upper() for name in os.environ if name not in used_in_file]
    known = [ENV_PREFIX + name.upper() for name in (*FLAGS, "config")]
    _refuse_unknown((name for name in variables if name.startswith(ENV_PREFIX)), known, "environment variable")
    return {
        name: value.split(",") if get_origin(Settings.model_fields[name].annotation) is list else value
        for name, value in EnvSettingsSource(Settings)().items()
    }


def _advice(key: str, value: object) -> str:
    if isinstance(value, dict):
        return ' (put a name that has a dot in quotes, as in [models."gpt-4.1"])'
    return " (general settings must stand above the first table)" if key in FLAGS else ""


def read_file(file: Path) -> dict[str, Any]:
    """Returns the values as they are written, with no variable put in."""
    try:
        values = tomllib.loads(text := file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise StartError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise StartError(f"can't read {file}: {error}{_culprit(text, str(error))}") from None
    except OSError as error:
        raise StartError(f"can't read {file}: {error}") from None
    _refuse_unknown(values, list(Settings.model_fields), f"key in {file}:")
    return values


def _culprit(text: str, message: str) -> str:
    """A no-break space or a curly quote, as pasting leaves them, looks like the right character."""
    place = re.search(r"line (\d+), column (\d+)", message)
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if character.isascii() else f"; there it has a {unicodedata.name(character, 'strange character').lower()}"


def _refuse_unknown(names: Iterable[str], known: list[str], kind: str) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1) or difflib.get_close_matches(name.lower(), known, 1)
            raise StartError(f"unknown {kind} {name}" + (f" (did you mean {close[0]}?)" if close else ""))
