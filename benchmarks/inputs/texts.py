"""Text of a given length in tokens. Each source gives the same sequence in every run."""

import functools
import random
import re
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.rig.processes import Failure
from gateway.harmony import tokenizer
from gateway.harmony.markers import FIRST_SPECIAL

_SENTENCES = [
    "The harbour town woke slowly, and the first boats were already past the breakwater.",
    "We need to check whether the numbers in the second table agree with the summary.",
    "A careful reader will notice that the argument depends on two separate assumptions.",
    "Rain had fallen through the night, so the path along the river was soft and dark.",
    "Most of the cost comes from work that is repeated for every request, not from the network.",
    "She wrote down each measurement, compared it with last year's figure, and moved on.",
    "If the first approach fails, there is a simpler one that takes a little longer.",
    "The committee met in 1987 and published its findings eighteen months later.",
]
# So that a few generated files do not make up most of the code.
_CHARS_A_FILE = 40_000


def _spelled(ids):
    return b"".join(map(tokenizer.spell, ids)).decode(errors="ignore")


def prose(tokens, seed):
    chance = random.Random(seed)
    return _spelled(tokenizer.encode(" ".join(chance.choice(_SENTENCES) for _ in range(tokens // 10 + 2)))[:tokens])


class Texts:
    def __init__(self):
        self._chance = random.Random(0)
        self._files, self._code = _source_files(), []

    def salt(self):
        return f"{self._chance.getrandbits(48):012x}"

    def english(self, tokens):
        """A stretch of the Python reference manual. Stretches overlap, but hardly ever begin at the same place."""
        manual = _manual()
        start = self._chance.randrange(len(manual))
        return _spelled(manual[at % len(manual)] for at in range(start, start + tokens))

    def chinese(self, tokens):
        """Random words of the vocabulary, and rare characters that take several tokens."""
        chance, clauses = self._chance, []
        for _ in range(tokens // 6 + 1):
            rare = chr(chance.randrange(0x4E00, 0x9FA5)) * (chance.random() < 0.3)
            clauses.append("".join(chance.choices(_chinese_words(), k=8)) + rare + chance.choice("\uff0c\u3002"))
        return _spelled(tokenizer.encode("".join(clauses))[:tokens])

    def code(self, tokens):
        """The next stretch of the installed Python sources. None is given twice."""
        while len(self._code) < tokens:
            self._code += tokenizer.encode(next(self._files))
        taken, self._code = self._code[:tokens], self._code[tokens:]
        return _spelled(taken)


@functools.cache
def _manual():
    return tokenizer.encode(" ".join(" ".join(topics.values()).split()))


@functools.cache
def _chinese_words():
    words = (
        token.decode(errors="replace") for token in map(tokenizer.spell, range(FIRST_SPECIAL)) if len(token) in (3, 6)
    )
    return [word for word in words if re.fullmatch("[\u4e00-\u9fff]+", word)]


@functools.cache
def _source_paths():
    paths = sorted({path for name in ("stdlib", "purelib") for path in Path(sysconfig.get_path(name)).rglob("*.py")})
    random.Random(0).shuffle(paths)
    return paths


def _source_files():
    seen = set()
    for path in _source_paths():
        text = path.read_text(errors="ignore")[:_CHARS_A_FILE]
        # Some front ends take a spelled marker for the real one.
        if "<|" not in text and hash(text) not in seen:
            seen.add(hash(text))
            yield text
    raise Failure("the installed Python sources are used up")
