"""The lines of a batch's input file, and those of its output and error files."""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct

from gateway.api.body import RequestModel, check_size, missing, parse_body
from gateway.api.long_json import encode_whole
from gateway.core.errors import GatewayError, InvalidRequest, Unsupported
from gateway.core.object_ids import new_id
from gateway.jobs.jsonl import Line


class _Envelope(RequestModel):
    """Takes any values, so that a line with a wrong one can still be reported under its `custom_id`."""

    custom_id: Any = None
    method: Any = "POST"
    url: Any = None
    body: Any = None


class InputLine(Struct):
    """Holds one line of an input file: its request's body, or what is wrong with it."""

    number: int
    custom_id: str | int | None = None
    body: dict[str, Any] = {}
    problem: GatewayError | None = None

    async def reply(self, status: int, request_id: str, body: object) -> bytes:
        """Returns the result of a line that was run as a request, as HTTP would have answered it."""
        encoded = encode_whole(self._result({"status_code": status, "request_id": request_id, "body": body}, None))
        return b"".join([encoded, b"\n"] if isinstance(encoded, bytes) else [*[each async for each in encoded], b"\n"])

    def failure(self, code: str | None, message: str, param: str | None = None) -> bytes:
        """Returns the result of a line that never became a request."""
        error = {"code": code, "message": message, "param": param, "line": self.number}
        return msgspec.json.encode(self._result(None, error)) + b"\n"

    def _result(self, response: object, error: object) -> dict[str, object]:
        return {"id": new_id("batch_req"), "custom_id": self.custom_id, "response": response, "error": error}


class InputParser:
    """Parses the lines of one file, in their order."""

    def __init__(self, endpoint: str) -> None:
        self._endpoint = endpoint
        # By the id's hash, since an id may be long.
        self._first_lines: dict[bytes, int] = {}

    def parse(self, line: Line) -> InputLine:
        parsed = InputLine(line.number)
        try:
            check_size(len(line.text), subject="The line")
            envelope = parse_body(line.text, _Envelope)
            parsed.custom_id = _custom_id(envelope.custom_id)
            self._check_unique(parsed)
            parsed.body = self._body(envelope)
        except GatewayError as error:
            error.message = error.message.replace("The request body", "The line")
            parsed.problem = error.with_traceback(None)
        return parsed

    def _check_unique(self, line: InputLine) -> None:
        digest = hashlib.blake2b(str(line.custom_id).encode(), digest_size=16).digest()
        if (first := self._first_lines.setdefault(digest, line.number)) != line.number:
            raise InvalidRequest(f"Line {first} has the same 'custom_id'.", param="custom_id")

    def _body(self, envelope: _Envelope) -> dict[str, Any]:
        if envelope.method != "POST":
            raise InvalidRequest("'method' must be 'POST'.", param="method")
        if envelope.url not in (None, self._endpoint):
            raise InvalidRequest(f"'url' must be the batch's endpoint, {self._endpoint}.", param="url")
        if not isinstance(envelope.body, dict):
            raise InvalidRequest("'body' must be an object that holds the request.", param="body")
        for name in ("stream", "background"):
            if envelope.body.get(name):
                raise Unsupported(f"A line of a batch can't have '{name}'.", param=name)
        return envelope.body


def _custom_id(value: object) -> str | int:
    if value is None:
        raise missing("custom_id")
    if not isinstance(value, str | int):
        raise InvalidRequest("'custom_id' must be a string.", param="custom_id")
    return value
