"""What every scripted engine says next. It lies in a file, so that engines in other environments can read it too."""

import functools
from pathlib import Path

import msgspec

MODEL = "gpt-oss-20b"
CONTEXT = 131072
CALL = 200012


class Script(msgspec.Struct, frozen=True):
    ids: tuple[int, ...]
    # Seconds a token. At 0 the engine writes as fast as it can.
    pace: float = 0.0
    # So many first tokens are not paced.
    head: int = 0
    # Tokens a frame, whatever `stream_interval` asks for.
    interval: int | None = None

    def due(self, count: int) -> float:
        """Seconds from the request until `count` tokens exist."""
        return max(0, count - self.head) * self.pace


def write(path: Path, script: Script) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.encode(script))
    draft.replace(path)


def read(path: Path) -> Script:
    return _decode(path.read_bytes())


_decode = functools.lru_cache(1)(msgspec.json.Decoder(Script).decode)
