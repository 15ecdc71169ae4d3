"""When a replica goes, the others get all of its work at once."""

import contextlib
import re
import signal
import socket

from harness.gateway import Gateway, wait_for


def test_a_burst_of_connections_is_accepted_in_few_turns_of_the_event_loop(engine):
    def request(name):
        return f"GET /v1/nothing HTTP/1.1\r\nHost: localhost\r\nX-Request-Id: {name}\r\n\r\n".encode()

    with Gateway("--backend", engine.url) as gateway, contextlib.ExitStack() as stack:
        gateway.wait_until_ready()
        address = ("127.0.0.1", gateway.http.base_url.port)
        gateway.process.send_signal(signal.SIGSTOP)
        try:
            first, *_, last = [stack.enter_context(socket.create_connection(address)) for _ in range(120)]
            # Requests on one connection take a turn or two each, so they count the turns.
            first.sendall(request("first") * 100)
            last.sendall(request("last"))
        finally:
            gateway.process.send_signal(signal.SIGCONT)
        wait_for(lambda: '"last"' in gateway.log())
        assert re.findall(r'"request_id":"(first|last)"', gateway.log()).index("last") < 20
