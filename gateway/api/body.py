"""A request's JSON, within the limits, as a validated model."""

import contextlib
import re
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, GetPydanticSchema, ValidationError
from pydantic_core import from_json
from pydantic_core.core_schema import with_default_schema

from gateway.core import bounds
from gateway.core.errors import InvalidRequest, TooLarge
from gateway.core.tasks import off_loop_if

T = TypeVar("T")

# Any other escape is matched too, so that a backslash that is itself escaped starts none.
_ESCAPES = re.compile(rb"(\\ud[89ab]\w\w\\ud[c-f]\w\w|\\[^u])|\\ud[89a-f]\w\w", re.IGNORECASE)
# A larger body may take longer than a time slice to parse.
QUICK_BYTES = 2**19
# And a longer history, to lower.
QUICK_MESSAGES = 500
_SCAN_BYTES = 2**20


class RequestModel(BaseModel):
    """Is the base of every part of a request. Unknown fields are ignored, since clients send many."""

    # Building each nested model's own validator, which nothing uses, would slow the start.
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False, use_attribute_docstrings=True)


class HistoryModel(RequestModel):
    """Is the base of the parts that a request may hold by the thousand."""

    def model_post_init(self, context: Any) -> None:
        """Validation keeps the GIL until it calls Python. This lets the event loop run while a thread validates."""


# For a field of a history: a value of another type counts as absent, since a refusal would end the thread for good.
Lenient = Annotated[
    T | None,
    GetPydanticSchema(lambda kind, schema: with_default_schema(schema(kind), default=None, on_error="default")),
]
Model = TypeVar("Model", bound=RequestModel)


async def parse_without_stall(raw: bytes, model: type[Model]) -> Model:
    return await off_loop_if(len(raw) > QUICK_BYTES, partial(parse_body, raw, model))


def parse_body(raw: bytes, model: type[Model]) -> Model:
    if _may_have_too_many_values(raw):
        check_size(len(raw), count_values(raw))
    body = decode_json(raw)
    if not isinstance(body, dict):
        raise InvalidRequest("The request body is not a valid JSON object: it is another kind of value.")
    try:
        return model.model_validate(body)
    except ValidationError as error:
        raise explained(error) from None


def _may_have_too_many_values(raw: bytes) -> bool:
    """Is far quicker than counting them. Each takes two bytes, and follows a comma or a bracket."""
    if len(raw) <= 2 * bounds.BODY_VALUES:
        return False
    return len(raw) > _SCAN_BYTES or sum(map(raw.count, b",[{")) > bounds.BODY_VALUES


def decode_json(raw: bytes) -> Any:
    """Half a surrogate pair, as JavaScript leaves it when it cuts a string, becomes U+FFFD."""
    with contextlib.suppress(ValueError):
        return from_json(raw, cache_strings="keys")
    try:
        return from_json(_ESCAPES.sub(lambda escape: escape[1] or rb"\ufffd", raw), cache_strings="keys")
    except ValueError as error:
        raise InvalidRequest(f"The request body is not a valid JSON object: {error}.") from None


def count_values(raw: bytes) -> int:
    """Counts the commas and opening brackets outside strings. It works in slices, to let other threads run."""
    values, in_string, escape = 0, False, b""
    for start in range(0, len(raw), _SCAN_BYTES):
        text = (escape + raw[start : start + _SCAN_BYTES]).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape, runs = b"\\" if text.endswith(b"\\") else b"", text.split(b'"')
        outside = b"".join(runs[in_string::2])
        values += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        in_string ^= len(runs) % 2 == 0
        if values > bounds.BODY_VALUES:
            break
    return values


def check_size(size: int, values: int = 0, subject: str = "The request body") -> None:
    if size > bounds.BODY_BYTES:
        raise TooLarge(f"{subject} is larger than {bounds.BODY_BYTES // 2**20} MiB.")
    if values > bounds.BODY_VALUES:
        raise TooLarge(f"{subject} holds more than {bounds.BODY_VALUES} JSON values.")


def missing(param: str) -> InvalidRequest:
    return InvalidRequest(f"Missing required parameter: '{param}'.", param=param)


def required(value: T | None, param: str) -> T:
    if value is None:
        raise missing(param)
    return value


def explained(error: ValidationError, prefix: str = "") -> InvalidRequest:
    # Of a union's complaints, the one that got furthest is about the form that the client meant.
    problems = error.errors(include_url=False, include_context=False, include_input=False)
    problem = max(
        (found for found in problems if found["loc"][:1] == problems[0]["loc"][:1]),
        key=lambda found: (len(found["loc"]), not found["type"].endswith("_type")),
    )
    param = prefix + _path(problem["loc"])
    reason = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        return missing(param)
    return InvalidRequest(f"Invalid value for '{param}': {reason}.", param=param)


def _path(location: tuple[int | str, ...]) -> str:
    """pydantic also lists the members of unions, by the names of their types."""
    path = ""
    for step in location:
        if isinstance(step, int):
            path += f"[{step}]"
        elif (
            "[" not in step
            and not step.lstrip("_")[:1].isupper()
            and step.removeprefix("constrained-") not in ("str", "int", "any")
        ):
            path += f".{step[:100]}"
    return path.removeprefix(".")
