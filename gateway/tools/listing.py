"""What an MCP server says that it offers."""

from typing import Any

from msgspec import Struct


class ListedTool(Struct):
    """A server describes one of its tools so."""

    name: str
    description: str
    input_schema: dict[str, Any]
    annotations: dict[str, Any] | None
    # The schema that the model is shown.
    parameters: bytes


class Listing(Struct):
    """Holds a server's answer to the question of which tools it has."""

    tools: list[ListedTool]
    instructions: str = ""
    # Why the server could not be asked.
    error: str | None = None
