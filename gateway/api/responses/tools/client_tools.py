"""Tools that a client declares by type alone, as the functions that the model is shown."""

from typing import Any, TypeGuard, assert_never

import msgspec

from gateway.api.fields import Json, packed
from gateway.api.responses.shapes.items import PatchCall, SearchCall, ShellCall
from gateway.api.responses.shapes.tools import ClientTool, ClientToolType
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
# What a local shell's item must hold, though the model does not write it.
_LOCAL_SHELL_DEFAULTS = {"type": "exec", "env": {}}
_DESCRIPTIONS = {
    "shell": "Runs shell commands on the user's machine, one after another, and returns their output.",
    "local_shell": "Runs a program on the user's machine and returns its output.",
    "apply_patch": "Creates, changes or deletes one file.",
    "tool_search": "Finds more tools, and makes them available.",
}
_PARAMETERS: dict[str, Json] = {
    "shell": _record(1, commands=_strings("Command lines."), timeout_ms=_COUNT, max_output_length=_COUNT),
    "local_shell": _record(
        1,
        command=_strings('The program and its arguments, such as ["bash", "-lc", "ls"].'),
        working_directory=_TEXT,
        timeout_ms=_COUNT,
    ),
    "apply_patch": {
        "anyOf": [
            _record(3, type={"const": "create_file"}, path=_TEXT, diff=_NEW_FILE),
            _record(3, type={"const": "update_file"}, path=_TEXT, diff=_HUNKS),
            _record(2, type={"const": "delete_file"}, path=_TEXT),
        ]
    },
    "tool_search": _record(1, query=_TEXT),
}


def is_client_type(kind: str) -> TypeGuard[ClientToolType]:
    return kind in _PARAMETERS


def as_function(tool: ClientTool) -> Tool:
    """The function is strict, because the call's item can't hold arguments of another shape."""
    description = tool.description or _DESCRIPTIONS[tool.type]
    for skill in (tool.environment and tool.environment.skills) or ():
        description += f"\nSkill {skill.name}, explained in {skill.path}/SKILL.md: {skill.description}"
    return Tool(tool.type, description, packed(tool.parameters or _PARAMETERS[tool.type]), strict=True)


def call_item(kind: ClientToolType, arguments: str) -> ShellCall | PatchCall | SearchCall:
    value = msgspec.json.decode(arguments)
    match kind:
        case "shell":
            return ShellCall("shell_call", value)
        case "local_shell":
            return ShellCall("local_shell_call", _LOCAL_SHELL_DEFAULTS | value)
        case "apply_patch":
            return PatchCall("apply_patch_call", value)
        case "tool_search":
            return SearchCall("tool_search_call", value, "client")
        case _:
            assert_never(kind)


def as_written(call: ShellCall | PatchCall | SearchCall) -> tuple[str, str]:
    """Returns the name and arguments that the model wrote, as far as that can be known: clients add nulls."""
    name = call.type.removesuffix("_call")
    value: Any
    if isinstance(call, SearchCall):
        value = call.arguments
    else:
        given = call.action if isinstance(call, ShellCall) else call.operation
        value = dict.fromkeys(_PARAMETERS[name].get("properties", ("type", "path", "diff"))) | given
    if isinstance(value, dict):
        added = _LOCAL_SHELL_DEFAULTS if name == "local_shell" else {}
        value = {key: each for key, each in value.items() if each not in (None, added.get(key))}
    return name, msgspec.json.encode(value).decode()
