"""A Chat request as a conversation and turn options."""

from gateway.api.body import missing
from gateway.api.chat.messages import items_of
from gateway.api.chat.request import (
    AllowedToolChoice,
    ChatRequest,
    ChatTool,
    NamedTool,
    ResponseFormat,
)
from gateway.api.fields import EFFORTS, answer_schema, packed
from gateway.api.formats import answer_format
from gateway.api.prefill import without_prefill
from gateway.api.refusals import unsupported
from gateway.api.tools import ToolRegistry
from gateway.core.conversation import Conversation, Effort, JsonFormat, RawInput, Tool
from gateway.core.errors import InvalidRequest
from gateway.core.options import ToolChoice, TurnOptions


def tools_of(request: ChatRequest) -> ToolRegistry:
    for at, tool in enumerate(request.tools or ()):
        if tool.type in ("file_search", "mcp"):
            # Other hosted tools are only left out, but an answer without the caller's own data would look grounded.
            raise unsupported(f"tools[{at}].type", f"Chat Completions can't run {tool.type!r} tools.")
    return ToolRegistry(
        _tool(tool, at) for at, tool in enumerate(request.tools or ()) if tool.type in ("function", "custom")
    )


def conversation_of(request: ChatRequest, tools: ToolRegistry) -> Conversation:
    answer = answer_format(_format(request.response_format), request)
    items, prefill = items_of(request.messages), None
    if _continues(request):
        last = request.messages[-1]
        if last.role != "assistant" or last.tool_calls:
            message = "Only an assistant message without calls can be continued."
            raise InvalidRequest(message, param="continue_final_message")
        items, prefill = without_prefill(items, len(items_of([last])))
    return Conversation(items, tools.offered(), answer, _effort(request), request.verbosity, prefill=prefill)


def _continues(request: ChatRequest) -> bool:
    continues = bool(request.continue_final_message or request.messages[-1].prefix)
    if request.add_generation_prompt is continues:
        message = "'add_generation_prompt' must be false with 'continue_final_message', and true without it."
        raise InvalidRequest(message, param="add_generation_prompt")
    return continues


def options_of(request: ChatRequest, tools: ToolRegistry) -> TurnOptions:
    if request.top_logprobs and not request.logprobs:
        raise InvalidRequest("'top_logprobs' needs 'logprobs' to be true.", param="top_logprobs")
    budget = request.thinking_token_budget
    if request.reasoning and request.reasoning.max_tokens is not None:
        budget = request.reasoning.max_tokens
    return TurnOptions(
        sampling=request.sampling((request.top_logprobs or 0) if request.logprobs else None),
        tool_choice=_tool_choice(request, tools),
        max_tokens=request.max_completion_tokens or request.max_tokens,
        reasoning_budget=budget,
        stop=request.stop_strings(),
        # The older form has no call ids to restore reasoning by.
        keeps_reasoning=not request.functions,
        cache_key=request.prompt_cache_key,
        choices=request.n or 1,
        reports_tokens=bool(
            request.return_token_ids or (request.stream_options and request.stream_options.continuous_usage_stats)
        ),
        is_unbroken=bool(request.return_token_ids),
    )


def _tool(tool: ChatTool, at: int) -> Tool:
    if tool.type == "function" and (function := tool.function):
        return Tool(function.name, function.description or "", packed(function.parameters), bool(function.strict))
    if tool.type == "function" or not tool.custom:
        raise missing(f"tools[{at}].{tool.type}")
    grammar = tool.custom.format and tool.custom.format.grammar
    raw = RawInput(grammar.syntax, grammar.definition) if grammar else RawInput()
    return Tool(tool.custom.name, tool.custom.description or "", raw=raw)


def _tool_choice(request: ChatRequest, tools: ToolRegistry) -> ToolChoice:
    choice, parallel = request.tool_choice, request.parallel_tool_calls is not False
    if isinstance(choice, NamedTool):
        return tools.choice("required", [choice.name], parallel=False)
    if isinstance(choice, AllowedToolChoice):
        allowed = choice.allowed_tools
        return tools.choice(allowed.mode, [tool.name for tool in allowed.tools], parallel=parallel)
    return tools.choice(choice or "auto", parallel=parallel)


def _effort(request: ChatRequest) -> Effort | None:
    template = request.chat_template_kwargs or {}
    for name in template.keys() - {"reasoning_effort", "enable_thinking", "model_identity"}:
        raise unsupported(f"chat_template_kwargs.{name[:100]}")
    reasoning = request.reasoning
    effort = request.reasoning_effort or (reasoning and reasoning.effort) or template.get("reasoning_effort")
    if effort is None:
        return (
            "none" if template.get("enable_thinking") is False or (reasoning and reasoning.enabled is False) else None
        )
    if str(effort) not in EFFORTS:
        param = "chat_template_kwargs.reasoning_effort"
        raise InvalidRequest(f"Invalid value for '{param}': it must be one of {', '.join(EFFORTS)}.", param=param)
    return EFFORTS[effort]


def _format(given: ResponseFormat | None) -> JsonFormat | None:
    if given is None or given.type == "text":
        return None
    if given.type == "json_schema" and (details := given.json_schema):
        return JsonFormat(answer_schema(details.schema_), details.name or "response", details.description or "")
    if given.type == "json_schema" and given.schema_ is None:
        raise missing("response_format.json_schema")
    return JsonFormat(answer_schema(given.schema_))
