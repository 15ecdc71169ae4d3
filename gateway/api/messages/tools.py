"""The tools that the model is offered at the end of a conversation, and how it may use them."""

import contextlib
from collections.abc import Iterator

import msgspec

from gateway.api.body import required
from gateway.api.fields import packed
from gateway.api.messages.client_tools import CLIENT_TOOLS
from gateway.api.messages.content import blocks_in
from gateway.api.messages.request import Block, MessagesRequest, ToolDefinition, ToolUseChoice
from gateway.api.refusals import unsupported
from gateway.api.tools import ToolRegistry
from gateway.core.conversation import Tool
from gateway.core.errors import InvalidRequest
from gateway.core.options import ToolChoice

TOOL_CHANGES = ("tool_addition", "tool_removal")
_SEARCH = "tool_search_tool_"
# Anthropic runs these itself. Each type ends in a date.
_SERVER_TOOLS = ("web_search_", "web_fetch_", "code_execution_", "advisor_", _SEARCH)
_AUTO = ToolUseChoice(type="auto")


def tools_of(request: MessagesRequest) -> ToolRegistry:
    definitions, tools, deferred = request.tools or [], ToolRegistry(), set()
    # The model is not offered the server's search, and so could never find what is deferred to it.
    defers = not any((definition.type or "").startswith(_SEARCH) for definition in definitions)
    for at, definition in enumerate(definitions):
        if tool := _tool(definition, f"tools[{at}]"):
            tools.add(tool)
            deferred |= {tool.name} if defers and definition.defer_loading else set()
    deferred.discard((request.tool_choice or _AUTO).name or "")
    for block, place in _blocks_of(request):
        if block.type in TOOL_CHANGES:
            # It is history, so one that is flawed changes nothing and is no reason to refuse the request.
            with contextlib.suppress(InvalidRequest):
                deferred.discard(_change(tools, block, place))
        elif block.type == "tool_use":
            deferred.discard(block.name or "")
        elif block.type == "tool_result" and isinstance(block.content, list):
            deferred -= {found.tool_name for found in blocks_in(block.content)}
    for name in deferred:
        tools.hide(name)
    return tools


def choice_of(request: MessagesRequest, tools: ToolRegistry) -> ToolChoice:
    choice = request.tool_choice or _AUTO
    if choice.type == "tool":
        return tools.choice("required", [required(choice.name, "tool_choice.name")], parallel=False)
    parallel = not choice.disable_parallel_tool_use and request.parallel_tool_calls is not False
    return tools.choice("required" if choice.type == "any" else choice.type, parallel=parallel)


def _change(tools: ToolRegistry, block: Block, place: str) -> str:
    """Adds or removes a tool, and returns its name."""
    changed = required(block.tool, f"{place}.tool")
    if block.type == "tool_addition" and changed.type == "tool_definition":
        place = f"{place}.tool.definition"
        if not (tool := _tool(required(changed.definition, place), place)):
            return ""
        tools.add(tool, replaces=True)
        name = tool.name
    else:
        name = required(changed.name, f"{place}.tool.name")
    if block.type == "tool_removal":
        tools.hide(name)
    else:
        tools.show(name)
    return name


def _blocks_of(request: MessagesRequest) -> Iterator[tuple[Block, str]]:
    for at, message in enumerate(request.messages):
        if isinstance(message.content, list):
            yield from ((block, f"messages[{at}].content[{index}]") for index, block in enumerate(message.content))


def _tool(definition: ToolDefinition, place: str) -> Tool | None:
    kind = definition.type or "custom"
    if kind.startswith(_SERVER_TOOLS) or "direct" not in (definition.allowed_callers or ["direct"]):
        return None
    if kind == "custom":
        description, schema = definition.description or "", required(definition.input_schema, f"{place}.input_schema")
    elif kind in CLIENT_TOOLS:
        description, schema = CLIENT_TOOLS[kind]
    else:
        known = ", ".join(["custom", *CLIENT_TOOLS])
        raise unsupported(f"{place}.type", f"The model can't use {kind[:100]!r}. The types it can use are {known}.")
    examples = [f"Example: {msgspec.json.encode(example).decode()}" for example in definition.input_examples or ()]
    description = "\n".join(filter(None, [description, *examples]))
    return Tool(required(definition.name, f"{place}.name"), description, packed(schema), bool(definition.strict))
