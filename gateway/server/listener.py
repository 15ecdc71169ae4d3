"""The gateway's port, and its handover to the gateway that comes next.

The successor asks over a Unix socket and gets the listening socket itself. So the port is never closed, and
connections that are waiting to be accepted go along with it.
"""

import contextlib
import errno
import logging
import os
import socket
import struct
import time
from typing import Self

from gateway.config import Settings
from gateway.core.counters import shared_floats
from gateway.core.errors import StartError

log = logging.getLogger(__name__)

BACKLOG = 4096
# A client that takes no byte for this long is dropped, or it would hold its slot and its engine for good.
_USER_TIMEOUT_SECONDS = 120
_REQUEST_SECONDS, _ANSWER_SECONDS = 1, 10
# What a successor asks for.
_REPLACE, _IF_DRAINING = b"R", b"D"


class Listener:
    """Holds the listening socket and, on Linux, the socket on which a successor asks for it."""

    def __init__(self, port: socket.socket, handover: socket.socket | None) -> None:
        self.socket = port
        self._handover = handover
        self._has_successor = shared_floats(1)
        for each in self._sockets():
            # Or making a copy of one would set it to block, under processes that are accepting already.
            each.setblocking(False)
            each.set_inheritable(False)

    @classmethod
    def open(cls, settings: Settings, *, replace: bool) -> Self:
        """Takes the port over from a gateway that is draining or, with `replace`, from any."""
        try:
            try:
                return cls(*_bind(settings))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            if sockets := _take_over(settings, replace):
                return cls(*sockets)
            # The port's holder is no gateway, or has just ended.
            time.sleep(0.1)
            return cls(*_bind(settings))
        except OSError as error:
            raise _start_error(settings, error) from None

    def has_successor(self) -> bool:
        """Every worker sees the same."""
        return bool(self._has_successor[0])

    def answer_successor(self, *, is_draining: bool) -> None:
        """Returns at once if nobody is asking."""
        if self._handover is None:
            return
        with contextlib.suppress(OSError), self._handover.accept()[0] as peer:
            peer.settimeout(_REQUEST_SECONDS)
            if not _is_same_user(peer):
                return
            if peer.recv(1) != _REPLACE and not is_draining:
                peer.sendall(b"-")
                return
            socket.send_fds(peer, [b"+"], [each.fileno() for each in self._sockets()])
            self._has_successor[0] = 1
            log.info("A new gateway has taken the port over.")
            self.close_handover()

    def close_handover(self) -> None:
        """Only the first process answers successors, so those that it forks call this."""
        if self._handover:
            self._handover.close()
            self._handover = None

    def close(self) -> None:
        self.close_handover()
        self.socket.close()

    def _sockets(self) -> "list[socket.socket]":
        return [self.socket, self._handover] if self._handover else [self.socket]


def _bind(settings: Settings) -> tuple[socket.socket, socket.socket | None]:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    port = socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        port.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _USER_TIMEOUT_SECONDS * 1000)
    with contextlib.suppress(OSError):
        return port, socket.create_server(_handover_name(settings.host, port.getsockname()[1]), family=socket.AF_UNIX)
    return port, None


def _take_over(settings: Settings, replace: bool) -> list[socket.socket]:
    """Returns nothing if no gateway of this user answers."""
    with socket.socket(socket.AF_UNIX) as peer, contextlib.suppress(OSError):
        peer.settimeout(_ANSWER_SECONDS)
        peer.connect(_handover_name(settings.host, settings.port))
        if _is_same_user(peer):
            peer.sendall(_REPLACE if replace else _IF_DRAINING)
            answer, descriptors, *_ = socket.recv_fds(peer, 1, 2)
            if answer == b"-":
                raise _start_error(settings, "the address is already in use by another gateway; see --replace")
            return [socket.socket(fileno=descriptor) for descriptor in descriptors]
    return []


def _handover_name(host: str, port: int) -> str:
    """A name in Linux's abstract namespace has no file, and so can't be left behind by a crash."""
    return f"\0harmony-gateway {host} {port}"


def _is_same_user(peer: socket.socket) -> bool:
    """Such a name has no permissions either."""
    _, user, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())


def _start_error(settings: Settings, cause: object) -> StartError:
    return StartError(f"can't listen on host {settings.host}, port {settings.port}: {cause}")
