"""The one constraint on a request's answer."""

from collections.abc import Iterator

import msgspec

from gateway.api.fields import GenerationRequest, Json, answer_schema
from gateway.api.refusals import unsupported
from gateway.core.conversation import ChoiceFormat, Format, JsonFormat, RegexFormat
from gateway.core.errors import InvalidRequest


def answer_format(own: JsonFormat | None, request: GenerationRequest) -> Format | None:
    """`own` is what the dialect's own field asks for."""
    formats = [*filter(None, [own]), *_formats(request.guided_json, request.guided_regex, request.guided_choice)]
    if given := request.structured_outputs:
        for name, value in (given.model_extra or {}).items():
            if value:
                raise unsupported(f"structured_outputs.{name[:100]}", "Use json, json_object, regex or choice.")
        formats += [*_formats(given.json_, given.regex, given.choice), *([JsonFormat()] if given.json_object else [])]
    if len(formats) > 1:
        raise InvalidRequest("Give one constraint on the answer only.", param="structured_outputs")
    return formats[0] if formats else None


def _formats(schema: Json | str | None, regex: str | None, choices: list[str] | None) -> Iterator[Format]:
    if schema is not None:
        yield JsonFormat(answer_schema(_schema_in_text(schema) if isinstance(schema, str) else schema))
    if regex:
        yield RegexFormat(regex)
    if choices:
        yield ChoiceFormat(tuple(choices))


def _schema_in_text(text: str) -> Json:
    try:
        return msgspec.json.decode(text, type=Json)
    except (ValueError, RecursionError) as error:
        param = "structured_outputs.json"
        raise InvalidRequest(f"Invalid value for '{param}': {error}.", param=param) from None
