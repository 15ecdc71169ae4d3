"""A call's arguments are text to the model, and an object in this dialect."""

import contextlib

import pydantic_core

from gateway.api.attachments import as_text
from gateway.api.fields import Json

# Holds arguments that are no object, so that the tool can complain and the model try again.
_INVALID = "INVALID_JSON"
_NUMBER_CHARACTERS = "0123456789+-.eE"


def input_of(arguments: str, *, may_be_cut: bool) -> Json:
    if may_be_cut:
        # The parser leaves out a string that was cut, but would take the start of a number for all of it.
        arguments = arguments if arguments.endswith(("true", "false")) else arguments.rstrip(_NUMBER_CHARACTERS)
    with contextlib.suppress(ValueError):
        # The SDK reads a streamed call with this same parser.
        value = pydantic_core.from_json(arguments or "{}", allow_inf_nan=False, allow_partial=may_be_cut)
        if isinstance(value, dict):
            return value
    return {_INVALID: arguments}


class NumberHoldback:
    """Holds back the end of a streamed call while it may be half a number, which the SDK would take as whole."""

    def __init__(self) -> None:
        self._held: list[str] = []

    def take(self, piece: str) -> str:
        """Returns the text that is safe to send."""
        tail = piece[len(piece.rstrip(_NUMBER_CHARACTERS)) :]
        if self._held and tail == piece:
            self._held.append(piece)
            return ""
        number = tail.lstrip("+.eE")
        safe = self.flush() + piece.removesuffix(number)
        self._held += [number] if number else []
        return safe

    def flush(self) -> str:
        held, self._held = self._held, []
        return "".join(held)


def arguments_of(given: object) -> str:
    if isinstance(given, dict) and len(given) == 1 and isinstance(written := given.get(_INVALID), str):
        return written
    return as_text(given) or "{}"
