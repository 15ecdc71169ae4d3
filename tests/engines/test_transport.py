import email.utils
import socket
import threading
import time
import types

import pytest

from gateway.core.errors import EngineBusy, EngineHungUp, EngineLost, EngineUnavailable, GatewayError
from harness.gateway import free_port
from tests.engines.adapters import generate

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def error_at(port):
    with pytest.raises(GatewayError) as raised:
        generate(types.SimpleNamespace(url=f"http://127.0.0.1:{port}", say=lambda _: None), "vllm", None)
    return raised.value


def error_after(answer):
    """From a server that sends these bytes and hangs up."""

    def serve():
        with listener.accept()[0] as connection:
            connection.recv(2**16)
            connection.sendall(answer)
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(2**16):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve)).start()
        error = error_at(listener.getsockname()[1])
        thread.join()
    return error


@pytest.mark.parametrize(
    ("answer", "kind", "ending"),
    [
        (b"", EngineHungUp, "does not answer (it closed the connection)."),
        (b"SSH-2.0-OpenSSH\r\n\r\n", EngineHungUp, "does not answer (its reply is not HTTP)."),
        (CHUNKED + b"9\r\ndata", EngineLost, "The connection to the engine broke during its reply."),
    ],
)
def test_a_lost_engine_is_described_in_plain_words(answer, kind, ending):
    error = error_after(answer)
    assert type(error) is kind and error.message.endswith(ending)


def test_an_engine_that_is_not_there_was_sent_nothing():
    error = error_at(free_port())
    assert type(error) is EngineUnavailable and error.message.endswith("does not answer (connection refused).")


@pytest.mark.parametrize(("header", "seconds"), [("30", 30), ("2.5", 2.5), (None, 600), ("inf", 1), ("-3", 1)])
def test_retry_after_is_kept(header, seconds):
    value = header or email.utils.formatdate(time.time() + 600, usegmt=True)
    error = error_after(f"HTTP/1.1 429 Busy\r\nRetry-After: {value}\r\nContent-Length: 0\r\n\r\n".encode())
    assert type(error) is EngineBusy and error.retry_after == pytest.approx(seconds, rel=0.1)
