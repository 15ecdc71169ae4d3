"""Attachments, for a model that reads text only.

Refusing one would end an agent's thread for good, as it stays in the history. A note lets the model say so instead.
"""

import base64
import contextlib

import msgspec

# The kinds of content part, as any client names them.
MEDIA_PARTS = {
    **dict.fromkeys(("image_url", "input_image", "image"), "image"),
    **dict.fromkeys(("input_audio", "audio_url", "audio"), "audio clip"),
    **dict.fromkeys(("video_url", "input_video", "video"), "video"),
}


def unreadable(kind: str) -> str:
    return f"[An attached {kind} could not be read: this model takes text only.]"


def file_text(name: str | None, data: str | None) -> str:
    """`data` is base64, bare or in a data URL."""
    label = f"file {name!r}" if name else "file"
    with contextlib.suppress(ValueError):
        text = base64.b64decode((data or "").rpartition(",")[2]).decode("utf-8-sig")
        if text and "\0" not in text and not text.startswith("%PDF-"):
            return f"[Attached {label}]\n{text}"
    return unreadable(label)


def unknown_part(kind: object, *texts: object) -> str:
    """Shows the text of a part whose type is not known here, or else a note."""
    found = [text for text in texts if isinstance(text, str) and text]
    return found[0] if found else unreadable(f"part of the type {str(kind)[:100]!r}")


def as_text(value: object) -> str:
    """Where text belongs, clients also put numbers, objects and null."""
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()
