"""Tools that a client declares by type alone. Claude knows them from training; gpt-oss must be shown them."""

from gateway.api.fields import Json


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


def _file_commands(*more_commands: str, required: list[str], **more: Json) -> Json:
    properties = {
        "command": {"type": "string", "enum": ["view", "create", "str_replace", "insert", *more_commands]},
        "path": _text("The file or, for view, also a directory."),
        "view_range": {
            "type": "array",
            "items": {"type": "integer"},
            "description": "For view: the first and last line, counted from 1. -1 is the end.",
        },
        "file_text": _text("For create: the whole file."),
        "old_str": _text("For str_replace: text that occurs exactly once in the file."),
        "new_str": _text("For str_replace: what takes its place."),
        "insert_line": {"type": "integer", "description": "For insert: the line to insert after. 0 is the start."},
        "insert_text": _text("For insert: the new text."),
    }
    return {"type": "object", "properties": properties | more, "required": required}


_BASH = (
    "Runs a command in a bash shell that keeps its state between calls, and returns the output.",
    {
        "type": "object",
        "properties": {
            "command": _text("The command line."),
            "restart": {"type": "boolean", "description": "Starts a new shell, in place of running a command."},
        },
    },
)
_EDITOR = ("Views, creates and edits text files.", _file_commands(required=["command", "path"]))
_MEMORY = (
    "Keeps notes between conversations, as files under /memories. View that directory before you start a task.",
    _file_commands(
        "delete",
        "rename",
        required=["command"],
        old_path=_text("For rename, in place of path."),
        new_path=_text("For rename."),
    ),
)

# The description and schema of each type.
CLIENT_TOOLS: dict[str, tuple[str, Json]] = {
    "bash_20241022": _BASH,
    "bash_20250124": _BASH,
    "text_editor_20250728": _EDITOR,
    "memory_20250818": _MEMORY,
}
