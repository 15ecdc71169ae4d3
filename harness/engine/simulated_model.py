"""What a simulated engine says, and what it remembers of the prompts that it has read."""

import functools
import random
from collections import OrderedDict
from dataclasses import dataclass

from gateway.harmony import tokenizer
from gateway.harmony.markers import END, MESSAGE, START
from harness import harmony

TOOL = "read_file"
BLOCK = 16
# The last four are spelled in several tokens, which end inside a character.
_WORDS = [*"the river turns north past old mills and".split(), "naïve", "東京", "🦜", "🌤", "𝔘𝔫", "ꙮ"]  # noqa: RUF001, SIM905


@dataclass(frozen=True)
class Turn:
    reasoning: str
    # The answer, or the call's arguments.
    text: str
    ids: list[int]


def turn_for(last_message, prompt_tokens, words, *, calls=False):
    """`words` is the mean length."""
    chance = random.Random(f"{prompt_tokens} {last_message}")
    reasoning, text = (
        " ".join(chance.choices(_WORDS, k=chance.randint(words // 4 + 1, 3 * words // 4 + 1))) for _ in range(2)
    )
    if calls:
        text = f'{{"path":"{text}"}}'
        # The header that the gateway shows in later prompts, which then find the call in the cache.
        ending = f"<|channel|>commentary to=functions.{TOOL} json<|message|>{text}<|call|>"
    else:
        ending = f"<|channel|>final<|message|>{text}<|return|>"
    return Turn(reasoning, text, harmony.ids(f"<|channel|>analysis<|message|>{reasoning}{harmony.NEXT}{ending}"))


def rest_of_turn(prompt, words, *, calls):
    """The prompt may end in a part of the turn. None if it ends in anything else."""
    last = next(at for at in reversed(range(len(prompt) - 1)) if prompt[at] == START and prompt[at + 1] != _assistant())
    end = prompt.index(END, last)
    length = end + len((END, START, _assistant()))
    ids = turn_for(tokenizer.decode(prompt[prompt.index(MESSAGE, last) + 1 : end]), length, words, calls=calls).ids
    said = prompt[length:]
    return ids[len(said) :] if said == ids[: len(said)] else None


@functools.cache
def _assistant():
    return tokenizer.encode("assistant")[0]


class PrefixCache:
    """Whole blocks, each named by all that comes before it, as in vLLM."""

    def __init__(self, tokens):
        self._room = tokens // BLOCK
        self._blocks = OrderedDict()

    def read(self, ids, salt):
        """Keeps `ids`, and returns how many of them it held already. The last is always computed."""
        names, name = [], salt
        for start in range(0, len(ids) - BLOCK + 1, BLOCK):
            names.append(name := hash((name, *ids[start : start + BLOCK])))
        held = next((at for at, name in enumerate(names) if name not in self._blocks), len(names))
        # A tail is useless without its head, so it is the first to go.
        for name in reversed(names):
            self._blocks[name] = None
            self._blocks.move_to_end(name)
        while len(self._blocks) > self._room:
            self._blocks.popitem(last=False)
        return min(held, (len(ids) - 1) // BLOCK) * BLOCK
