"""Checks output against a schema of draft 2020-12. A worker process imports this too, so it stays light."""

import jsonschema_rs
import msgspec

from gateway.core.cache import Cache

_validators: Cache[tuple[str, bytes], jsonschema_rs.Validator] = Cache(megabytes=32)
# Rough costs in memory: of a byte of a schema, and of a compiled pattern.
_PER_BYTE, _PER_PATTERN = 20, 200_000


def _validator(salt: str, source: bytes) -> jsonschema_rs.Validator:
    if cached := _validators.get((salt, source)):
        return cached
    validator = jsonschema_rs.validator_for(msgspec.json.decode(source), offline=True, validate_formats=True)
    return _validators.put(
        (salt, source), validator, _PER_BYTE * len(source) + _PER_PATTERN * source.count(b'"pattern')
    )


def schema_fault(salt: str, schema: bytes) -> tuple[str, str] | None:
    """The place and nature of what makes a schema invalid."""
    try:
        _validator(salt, schema)
    except jsonschema_rs.ValidationError as error:
        hint = " (patterns are ECMA-262's, in Unicode mode)" if error.message.endswith('"regex"') else ""
        return _pointer(error), error.message[:300] + hint
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return "#", str(error)[:300]
    return None


def violation(salt: str, schema: bytes, text: str, is_json: bool) -> str | None:
    try:
        value = msgspec.json.decode(text) if is_json else text
    except (ValueError, RecursionError) as error:
        return f"it is not JSON ({error})"
    try:
        if not _validator(salt, schema).is_valid(value):
            _validator(salt, schema).validate(value)
    except jsonschema_rs.ValidationError as error:
        return f"at {_pointer(error)}, {error.message[:300]}"
    except ValueError as error:
        return str(error)[:300]
    return None


def _pointer(error: jsonschema_rs.ValidationError) -> str:
    return "/".join(["#", *map(str, error.instance_path)])
