"""The tools that a request declares, and the references by which it chooses among them."""

from typing import Annotated, Literal

from pydantic import Field

from gateway.api.fields import Json
from gateway.api.responses.shapes.base import ListOf, Shape, Unknown, by_type, written_null
from gateway.core import bounds


class FunctionTool(Shape):
    """The client runs this function, which takes JSON."""

    type: Literal["function"]
    name: str
    description: str | None = written_null()
    parameters: Json | None = written_null()
    strict: bool | None = None
    defer_loading: bool | None = None


class TextInput(Shape):
    """A custom tool takes any text."""

    type: Literal["text"]


class GrammarInput(Shape):
    """A custom tool takes text in the language of this grammar."""

    type: Literal["grammar"]
    syntax: Literal["lark", "regex"]
    definition: str


class CustomTool(Shape):
    """The client runs this tool, which takes plain text."""

    type: Literal["custom"]
    name: str
    description: str | None = None
    format: Annotated[GrammarInput | TextInput, by_type("a format")] | None = None
    defer_loading: bool | None = None


class NamespaceTool(Shape):
    """A namespace groups tools under one name."""

    type: Literal["namespace"]
    name: str
    tools: ListOf[Annotated[FunctionTool | CustomTool, by_type("a tool in a namespace")]]
    description: str | None = None


class Skill(Shape):
    """The shell has instructions for a task in this folder."""

    name: str
    description: str
    path: str


class ShellEnvironment(Shape):
    """A shell runs on the client's machine, or in a provider's container."""

    type: str
    skills: list[Skill] | None = None


ClientToolType = Literal["shell", "local_shell", "apply_patch", "tool_search"]


class ClientTool(Shape):
    """Its type describes this tool. A shell or a search may also ask the provider to run it."""

    type: ClientToolType
    environment: ShellEnvironment | None = None
    execution: Literal["client", "server"] | None = None
    description: str | None = None
    parameters: Json | None = None

    @property
    def runs_on_client(self) -> bool:
        if self.type == "tool_search":
            return self.execution == "client"
        return self.environment is None or self.environment.type == "local"


class HostedTool(Shape, kw_only=True):
    """A provider runs this tool."""

    allowed_callers: list[str] | None = None


class WebSearchTool(HostedTool):
    """The model may use the browser."""

    type: Literal["web_search", "web_search_2025_08_26", "web_search_preview", "web_search_preview_2025_03_11"]
    external_web_access: bool | None = None
    filters: dict[str, list[str] | None] | None = None
    search_context_size: Literal["low", "medium", "high"] | None = None
    search_content_types: list[str] | None = None
    user_location: dict[str, str | None] | None = None


class CodeInterpreterTool(HostedTool):
    """The model may run Python code."""

    type: Literal["code_interpreter"]
    container: str | Json | None = None


class McpFilter(Shape):
    """A filter matches the tools that meet both of its conditions."""

    tool_names: list[str] | None = None
    read_only: bool | None = None


class ApprovalFilters(Shape):
    """These filters say which tools' calls wait for approval."""

    always: McpFilter | None = None
    never: McpFilter | None = None


class McpTool(HostedTool):
    """The model may call the tools of the MCP server that has this label."""

    type: Literal["mcp"]
    server_label: str
    server_url: str | None = None
    server_description: str | None = None
    allowed_tools: list[str] | McpFilter | None = None
    require_approval: Literal["always", "never"] | ApprovalFilters | None = None
    connector_id: str | None = None
    tunnel_id: str | None = None
    authorization: str | None = None
    headers: Json | None = None


class OtherHostedTool(HostedTool):
    """The gateway can't run these hosted tools."""

    type: Literal["file_search", "image_generation", "programmatic_tool_calling", "clock"]


AnyTool = (
    FunctionTool | CustomTool | NamespaceTool | ClientTool | WebSearchTool | CodeInterpreterTool | McpTool
) | OtherHostedTool
_Tool = Annotated[AnyTool, by_type("a tool")]
Tools = Annotated[ListOf[_Tool], Field(max_length=bounds.TOOLS)]
# A tool that stands in an item comes back with every turn, so a flawed one must not fail the request.
ToolInHistory = Annotated[_Tool | Unknown, Field(union_mode="left_to_right")]


class ToolReference(Shape):
    """It names a tool, a namespace or an MCP server."""

    type: str
    name: str | None = None
    namespace: str | None = None
    server_label: str | None = None


class ToolChoice(ToolReference):
    """It names one tool or, with the type `allowed_tools`, lists several."""

    mode: Literal["auto", "required", "none"] | None = None
    tools: Annotated[ListOf[ToolReference], Field(max_length=bounds.TOOLS)] | None = None


class ToolEntry(Shape):
    """An update defines a tool, or brings back one that was removed."""

    definition: ToolInHistory | None = None
    reference: ToolReference | None = None


class ToolUpdate(Shape):
    """An update adds and removes tools, or replaces them all."""

    add: ListOf[ToolEntry] | None = None
    remove: ListOf[ToolReference] | None = None
    replace: ListOf[ToolEntry] | None = None
