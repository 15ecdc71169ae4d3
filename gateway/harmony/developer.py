"""The developer message: instructions, tools and the response format."""

from typing import assert_never

import msgspec

from gateway.core.conversation import ChoiceFormat, Format, JsonFormat, RegexFormat, Tool
from gateway.core.errors import InvalidSchema
from gateway.harmony import framing
from gateway.harmony.schema.document import SchemaReader
from gateway.harmony.schema.typescript import parameters_type


class Developer(msgspec.Struct, frozen=True):
    """Holds what the developer message says, and writes its text."""

    instructions: str
    tools: tuple[Tool, ...] = ()
    format: Format | None = None

    def text(self) -> str:
        reader = SchemaReader()
        tools = [_outline(tool, reader) for tool in self.tools]
        sections = [framing.developer_text(self.instructions, tools)]
        if self.format:
            # It is shown as it came, but must keep within the limits too.
            reader.answer(self.format)
            reader.spend("the answer", size=len(getattr(self.format, "description", "")))
            sections.append(_format_section(self.format))
        return "\n\n".join(filter(None, sections))


def _outline(tool: Tool, reader: SchemaReader) -> tuple[str, str, str | None]:
    reader.spend(f"tool {tool.name!r}", size=len(tool.description) + len(tool.raw.grammar if tool.raw else ""))
    if tool.raw:
        lines = [tool.description, "Write the input as plain text: no JSON, no quotes around it."]
        if tool.raw.syntax:
            lines += [f"It must match this {tool.raw.syntax} grammar:", tool.raw.grammar]
        return tool.name, "\n".join(filter(None, lines)), "string"
    if not tool.host:
        return tool.name, tool.description, _parameters(tool, reader)
    # The caller can't change an MCP server's schema, so one that is past the limits must not fail the request.
    try:
        parameters = _parameters(tool, SchemaReader())
    except InvalidSchema:
        parameters = "any"
    reader.spend(f"tool {tool.name!r}", size=len(parameters or ""))
    return tool.name, tool.description, parameters


def _parameters(tool: Tool, reader: SchemaReader) -> str | None:
    schema = reader.parameters(tool, lenient=not tool.strict)
    return parameters_type(schema, tool.description) if schema else None


def _format_section(answer: Format) -> str:
    name = "response"
    if isinstance(answer, JsonFormat):
        name, description = answer.name, answer.description
        shown = answer.schema.decode() if answer.schema else '{"type":"object"}'
        description = description or ("" if answer.schema else "Answer with one JSON object.")
    elif isinstance(answer, RegexFormat):
        description, shown = "The whole answer matches this regular expression.", answer.pattern
    elif isinstance(answer, ChoiceFormat):
        description = "The whole answer is one of these texts, without quotes."
        shown = msgspec.json.encode(answer.choices).decode()
    else:
        assert_never(answer)
    comment = "".join(f"// {line}\n" for line in description.splitlines())
    return f"# Response Formats\n\n## {name}\n\n{comment}{shown}"
