"""The one constraint on a request's answer."""

import msgspec

from gateway.api.fields import Json, StructuredOutputs, answer_schema
from gateway.api.refusals import unsupported
from gateway.core.conversation import ChoiceFormat, Format, JsonFormat, RegexFormat
from gateway.core.errors import InvalidRequest


def answer_format(own: JsonFormat | None, structured: StructuredOutputs | None) -> Format | None:
    """`own` is what the dialect's own field asks for."""
    formats = [*filter(None, [own]), *(_structured_outputs(structured) if structured else ())]
    if len(formats) > 1:
        raise InvalidRequest("Give one constraint on the answer only.", param="structured_outputs")
    return formats[0] if formats else None


def _structured_outputs(given: StructuredOutputs) -> list[Format]:
    for name, value in (given.model_extra or {}).items():
        if value:
            raise unsupported(f"structured_outputs.{name[:100]}", "Use json, json_object, regex or choice.")
    formats: list[Format] = []
    if given.json_ is not None:
        formats.append(
            JsonFormat(answer_schema(_schema_in_text(given.json_) if isinstance(given.json_, str) else given.json_))
        )
    if given.json_object:
        formats.append(JsonFormat())
    if given.regex:
        formats.append(RegexFormat(given.regex))
    if given.choice:
        formats.append(ChoiceFormat(tuple(given.choice)))
    return formats


def _schema_in_text(text: str) -> Json:
    try:
        return msgspec.json.decode(text, type=Json)
    except (ValueError, RecursionError) as error:
        param = "structured_outputs.json"
        raise InvalidRequest(f"Invalid value for '{param}': {error}.", param=param) from None
