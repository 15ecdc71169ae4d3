"""The keywords of JSON Schema that hold other schemas, and the names of its types."""

from typing import Any

Node = dict[str, Any]

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")

# The subschemas of these apply to the value itself, and those of the next to a part of it.
IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
INWARD = {
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
}
DEFINITIONS = {"$defs", "definitions"}
WITH_SUBSCHEMAS = IN_PLACE | INWARD | DEFINITIONS

# These hold schemas by name, and in a list. The others hold one.
MAPS = {"properties", "patternProperties", "dependentSchemas", "dependencies", *DEFINITIONS}
LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
