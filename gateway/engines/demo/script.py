"""What the demo model says. Like a real engine it sees only the prompt's ids and the grammar."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from gateway.engines.demo.examples import example_text, example_value
from gateway.harmony.markers import CALL, CHANNEL, END, MESSAGE, RETURN, START
from gateway.harmony.tokenizer import decode, encode

Tag = dict[str, Any]

_ABOUT = "I am Harmony Gateway's demo model: a script, not gpt-oss."
_QUOTED_TOKENS = 60


def reply(prompt: list[int], tag: Tag | None) -> list[int]:
    author, heard = _last_message(prompt)
    after_result = author.startswith("functions.")
    answer = f"{_ABOUT} The tool returned: {heard}" if after_result else f"{_ABOUT} You said: {heard}"
    if prompt[-1] == MESSAGE:
        return [*encode(_fitting(tag, answer)), RETURN]
    bodies = dict(_bodies(tag)) if tag else {"": None}
    tools = [name for name in bodies if name]
    if tools and not (after_result and "" in bodies):
        words = set(re.findall(r"[^\W_]+", heard.lower()))
        tool = max(tools, key=lambda name: (name in heard, len(words.intersection(re.split(r"[\W_]", name.lower())))))
        thought = f"A tool may help, so I call {tool} with made-up arguments."
        ending = [*encode(f"commentary to=functions.{tool} json"), MESSAGE, *encode(_fitting(bodies[tool], "{}")), CALL]
    else:
        thought = "I have what I need, so I answer."
        ending = [*encode("final"), MESSAGE, *encode(_fitting(bodies[""], answer)), RETURN]
    if prompt[-1] == CHANNEL:
        return ending
    return [CHANNEL, *encode("analysis"), MESSAGE, *encode(thought), END, START, *encode("assistant"), CHANNEL, *ending]


def _last_message(prompt: list[int]) -> tuple[str, str]:
    """The header and the start of the text of the last message from the user or a tool."""
    starts = [at for at, token in enumerate(prompt) if token == START]
    for start, end in reversed(list(itertools.pairwise(starts))):
        body = prompt.index(MESSAGE, start)
        if (header := decode(prompt[start + 1 : body])).startswith(("user", "functions.")):
            return header, decode(prompt[body + 1 : min(end - 1, body + 1 + _QUOTED_TOKENS)])
    return "", ""


def _bodies(tag: Tag) -> Iterator[tuple[str, Tag | None]]:
    """The grammar's rule for each function's arguments and, under the empty name, for the answer."""
    for parts in _sequences(tag):
        if len(parts) > 1 and parts[-2].get("token") == MESSAGE:
            recipients = [
                inner[1]
                for part in parts[:-2]
                for inner in _sequences(part)
                if inner[0].get("value") == " to=functions."
            ]
            names = [name["value"] for names in recipients for name in names.get("elements", [names])]
            yield from ((name, parts[-1]) for name in names or [""])


def _sequences(tag: Tag) -> Iterator[list[Tag]]:
    if tag["type"] == "sequence":
        yield tag["elements"]
    for part in [tag["content"]] if "content" in tag else tag.get("elements", ()):
        yield from _sequences(part)


def _fitting(body: Tag | None, prose: str) -> str:
    match body:
        case {"json_schema": schema}:
            return msgspec.json.encode(example_value(schema)).decode()
        case {"pattern": pattern}:
            return example_text(pattern)
        case {"value": str(text)} | {"type": "or", "elements": [{"value": str(text)}, *_]}:
            return text
    return prose
