"""One set of types serves both ways: pydantic validates JSON into them, and msgspec writes them."""

import functools
import operator
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from pydantic import Discriminator, Field, GetCoreSchemaHandler, GetPydanticSchema, Tag
from pydantic_core import CoreSchema, core_schema

T = TypeVar("T")

ListOf = Annotated[list[T], Field(fail_fast=True)]


class Shape(msgspec.Struct, omit_defaults=True):
    """Is a JSON object. Unknown fields are ignored when it is read, and unset ones left out when it is written."""

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        fields = {
            field.name: core_schema.typed_dict_field(handler.generate_schema(field.type), required=field.required)
            for field in msgspec.structs.fields(cls)
        }
        schema = core_schema.typed_dict_schema(fields, extra_behavior="ignore")
        return core_schema.no_info_after_validator_function(lambda values: cls(**values), schema, ref=cls.__name__)


class Unknown(dict[str, Any]):
    """Is an item, a part or a tool of a type that the gateway does not know. It is kept as it came."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.dict_schema())

    @property
    def type(self) -> str:
        return str(self.get("type"))[:100]


def of_type(values: Iterable[object], *shapes: type[T]) -> list[T]:
    """Returns the values of exactly these types, several times faster than `isinstance` would find them."""
    return [value for value in values if type(value) in shapes]  # type: ignore[misc]


def written_null() -> Any:
    """A default of None that is written as null, where clients expect the field to be there."""
    return msgspec.field(default_factory=lambda: None)


def by_type(kind: str) -> GetPydanticSchema:
    """Validates a union of shapes by their `type`. With `Unknown` in the union, any other type is accepted as that."""

    def schema(union: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        shapes = get_args(union)
        # Tags are the shapes' names, which error messages leave out of a field's path.
        tags = {name: shape.__name__ for shape in shapes if shape is not Unknown for name in _types_of(shape)}

        def tag_of(value: object) -> str | None:
            return tags.get(str(value.get("type")), "Unknown") if isinstance(value, dict) else None

        rule = "an object" if Unknown in shapes else f"an object whose type is one of {', '.join(tags)}"
        discriminator = Discriminator(tag_of, "unknown_type", f"{kind} must be {rule}")
        members = functools.reduce(operator.or_, [Annotated[shape, Tag(shape.__name__)] for shape in shapes])
        return handler.generate_schema(Annotated[members, discriminator])

    return GetPydanticSchema(schema)


def _types_of(shape: type[Shape]) -> tuple[str, ...]:
    return get_args(next(field.type for field in msgspec.structs.fields(shape) if field.name == "type"))
