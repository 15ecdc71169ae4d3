"""Server-sent events as bytes."""

import msgspec

COMMENT = b": keep-alive\n\n"
DONE = b"data: [DONE]\n\n"

encode = msgspec.json.Encoder().encode


def data_event(payload: object) -> bytes:
    return b"data: %b\n\n" % encode(payload)


def named_event(name: str, payload: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), encode(payload))
