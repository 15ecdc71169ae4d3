"""Follows JSON as the model writes it, piece by piece, without parsing it."""

import re

_FIRST_HALF, _SECOND_HALF = r"\\u[dD][89abAB][0-9a-fA-F]{2}", r"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_ESCAPE = re.compile(
    rf"""{_FIRST_HALF}{_SECOND_HALF}
    | (?=\\)(?P<unfinished>(?:{_FIRST_HALF})?(?:\\(?:u(?:[dD][0-9a-fA-F]{{0,2}})?)?)?)\Z
    | (?P<lone>{_FIRST_HALF}|{_SECOND_HALF})
    | \\.""",
    re.VERBOSE | re.DOTALL,
)
_REPLACEMENT = r"\ufffd"


class JsonText:
    """Knows whether the text so far ends inside a string, and mends escapes of half a surrogate pair.

    Many JSON parsers refuse such a half, and the others give a string that can't be written as UTF-8.
    """

    def __init__(self) -> None:
        self._quotes = 0
        # An escape at the end, until it is known whether it is half a pair.
        self._held = ""

    @property
    def in_string(self) -> bool:
        return self._quotes % 2 == 1

    def take(self, piece: str) -> str:
        """Returns the text that is ready to be shown."""
        text, self._held = self._held + piece, ""
        self._quotes += piece.count('"')
        return _ESCAPE.sub(self._mended, text) if "\\" in text else text

    def flush(self) -> str:
        """Returns what was held, at the end of the JSON."""
        text, self._held = self._held, ""
        return re.sub(_FIRST_HALF, lambda _: _REPLACEMENT, text) if text else ""

    def _mended(self, escape: re.Match[str]) -> str:
        if escape["unfinished"]:
            self._held = escape[0]
            return ""
        if escape[0] == '\\"':
            self._quotes -= 1
        return _REPLACEMENT if escape["lone"] else escape[0]
