"""Tools that a client declares by type alone, as the functions that the model is shown."""

from collections.abc import Callable

import msgspec

from gateway.api.fields import Json, packed
from gateway.core.conversation import Tool


def _record(required: int, **properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties)[:required],
        "additionalProperties": False,
    }


def _strings(description: str) -> Json:
    return {"type": "array", "items": {"type": "string"}, "minItems": 1, "description": description}


_TEXT, _COUNT = {"type": "string"}, {"type": "integer", "minimum": 1}
_NEW_FILE = {**_TEXT, "description": "Every line of the file, each starting with +"}
_HUNKS = {**_TEXT, "description": "Hunks. Each starts with a line @@, then lines that start with a space, - or +"}


class ClientTool(msgspec.Struct, frozen=True):
    description: str
    parameters: Json
    # The field of the call's item that holds the arguments, and what the item has beside them.
    field: str
    complete: Callable[[Json], Json] = dict


CLIENT_TOOLS = {
    "shell": ClientTool(
        "Runs shell commands on the user's machine, one after another, and returns their output.",
        _record(1, commands=_strings("Command lines."), timeout_ms=_COUNT, max_output_length=_COUNT),
        "action",
    ),
    "local_shell": ClientTool(
        "Runs a program on the user's machine and returns its output.",
        _record(
            1,
            command=_strings('The program and its arguments, such as ["bash", "-lc", "ls"].'),
            working_directory=_TEXT,
            timeout_ms=_COUNT,
        ),
        "action",
        lambda action: {"type": "exec", "env": {}, **action},
    ),
    "apply_patch": ClientTool(
        "Creates, changes or deletes one file.",
        {
            "anyOf": [
                _record(3, type={"const": "create_file"}, path=_TEXT, diff=_NEW_FILE),
                _record(3, type={"const": "update_file"}, path=_TEXT, diff=_HUNKS),
                _record(2, type={"const": "delete_file"}, path=_TEXT),
            ]
        },
        "operation",
    ),
    "tool_search": ClientTool("Finds more tools, and makes them available.", _record(1, query=_TEXT), "arguments"),
}


def as_function(declared: Json) -> Tool:
    """Strict, because the call's item can't hold arguments of another shape."""
    kind = declared["type"]
    description = declared.get("description") or CLIENT_TOOLS[kind].description
    for skill in (declared.get("environment") or {}).get("skills") or ():
        description += f"\nSkill {skill['name']}, explained in {skill['path']}/SKILL.md: {skill['description']}"
    return Tool(kind, description, packed(declared.get("parameters") or CLIENT_TOOLS[kind].parameters), strict=True)


def call_fields(kind: str, arguments: str) -> Json:
    tool, value = CLIENT_TOOLS[kind], msgspec.json.decode(arguments)
    return {tool.field: value, "execution": "client"} if kind == "tool_search" else {tool.field: tool.complete(value)}


def arguments_of(kind: str, item: Json) -> str:
    """As the model wrote them, as far as that can be known: clients add nulls, and `complete` added defaults."""
    tool = CLIENT_TOOLS[kind]
    value, added = item.get(tool.field), tool.complete({})
    if isinstance(value, dict):
        order = {name: at for at, name in enumerate(tool.parameters.get("properties", ("type", "path", "diff")))}
        names = value if kind == "tool_search" else sorted(value, key=lambda name: order.get(name, len(order)))
        value = {name: value[name] for name in names if value[name] not in (None, added.get(name))}
    return msgspec.json.encode(value).decode()
