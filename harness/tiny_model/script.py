"""What the scripted model says.

It reasons `Let me ponder`, and then gives one of three endings:

- final `It is sunny 🌤 today.` if the prompt has a `<|call|>`;
- otherwise a call of `functions.get_weather` with `{"city":"Paris"}` if the prompt has the token `_weather`;
- otherwise final `Hello from a tiny model!`.

The model picks each token from the one before it, so a token with several successors needs cues to tell them apart.
"""

from dataclasses import dataclass
from itertools import pairwise

from .vocabulary import Token

NEARBY_CUES = (" ponder", "analysis", "final", "json")
"""Tokens that the model notices within its sliding window."""

DISTANT_CUES = ("_weather", "<|call|>")
"""Tokens that the model notices anywhere in its context."""

FALLBACKS = ("<|return|>", "<|call|>", "<|end|>", "<|message|>", "}", "]", '"', ":", ",", "0", "{", "[")
"""What to say, best first, when a grammar forbids the script. Closers lead so that the output ends.

A free JSON string is the exception: it admits the earlier fallbacks, so it never closes.
"""


@dataclass(frozen=True)
class Step:
    """After `previous` comes `token`, if the cues allow it. Of two allowed steps, the one with more cues wins."""

    previous: Token
    token: Token
    seen: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()


def _run(*tokens: Token) -> list[Step]:
    return [Step(previous, token) for previous, token in pairwise(tokens)]


_REASONING = [
    Step("<|channel|>", "analysis", unseen=(" ponder",)),
    Step("analysis", "<|message|>"),
    Step("<|message|>", "Let", seen=("analysis",)),
    *_run("Let", " me", " ponder", "<|end|>", "<|start|>", "assistant", "<|channel|>"),
]

_TOOL_CALL = [
    Step("<|channel|>", "comment", seen=(" ponder", "_weather"), unseen=("<|call|>",)),
    *_run("comment", "ary", " to", "=", "functions", ".get", "_weather", " ", "<|constrain|>", "json", "<|message|>"),
    Step("<|message|>", '{"', seen=("json",)),
    *_run('{"', "city", '":"', "Paris", '"}', "<|call|>"),
]

# The emoji spans two ids and "!" is id 0: both catch bugs.
_ANSWERS = [
    Step("<|channel|>", "final", seen=(" ponder",)),
    Step("final", "<|message|>"),
    Step("<|message|>", "It", seen=("final", "<|call|>")),
    *_run("It", " is", " sunny", b" \xf0\x9f\x8c", b"\xa4", " today", ".", "<|return|>"),
    Step("<|message|>", "Hello", seen=("final",)),
    *_run("Hello", " from", " a", " tiny", " model", "!", "<|return|>"),
]

STEPS = [*_REASONING, *_TOOL_CALL, *_ANSWERS]
