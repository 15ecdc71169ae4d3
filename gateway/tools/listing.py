"""What an MCP server says that it offers."""

from typing import Any

from msgspec import Struct


class Listed(Struct):
    name: str
    description: str
    input_schema: dict[str, Any]
    annotations: dict[str, Any] | None
    # The schema that the model is shown.
    parameters: bytes


class Listing(Struct):
    tools: list[Listed]
    instructions: str = ""
    # Why the server could not be asked.
    error: str | None = None
