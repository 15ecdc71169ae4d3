import msgspec
import pytest

from gateway.core.conversation import Hosting, Tool
from gateway.core.errors import InvalidSchema
from gateway.harmony.developer import Developer
from gateway.harmony.schema.document import SchemaReader
from gateway.harmony.schema.typescript import parameters_type
from harness.schemas import SCHEMAS, record

STRING = {"type": "string"}


def typescript(schema, lenient=False):
    tool = Tool("t", parameters=msgspec.json.encode(schema))
    return parameters_type(SchemaReader().parameters(tool, lenient=lenient), "")


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"anyOf": [STRING, {"type": "null"}], "default": None}, "x: string | null, // default: null"),
        ({"oneOf": [{"const": "a", "description": "First"}, {"type": "null"}]}, 'x: /* First */ "a" | null,'),
        ({"type": "string", "const": "a"}, 'x: "a",'),
        ({"enum": [1, 'say "hi"', None]}, 'x: 1 | "say \\"hi\\"" | null,'),
        ({"type": ["string", "null"], "enum": ["a", "b"]}, 'x: "a" | "b" | null,'),
        ({"type": ["array", "null"], "items": STRING}, "x: string[] | null,"),
        ({"type": ["object", "null"], "properties": {"a": STRING}}, "x: {\n    a?: string,\n    } | null,"),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, 'x: ("a" | "b")[],'),
        ({"type": "array", "items": {**STRING, "description": "A path"}}, "x: /* A path */ string[],"),
        ({"type": "array", "prefixItems": [STRING, {"type": "integer"}]}, "x: [string, number],"),
        ({"type": "object", "additionalProperties": STRING}, "x: {\n    [key: string]: string,\n    },"),
        ({"allOf": [record(a=STRING), {"properties": {"b": STRING}}]}, "x: {\n    a: string,\n    b?: string,\n    },"),
        ({**STRING, "description": "One\nTwo", "title": "X"}, "// One\n// Two\nx: string,"),
        ({**STRING, "title": "Home town"}, "// Home town\nx: string,"),
        ({**STRING, "format": "date", "maxLength": 9}, 'x: string, // format: "date", maxLength: 9'),
        ({"type": "integer", "minimum": 1, "maximum": 9007199254740991}, "x: number, // minimum: 1"),
        ({**STRING, "required": True, "description": None, "enum": None}, "x: string,"),
        (True, "x: any,"),
    ],
)
def test_a_property(schema, expected):
    assert typescript(record(x=schema)) == f"{{\n{expected}\n}}"


def test_a_root_that_is_a_reference_or_lacks_its_type():
    expected = "{\na: string,\n}"
    assert typescript({"$ref": "#/definitions/a~1b", "definitions": {"a/b": record(a=STRING)}}) == expected
    assert typescript({"properties": {"a": STRING}, "required": ["a"]}) == expected


def test_a_recursive_definition_is_named():
    node = record(children={"type": "array", "items": {"$ref": "#/$defs/Node"}})
    assert typescript({"$ref": "#/$defs/Node", "$defs": {"Node": node}}) == "/* type Node = */ {\nchildren: Node[],\n}"


def test_a_long_definition_is_written_once_and_a_short_one_each_time():
    definitions = {"Long": record(**{f"field_{number}": STRING for number in range(50)}), "Short": record(s=STRING)}
    uses = {f"{name}{number}": {"$ref": f"#/$defs/{name}"} for name in definitions for number in (1, 2)}
    text = typescript({**record(**uses), "$defs": definitions})
    assert (text.count("field_49"), text.count(" s: string")) == (1, 2)
    assert "Long1: /* type Long = */ {" in text and "Long2: Long," in text


@pytest.mark.parametrize("name", SCHEMAS)
def test_nothing_decays_to_any(name):
    assert ": any," not in typescript(SCHEMAS[name]).replace("[key: string]: any", "")


@pytest.mark.parametrize(
    ("schema", "place"),
    [
        (record(a={"type": "text"}), "#/properties/a/type"),
        (record(a={"$ref": "#/$defs/missing"}), "#/properties/a/$ref"),
        (record(a={"anyOf": [STRING, 5]}), "#/properties/a/anyOf/1"),
        ({"properties": ["a"]}, "#/properties"),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}, STRING]}}}, "#/$defs/a"),
    ],
)
def test_a_schema_that_cant_be_shown_is_refused_with_its_place(schema, place):
    with pytest.raises(InvalidSchema) as refusal:
        typescript(schema)
    assert f"tool 't' at {place}:" in refusal.value.message


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": "int"}, "x: number,"),
        ({"type": ["float", "None"]}, "x: number | null,"),
        ({"type": "dict", "properties": {"a": "str"}, "required": ["a"]}, "x: {\n    a: string,\n    },"),
        ({"type": "List[str]", "items": {"type": "STRING"}}, "x: string[],"),
        ({"type": "Widget", "description": "Kept"}, "// Kept\nx: any,"),
        ({"$ref": "#/$defs/missing", "description": "Kept"}, "// Kept\nx: any,"),
        ({"$ref": "other.json", **STRING}, "x: string,"),
        ({"$ref": "#/properties/x", **STRING}, "x: string,"),
        ({"$dynamicRef": "#meta", **STRING, "enum": "a"}, "x: string,"),
        ({"anyOf": STRING}, "x: string,"),
        ({"properties": ["a"]}, "x: {\n    a?: any,\n    },"),
        ({"properties": {"a": STRING, "required": ["a"]}}, "x: {\n    a?: string,\n    },"),
        ("The name of a town", "// The name of a town\nx: any,"),
    ],
)
def test_a_flaw_is_mended_unless_the_tool_is_strict(schema, expected):
    assert typescript(record(x=schema), lenient=True) == f"{{\n{expected}\n}}"
    with pytest.raises(InvalidSchema):
        typescript(record(x=schema))


def test_an_mcp_servers_schema_past_the_limits_spoils_no_other():
    deep = ('{"items":' * 200 + "{}" + "}" * 200).encode()
    schemas = {"deep": deep, "sound": msgspec.json.encode(record(a=STRING))}
    tools = tuple(Tool(name, parameters=schema, host=Hosting("server", name)) for name, schema in schemas.items())
    text = Developer("", tools).text()
    assert "type deep = (_: any)" in text and "a: string" in text


def test_a_pointer_from_the_root_is_found_from_inside_a_part_with_an_id():
    schema = {**record(x={"$id": "https://example.com/x", "$ref": "#/$defs/Name"}), "$defs": {"Name": STRING}}
    assert typescript(schema, lenient=True) == "{\nx: string,\n}"
