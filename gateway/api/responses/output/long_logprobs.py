"""Writes a response with very many log probabilities in pieces, so that it does not hold up other streams.

Each token's entry takes up to 1.5 KB, and a stream repeats all of them in each of its last four events.
"""

from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec

from gateway.api.long_json import LongArray, encode_whole
from gateway.api.responses.shapes.response import DeltaEvent, StreamEvent

# Up to this many scored tokens take a millisecond or two to encode at once.
FEW_LOGPROBS = 1000


def with_long_arrays(value: object) -> Any:
    """Returns `value` as JSON in which each long list of log probabilities is a LongArray."""
    return _replace_lists(msgspec.to_builtins(value, builtin_types=[msgspec.Raw]))


def _replace_lists(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _replace_lists(value) for key, value in node.items()}
    if not isinstance(node, list):
        return node
    is_long = len(node) > FEW_LOGPROBS and isinstance(node[0], msgspec.Raw)
    return LongArray(node, lambda entry: entry) if is_long else [*map(_replace_lists, node)]


async def framed_in_pieces(events: Sequence[StreamEvent]) -> AsyncIterator[bytes]:
    """Only the last piece ends an event, so that no keep-alive comes between the events."""
    unsent = b""
    for event in events:
        unsent += b"event: %b\ndata: " % event.type.encode()
        content = encode_whole(event if isinstance(event, DeltaEvent) else with_long_arrays(event))
        if isinstance(content, bytes):
            unsent += content
        else:
            async for piece in content:
                yield unsent + piece
                unsent = b""
        unsent += b"\n\n"
    yield unsent
