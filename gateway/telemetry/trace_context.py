"""The W3C `traceparent` header, which names the trace that a request belongs to."""

import re

# Neither id may be all zeroes, and only a later version may have more fields.
_TRACEPARENT = re.compile(r"(?!ff|00-.{53})[0-9a-f]{2}(-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(-.*)?")


def valid_traceparent(header: str) -> str | None:
    """Returns the header in the form of version 00, or None for one that is to be ignored."""
    found = _TRACEPARENT.fullmatch(header.strip())
    return f"00{found[1]}" if found else None


def trace_id_in(traceparent: str) -> str:
    return traceparent[3:35]
