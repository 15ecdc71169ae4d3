"""The o200k_harmony vocabulary, in the spelling that engines' tokenizers read."""

import base64
from functools import cache
from pathlib import Path

RANKS_FILE = Path(__file__).resolve().parents[2] / "gateway" / "harmony" / "vocabulary" / "o200k_base.tiktoken"

VOCABULARY_SIZE = 201088
SPECIAL_IDS = {
    "<|startoftext|>": 199998,
    "<|endoftext|>": 199999,
    "<|return|>": 200002,
    "<|constrain|>": 200003,
    "<|channel|>": 200005,
    "<|start|>": 200006,
    "<|end|>": 200007,
    "<|message|>": 200008,
    "<|call|>": 200012,
}
BOS_TOKEN = "<|startoftext|>"
EOS_TOKEN = "<|return|>"
PAD_TOKEN = "<|endoftext|>"

Token = str | bytes
"""One token by its text, or by its bytes if it holds only part of a character."""


def token_id(token: Token) -> int:
    if isinstance(token, bytes):
        return _ranks()[token]
    return SPECIAL_IDS[token] if token in SPECIAL_IDS else _ranks()[token.encode()]


@cache
def ordinary_tokens() -> dict[str, int]:
    """Spellings and their ids, in id order."""
    alphabet = _byte_alphabet()
    return {token.decode("latin-1").translate(alphabet): rank for token, rank in _ranks().items()}


def special_tokens() -> dict[str, int]:
    """Names and their ids, in id order."""
    names = {special_id: name for name, special_id in SPECIAL_IDS.items()}
    special_ids = range(len(_ranks()), VOCABULARY_SIZE)
    return {names.get(special_id, f"<|reserved_{special_id}|>"): special_id for special_id in special_ids}


@cache
def merges() -> list[str]:
    """The ranks file has no merges: tiktoken joins any two tokens that make a token, the lowest id first."""
    tokens = ordinary_tokens()
    return [
        f"{token[:cut]} {token[cut:]}"
        for token in tokens
        for cut in range(1, len(token))
        if token[:cut] in tokens and token[cut:] in tokens
    ]


@cache
def _ranks() -> dict[bytes, int]:
    rows = (line.split() for line in RANKS_FILE.read_bytes().splitlines())
    return {base64.b64decode(token): int(rank) for token, rank in rows}


def _byte_alphabet() -> dict[int, int]:
    """GPT-2's spelling: a visible Latin-1 byte stands for itself, and the others count up from U+0100."""
    invisible = [byte for byte in range(256) if byte == ord(" ") or not chr(byte).isprintable()]
    return {byte: 0x100 + index for index, byte in enumerate(invisible)}
