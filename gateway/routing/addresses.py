"""Finds the engines behind a DNS name that has several addresses, such as a headless Kubernetes service."""

import asyncio
import socket
from urllib.parse import urlsplit


async def addresses_of(url: str) -> list[str]:
    """Returns none if the name can't be resolved now. A host with both families is one engine, so IPv4 wins."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(urlsplit(url).hostname, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    preferred = [each for each in found if each[0] == socket.AF_INET] or found
    return sorted({str(address[0]) for *_, address in preferred})
