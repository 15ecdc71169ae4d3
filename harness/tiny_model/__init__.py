"""Tiny gpt-oss models with the full Harmony vocabulary, so that real engines run in tests without the real weights.

The scripted model speaks the fixed turns of `script.py`. The random one speaks gibberish, so any structure in its
output comes from a grammar. GGUF files are for llama.cpp, and folders are for vLLM.
"""

from pathlib import Path

from .folder import write_folder
from .gguf_file import write_gguf
from .random_weights import random_weights
from .scripted_weights import scripted_weights

__all__ = ["write_random_folder", "write_random_gguf", "write_scripted_folder", "write_scripted_gguf"]


def write_scripted_gguf(path: str | Path) -> None:
    write_gguf(scripted_weights(), Path(path))


def write_random_gguf(path: str | Path, seed: int = 0) -> None:
    write_gguf(random_weights(seed), Path(path))


def write_scripted_folder(path: str | Path) -> None:
    write_folder(scripted_weights(), Path(path))


def write_random_folder(path: str | Path, seed: int = 0) -> None:
    write_folder(random_weights(seed), Path(path))
