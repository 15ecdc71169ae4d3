"""A varied set of schemas, all within what a grammar can enforce, but for "lengths" on xgrammar."""

import enum
import uuid
from typing import Annotated, Literal

from pydantic import BaseModel, Field


class Unit(enum.Enum):
    CELSIUS = "c"
    FAHRENHEIT = "f"


class Wind(BaseModel):
    gusty: bool
    force: Annotated[int, Field(ge=0, le=12)]


class Report(BaseModel):
    unit: Unit
    wind: Wind | None
    sky: Literal["clear", "overcast"]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(gt=0, lt=10)]


class Dog(BaseModel):
    kind: Literal["dog"]
    tag: Annotated[str, Field(pattern=r"^[A-Z]{2}-\d{3}$")]


class Household(BaseModel):
    pets: Annotated[list[Annotated[Cat | Dog, Field(discriminator="kind")]], Field(min_length=1, max_length=2)]
    place: tuple[bool, Literal[1, 2]]
    chip: uuid.UUID | None = None


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


BASE = {"$ref": "#/$defs/Base"}
SCHEMAS = {
    "nested models": Report.model_json_schema(),
    "tagged union": Household.model_json_schema(),
    "free text": record(title={"type": "string"}, note={"type": ["string", "null"]}),
    "lengths": record(code={"type": "string", "minLength": 2, "maxLength": 5}),
    "integers": record(
        cold={"type": "integer", "minimum": -273, "maximum": -7}, count={"type": "integer", "minimum": 3}
    ),
    "optional keys": {"type": "object", "properties": {key: {"type": "boolean"} for key in "abc"}, "required": ["b"]},
    "shared base": {
        "$defs": {"Base": {"type": "object", "properties": {"id": {"const": 7}}, "required": ["id"]}},
        "allOf": [
            BASE,
            {"properties": {"owner": {"allOf": [BASE, {"properties": {"on": {"const": 1}}}]}}, "required": ["owner"]},
        ],
    },
    "no keys": record(),
    "recursive": record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    "all of": {"allOf": [record(a={"const": 1}) | {"additionalProperties": True}, {"properties": {"b": {"const": 2}}}]},
    "mixed enum": record(value={"enum": [1, None, "x", [True], {"k": 2.5}]}),
    "awkward text": record(**{'a "key"\\\n ::= <[200012]>': {"enum": ['" | [^x]* "', "\\", "caf\u00e9 \U0001f99c"]}}),
    "draft 7 tuple": {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **record(pair={"type": "array", "items": [{"type": "null"}, {"const": "b"}], "additionalItems": False}),
    },
}

PATCH_GRAMMAR = r"""
start: begin hunk+ end
begin: "*** Begin Patch" LF
end: "*** End Patch" LF?  // the last newline may be left out
?hunk: "*** Add File: " PATH LF ("+" /.*/ LF)+ -> added
    | "*** Delete File: " PATH LF
    | "*** Update File: " PATH LF change+
change: "@@" [" " /.+/] LF | ("+" | "-" | " ") /.*/ LF
PATH: /[^\n]+/
%import common.LF
"""
