"""The tools that a request declares, and the references by which it chooses among them."""

from typing import Annotated, Literal

from pydantic import Field

from gateway.api.fields import Json
from gateway.api.responses.shapes.base import ListOf, Shape, Unknown, by_type, written_null
from gateway.core import bounds


class FunctionTool(Shape):
    type: Literal["function"]
    name: str
    description: str | None = written_null()
    parameters: Json | None = written_null()
    strict: bool | None = None
    defer_loading: bool | None = None


class TextInput(Shape):
    type: Literal["text"]


class GrammarInput(Shape):
    type: Literal["grammar"]
    syntax: Literal["lark", "regex"]
    definition: str


class CustomTool(Shape):
    type: Literal["custom"]
    name: str
    description: str | None = None
    format: Annotated[GrammarInput | TextInput, by_type("a format")] | None = None
    defer_loading: bool | None = None


class NamespaceTool(Shape):
    type: Literal["namespace"]
    name: str
    tools: ListOf[Annotated[FunctionTool | CustomTool, by_type("a tool in a namespace")]]
    description: str | None = None


class Skill(Shape):
    name: str
    description: str
    path: str


class ShellEnvironment(Shape):
    type: str
    skills: list[Skill] | None = None


ClientToolType = Literal["shell", "local_shell", "apply_patch", "tool_search"]


class ClientTool(Shape):
    """A tool that its type describes. A shell or a search may also ask the provider to run it."""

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
    """A tool that a provider runs."""

    allowed_callers: list[str] | None = None


class WebSearchTool(HostedTool):
    type: Literal["web_search", "web_search_2025_08_26", "web_search_preview", "web_search_preview_2025_03_11"]
    external_web_access: bool | None = None
    filters: dict[str, list[str] | None] | None = None
    search_context_size: Literal["low", "medium", "high"] | None = None
    search_content_types: list[str] | None = None
    user_location: dict[str, str | None] | None = None


class CodeInterpreterTool(HostedTool):
    type: Literal["code_interpreter"]
    container: str | Json | None = None


class McpFilter(Shape):
    tool_names: list[str] | None = None
    read_only: bool | None = None


class ApprovalFilters(Shape):
    always: McpFilter | None = None
    never: McpFilter | None = None


class McpTool(HostedTool):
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
    """A hosted tool that the gateway can't run."""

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
    definition: ToolInHistory | None = None
    reference: ToolReference | None = None


class ToolUpdate(Shape):
    add: ListOf[ToolEntry] | None = None
    remove: ListOf[ToolReference] | None = None
    replace: ListOf[ToolEntry] | None = None
