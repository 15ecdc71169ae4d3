"""Prompts and outputs on a terminal."""

import re
from collections.abc import Iterator
from typing import Any

import click

# They could redraw the screen.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def prompt_lines(prompt: Any, *, with_ids: bool) -> Iterator[str]:
    for message in prompt["messages"]:
        label = " ".join(filter(None, (message["role"], message["channel"])))
        yield _heading(f"{label}: {message['tokens']} tokens")
        yield "".join(
            click.style(part["text"], fg="cyan") if part["is_marker"] else _safe(part["text"])
            for part in message["parts"]
        )
        if with_ids:
            start = message["start"]
            yield click.style(str(prompt["token_ids"][start : start + message["tokens"]]), dim=True)
    yield _heading(f"{prompt['tokens']} tokens in all, read as a {prompt['dialect']} request")


def output_lines(output: Any) -> Iterator[str]:
    for message in output["read_as"]:
        yield _heading(f"call to {message['name']}" if message["name"] else message["kind"])
        yield _safe(message["text"])
    if output["unread_tokens"]:
        yield _heading(f"tokens ignored after the end of the turn: {output['unread_tokens']}")
    yield _heading("repairs" if output["repairs"] else "no repairs")
    for repair in output["repairs"]:
        yield f"at token {repair['position']}: {repair['kind']}. {repair['note']}"


def _heading(text: str) -> str:
    return click.style(f"--- {_safe(text)}", bold=True)


def _safe(text: str) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
