"""HTTP from a command to a running gateway."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import httpx

from gateway.config.values import server_root

DEFAULT_URL = "http://127.0.0.1:8800"


class RequestFailed(click.ClickException):
    """The gateway has answered with this error status or, with none, has not answered."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class GatewayClient:
    """Calls the routes under `/v1`, and raises RequestFailed."""

    def __init__(self, url: str, key: str | None, timeout: float) -> None:
        self._url = url
        self._headers = {"authorization": f"Bearer {key}"} if key else {}
        self._timeout = timeout

    def json(self, method: str, path: str, **content: Any) -> Any:
        with self._reply(method, path, **content) as reply:
            reply.read()
            return reply.json()

    def download(self, path: str, file: Path) -> None:
        with self._reply("GET", path) as reply, file.open("wb") as saved:
            saved.writelines(reply.iter_bytes())

    @contextlib.contextmanager
    def _reply(self, method: str, path: str, **content: Any) -> Iterator[httpx.Response]:
        url = f"{server_root(self._url)}/v1{path}"
        try:
            with httpx.stream(method, url, headers=self._headers, timeout=self._timeout, **content) as reply:
                if not reply.is_success:
                    message = f"{self._url} answered with the status {reply.status_code}."
                    with contextlib.suppress(ValueError, LookupError, TypeError):
                        reply.read()
                        message = reply.json()["error"]["message"]
                    raise RequestFailed(message, reply.status_code)
                yield reply
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise RequestFailed(f"No gateway answers at {self._url} ({error}). See --url.") from None
