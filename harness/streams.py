"""Streams that stay open for as long as a test needs them."""

import asyncio
import concurrent.futures
import contextlib
import json
import socket
import threading

from harness.engine import Say
from harness.gateway import HELLO, wait_for
from harness.harmony import answer

ENDLESS = Say(answer(" more" * 20_000), pace=0.05)


class _Held(Say):
    """Stops half way until it is released."""

    def __init__(self, text):
        super().__init__(answer(text))
        self.is_released = threading.Event()

    async def _frame_ends(self, count, asked_interval):
        yield count // 2
        while not self.is_released.is_set():
            await asyncio.sleep(0.01)
        yield count


@contextlib.contextmanager
def held_stream(gateway, engine):
    """A stream is under way throughout the block, and must end whole after it. Other requests get "Hello."."""
    reply = _Held(text := " more" * 20)
    engine.say(reply, answer("Hello."))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        stream = pool.submit(gateway.chat, stream=True)
        try:
            wait_for(lambda: engine.requests)
            yield
            assert not stream.done()
        finally:
            reply.is_released.set()
        assert stream.result()["content"] == text


@contextlib.contextmanager
def open_streams(gateway, count, key="operator"):
    body = json.dumps({"messages": HELLO, "stream": True})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n"
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.http.base_url.port)))
            client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        yield
