"""What the demo model says. Like a real engine it sees only the prompt's ids and the grammar."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from gateway.engines.demo.examples import example_sentence, example_text, example_value
from gateway.harmony.markers import CALL, CHANNEL, END, MESSAGE, RETURN, START
from gateway.harmony.tokenizer import decode, encode

Tag = dict[str, Any]

_ABOUT = "I am Harmony Gateway's demo model: a script, not gpt-oss."
_QUOTED_TOKENS = 60


def reply(prompt: list[int], tag: Tag | None) -> list[int]:
    author, heard = _last_message(prompt)
    after_result = not author.startswith("user")
    answer = f"{_ABOUT} The tool returned: {heard}" if after_result else f"{_ABOUT} You said: {heard}"
    if prompt[-1] == MESSAGE:
        return [*encode(_fitting(tag, answer)), RETURN]
    prefilled = _prefilled_header(prompt)
    if "final" in prefilled:
        return [*encode(f" {answer}"), RETURN]
    bodies = dict(_bodies(tag)) if tag else {"": None}
    tools = [name for name in bodies if name]
    if tools and not (after_result and "" in bodies):
        words = set(re.findall(r"[^\W_]+", heard.lower()))
        recipient = max(tools, key=lambda name: _likeness(name.removeprefix("functions."), heard, words))
        tool = recipient.removeprefix("functions.")
        thought = f"A tool may help, so I call {tool} with made-up arguments."
        header = f"analysis to={tool} code" if tool == recipient else f"commentary to={recipient} json"
        arguments = _fitting(bodies[recipient], "print(6 * 7)" if recipient == "python" else "{}")
        ending = [*encode(header), MESSAGE, *encode(arguments), CALL]
    else:
        thought = "I have what I need, so I answer."
        ending = [*encode("final"), MESSAGE, *encode(_fitting(bodies[""], answer)), RETURN]
    if prompt[-1] == CHANNEL:
        return ending
    reasoning = encode(f" {thought}") if prefilled else [CHANNEL, *encode("analysis"), MESSAGE, *encode(thought)]
    return [*reasoning, END, START, *encode("assistant"), CHANNEL, *ending]


def _prefilled_header(prompt: list[int]) -> str:
    """The header of the last message, if the prompt ends inside that message's text."""
    last = list(itertools.takewhile(lambda token: token != START, reversed(prompt)))[::-1]
    return decode(last[: last.index(MESSAGE)]) if MESSAGE in last else ""


def _likeness(name: str, heard: str, words: set[str]) -> tuple[bool, int]:
    return name in heard, len(words.intersection(re.split(r"[\W_]", name.lower())))


def _last_message(prompt: list[int]) -> tuple[str, str]:
    """The header and the start of the text of the last message from the user or a tool."""
    starts = [at for at, token in enumerate(prompt) if token == START]
    for start, end in reversed(list(itertools.pairwise(starts))):
        body = prompt.index(MESSAGE, start)
        if (header := decode(prompt[start + 1 : body])).startswith(("user", "functions.", "browser.", "python")):
            return header, decode(prompt[body + 1 : min(end - 1, body + 1 + _QUOTED_TOKENS)])
    return "", ""


def _bodies(tag: Tag) -> Iterator[tuple[str, Tag | None]]:
    """The grammar's rule for each recipient's arguments and, under the empty name, for the answer."""
    for parts in _sequences(tag):
        if len(parts) > 1 and parts[-2].get("token") == MESSAGE:
            sequences = [inner for part in parts[:-2] for inner in _sequences(part)]
            names = [
                inner[0]["value"].removeprefix(" to=") + name["value"]
                for inner in sequences
                if inner[0].get("value") in (" to=", " to=functions.")
                for name in inner[1].get("elements", [inner[1]])
            ]
            yield from ((name, parts[-1]) for name in names or [""])


def _sequences(tag: Tag) -> Iterator[list[Tag]]:
    if tag["type"] == "sequence":
        yield tag["elements"]
    for part in [tag["content"]] if "content" in tag else tag.get("elements", ()):
        yield from _sequences(part)


def _fitting(body: Tag | None, prose: str) -> str:
    match body:
        case {"elements": [{"json_schema": schema}, _]}:
            return msgspec.json.encode(example_value(schema)).decode()
        case {"grammar": gbnf}:
            return example_sentence(gbnf)
        case {"pattern": pattern}:
            return example_text(pattern)
        case {"value": str(text)} | {"type": "or", "elements": [{"value": str(text)}, *_]}:
            return text
    return prose
