"""A prompt and a turn's output, laid open."""

from collections.abc import Sequence
from typing import Any

from gateway.core.events import REPAIR_NOTES, Repair
from gateway.core.token_ids import PackedIds
from gateway.harmony import tokenizer
from gateway.harmony.transcript import split_messages


def shown(ids: Sequence[int]) -> dict[str, Any]:
    return {"text": tokenizer.decode(ids), "token_ids": ids, "tokens": len(ids), "messages": split_messages(ids)}


def shown_prompt(prompt: PackedIds) -> dict[str, Any]:
    return shown(prompt.unpacked())


def shown_output(ids: Sequence[int], repairs: Sequence[tuple[int, Repair]]) -> dict[str, Any]:
    noted = [{"kind": repair, "position": position, "note": REPAIR_NOTES[repair]} for position, repair in repairs]
    return shown(ids) | {"repairs": noted}
