"""Writing model output by hand."""

import functools
import json
import re
from pathlib import Path

from gateway.harmony import layouts, markers, tokenizer

DATA = Path(__file__).parent.parent / "tests" / "data"
MARKERS = {markers.spelling(marker): marker for marker in range(markers.FIRST_SPECIAL, 200019)}
NEXT = "<|end|><|start|>assistant"
THOUGHT = f"<|channel|>analysis<|message|>Let me think.{NEXT}"
library = functools.cache(layouts.library)


def records(name):
    return [json.loads(line) for line in (DATA / name).read_text().splitlines()]


def ids(text):
    """Every marker in `text` is its special token."""
    return ids_of_pieces(re.split(r"(<\|\w+\|>)", text))


def ids_of_pieces(pieces):
    tokens = []
    for piece in pieces:
        if isinstance(piece, int):
            tokens.append(piece)
        elif isinstance(piece, dict):
            tokens += tokenizer.encode(piece["text"])
        else:
            tokens += [MARKERS[piece]] if piece in MARKERS else tokenizer.encode(piece)
    return tokens


def answer(text):
    return f"{THOUGHT}<|channel|>final<|message|>{text}<|return|>"


def call(name, arguments, closer="<|call|>"):
    return f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{arguments}{closer}"


def tool(name="get_weather", parameters=None, **more):
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    return {"type": "function", "function": {"name": name, "parameters": parameters or city, **more}}


def json_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": True}}
