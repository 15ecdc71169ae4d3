"""A request's JSON, within the limits, as a validated model."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from gateway.core import bounds
from gateway.core.errors import InvalidRequest, TooLarge


class RequestModel(BaseModel):
    """Unknown fields are ignored, since clients send many."""

    # Building each nested model's own validator, which nothing uses, would slow the start.
    model_config = ConfigDict(
        defer_build=True, allow_inf_nan=False, cache_strings="keys", use_attribute_docstrings=True
    )


T = TypeVar("T")
Model = TypeVar("Model", bound=RequestModel)


def parse_body(raw: bytes, model: type[Model]) -> Model:
    if len(raw) > bounds.BODY_COMMAS:
        check_size(len(raw), count_values(raw))
    try:
        return model.model_validate_json(raw)
    except ValidationError as error:
        raise explained(error) from None


def count_values(raw: bytes) -> int:
    return raw.count(b",") + raw.count(b"[") + raw.count(b"{")


def check_size(size: int, values: int = 0, subject: str = "The request body") -> None:
    if size > bounds.BODY_BYTES:
        raise TooLarge(f"{subject} is larger than {bounds.BODY_BYTES // 2**20} MiB.")
    if values > bounds.BODY_COMMAS:
        raise TooLarge(f"{subject} holds more than {bounds.BODY_COMMAS} commas and opening brackets.")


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
        (found for found in problems if found["loc"][:1] == problems[0]["loc"][:1]), key=lambda found: len(found["loc"])
    )
    param = prefix + _path(problem["loc"])
    reason = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        return missing(param)
    if not param:
        return InvalidRequest(f"The request body is not a valid JSON object: {reason}.")
    return InvalidRequest(f"Invalid value for '{param}': {reason}.", param=param)


def _path(location: tuple[int | str, ...]) -> str:
    """pydantic also lists the members of unions, by the names of their types."""
    path = ""
    for step in location:
        if isinstance(step, int):
            path += f"[{step}]"
        elif "[" not in step and not step.lstrip("_")[:1].isupper() and step not in ("str", "constrained-str"):
            path += f".{step[:100]}"
    return path.removeprefix(".")
