"""Whether output fits a schema. A worker process imports this too, so it stays light."""

import functools

import jsonschema_rs
import msgspec


@functools.lru_cache(maxsize=256)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(msgspec.json.decode(schema), offline=True, validate_formats=True)


def schema_fault(schema: bytes) -> tuple[str, str] | None:
    """The place and nature of what makes a schema invalid."""
    try:
        _validator(schema)
    except jsonschema_rs.ValidationError as error:
        return _pointer(error), error.message[:300]
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return "#", str(error)[:300]
    return None


def violation(schema: bytes, text: str, is_json: bool) -> str | None:
    try:
        value = msgspec.json.decode(text) if is_json else text
    except (ValueError, RecursionError) as error:
        return f"it is not JSON ({error})"
    try:
        if not _validator(schema).is_valid(value):
            _validator(schema).validate(value)
    except jsonschema_rs.ValidationError as error:
        return f"at {_pointer(error)}, {error.message[:300]}"
    except ValueError as error:
        return str(error)[:300]
    return None


def _pointer(error: jsonschema_rs.ValidationError) -> str:
    return "/".join(["#", *map(str, error.instance_path)])
