"""Lays ids out for a person to read, message by message, and reads such text back."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise

from msgspec import Struct

from gateway.harmony import tokenizer
from gateway.harmony.markers import CHANNEL, END, FIRST_SPECIAL, MESSAGE, START, VOCABULARY_SIZE, spelling


class Part(Struct):
    """This is one marker, or the text between two."""

    text: str
    # Text that only spells a marker is not one.
    is_marker: bool


class TranscriptMessage(Struct):
    """Holds one message as it was written, with its header and markers."""

    role: str
    channel: str | None
    # Its place among the ids, and its length.
    start: int
    tokens: int
    parts: list[Part]


def split_messages(ids: Sequence[int]) -> list[TranscriptMessage]:
    """Output begins after `<|start|>assistant`, so its first message names no role."""
    # A message also begins after `<|end|>`, where the model left its `<|start|>` out.
    borders = (at + (token == END) for at, token in enumerate(ids) if token in (START, END))
    starts = sorted({0, *borders, len(ids)})
    return [_message(ids[start:end], start) for start, end in pairwise(starts)]


def _message(ids: Sequence[int], start: int) -> TranscriptMessage:
    parts: list[Part] = []
    for is_marker, group in groupby(ids, lambda token: not 0 <= token < FIRST_SPECIAL):
        run = list(group)
        parts += [Part(spelling(token), True) for token in run] if is_marker else [Part(tokenizer.decode(run), False)]
    header = ids[: ids.index(MESSAGE)] if MESSAGE in ids else ids
    role = _word_after(START, header) or "assistant"
    return TranscriptMessage(role, _word_after(CHANNEL, header), start, len(ids), parts)


def _word_after(marker: int, header: Sequence[int]) -> str | None:
    """Of several channels the last counts, as it does for the parser."""
    places = [at + 1 for at, token in enumerate(header) if token == marker]
    word = places and re.match(r"\s*([^\s<]+)", tokenizer.decode(header[places[-1] : places[-1] + 64]))
    return word[1] if word else None


def ids_of_spelled(text: str) -> list[int]:
    """Reads output that a person has pasted. Here, unlike in a request, a spelled marker is the marker."""
    markers = {spelling(marker): marker for marker in range(FIRST_SPECIAL, VOCABULARY_SIZE)}
    pieces = re.split(r"(<\|\w+\|>)", text)
    return [token for piece in pieces for token in ([markers[piece]] if piece in markers else tokenizer.encode(piece))]
