"""What an engine's error replies mean."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from gateway.core.errors import (
    ContextOverflow,
    EngineBusy,
    EngineFailure,
    EngineRefusal,
    EngineStalled,
    EngineUnavailable,
    GatewayError,
    InvalidText,
)

_OVERFLOW = re.compile("maximum context length|exceeds the available context size|maximum allowed length")
# As vLLM's Python front end and SGLang say it, and as vLLM's Rust front end does.
_RANK_OUT_OF_RANGE = re.compile(r"_rank[ =]\d+ (?:is )?out of range \[0, (\d{1,4})\)")
_RANK_NOT_CONNECTED = re.compile(r"is not connected to this frontend; connected ranks: \[([\d, ]*)")


class ReplyPaused(EngineStalled):
    """One reply has stalled, while its engine goes on with others."""


class ReplyEvicted(EngineBusy):
    """The engine dropped a reply because several together had filled its KV cache. It can go on there."""


class UnknownRank(EngineUnavailable):
    """The engine has no such data-parallel rank, and has said which it has."""

    def __init__(self, ranks: Iterable[int]) -> None:
        super().__init__("The engine's data-parallel ranks have changed.")
        self.ranks = tuple(sorted(ranks))


def error_from(raw: bytes, status: int | None = None) -> GatewayError:
    """Reads an error reply or, with no `status`, an error frame. Between them the engines use four shapes."""
    body = as_object(raw) or {"message": raw.decode(errors="replace")}
    details = body.get("error", body)
    if not isinstance(details, dict):
        details = {"message": details}
    return engine_error(str(details.get("message") or details), status or details.get("code"))


def engine_error(message: str, status: object) -> GatewayError:
    message = message[:1000]
    if message.startswith("Scale-out endpoints are disabled"):
        # It comes with a 403, but is not about the key. The next check finds the route that is open.
        return EngineUnavailable("The engine was restarted without --enable-scale-out.")
    if status in (401, 403):
        return EngineUnavailable("The engine refused the gateway's key; set the right one with --backend-key.")
    if _OVERFLOW.search(message):
        return ContextOverflow(message)
    if message.startswith("Failed to parse input"):
        # The rest of the message quotes the output.
        return InvalidText("The engine gave up because the model keeps writing invalid UTF-8.")
    if message.startswith("Context size has been exceeded"):
        return ReplyEvicted("The engine's KV cache is full of other requests.")
    if found := _RANK_OUT_OF_RANGE.search(message):
        return UnknownRank(range(int(found[1])))
    if found := _RANK_NOT_CONNECTED.search(message):
        return UnknownRank(map(int, re.findall(r"\d+", found[1])))
    if message.startswith("Got LoRA adapter that has never been loaded"):
        # The rest of the message lists SGLang's adapters, which a key may have no right to.
        return EngineUnavailable("The engine no longer has this LoRA adapter.")
    if status in (400, 413, 422):
        return EngineRefusal(f"The engine refused the request: {message}")
    if status in (404, 429, 502, 503, 504):
        refusal = EngineBusy if status in (429, 503) else EngineUnavailable
        return refusal(f"The engine is not ready (status {status}): {message}")
    return EngineFailure(f"The engine failed: {message}")


def as_object(raw: bytes) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(raw, type=dict[str, Any])
    except ValueError:
        return None
