"""A request's body, within the limits, as a validated model."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.json_schema import models_json_schema
from starlette.requests import ClientDisconnect, Request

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


async def read_body(request: Request, model: type[Model], if_empty: bytes = b"") -> Model:
    return parse_body(await read_bytes(request) or if_empty, model)


async def read_bytes(request: Request) -> bytes:
    check_size(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            check_size(size)
            chunks.append(chunk)
    except ClientDisconnect:
        raise InvalidRequest("The connection closed before the body was complete.") from None
    return b"".join(chunks)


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


def documented_body(model: type[RequestModel]) -> dict[str, Any]:
    """For a route that reads its own body. `add_schemas` supplies what this refers to."""
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def add_schemas(document: dict[str, Any], models: Sequence[type[RequestModel]]) -> None:
    _, schemas = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/components/schemas/{model}"
    )
    document.setdefault("components", {}).setdefault("schemas", {}).update(schemas["$defs"])
