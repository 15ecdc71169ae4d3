"""A Chat request as a conversation and turn options."""

from typing import Any

import msgspec

from gateway.api.chat.messages import items_of
from gateway.api.chat.refusals import refuse_unsupported
from gateway.api.chat.request import AllowedToolChoice, ChatRequest, FunctionName, NamedTool, Schema, StructuredOutputs
from gateway.conversation import ChoiceFormat, Conversation, Effort, Format, JsonFormat, RegexFormat, Tool
from gateway.errors import InvalidRequest, Unsupported
from gateway.options import Sampling, ToolChoice, TurnOptions

_EFFORTS: dict[str, Effort] = {
    "none": "none",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}


def conversation_of(request: ChatRequest) -> Conversation:
    refuse_unsupported(request.model_extra or {})
    if request.tools and request.functions:
        raise InvalidRequest("Give 'tools' or the older 'functions', not both.", param="functions")
    functions = request.functions or [tool.function for tool in request.tools or ()]
    tools = [Tool(each.name, each.description or "", _packed(each.parameters), bool(each.strict)) for each in functions]
    return Conversation(items_of(request.messages), tuple(tools), _format(request), _effort(request), request.verbosity)


def options_of(request: ChatRequest) -> TurnOptions:
    stop = [request.stop] if isinstance(request.stop, str) else request.stop or []
    budget = request.thinking_token_budget
    if request.reasoning and request.reasoning.max_tokens is not None:
        budget = request.reasoning.max_tokens
    return TurnOptions(
        sampling=_sampling(request),
        tool_choice=_tool_choice(request),
        max_tokens=request.max_completion_tokens or request.max_tokens,
        reasoning_budget=budget,
        stop=tuple(filter(None, stop)),
    )


def _sampling(request: ChatRequest) -> Sampling:
    if request.top_logprobs and not request.logprobs:
        raise InvalidRequest("'top_logprobs' needs 'logprobs' to be true.", param="top_logprobs")
    return Sampling(
        temperature=1.0 if request.temperature is None else request.temperature,
        top_p=1.0 if request.top_p is None else request.top_p,
        top_k=max(0, request.top_k or 0),
        min_p=request.min_p or 0.0,
        presence_penalty=request.presence_penalty or 0.0,
        frequency_penalty=request.frequency_penalty or 0.0,
        repetition_penalty=request.repetition_penalty or request.repeat_penalty or 1.0,
        # To vLLM's and llama.cpp's users, -1 is no seed.
        seed=None if request.seed == -1 else request.seed,
        logit_bias=request.logit_bias,
        top_logprobs=(request.top_logprobs or 0) if request.logprobs else None,
    )


def _tool_choice(request: ChatRequest) -> ToolChoice:
    choice = request.tool_choice or request.function_call
    # A reply in the older form has room for one call.
    parallel = request.parallel_tool_calls is not False and not request.functions
    if isinstance(choice, NamedTool | FunctionName):
        name = choice.function.name if isinstance(choice, NamedTool) else choice.name
        return ToolChoice(frozenset([name]), required=True, parallel=False)
    if isinstance(choice, AllowedToolChoice):
        names = frozenset(tool.function.name for tool in choice.allowed_tools.tools)
        return ToolChoice(names, choice.allowed_tools.mode == "required", parallel)
    return ToolChoice(frozenset() if choice == "none" else None, choice == "required", parallel)


def _effort(request: ChatRequest) -> Effort | None:
    template = request.chat_template_kwargs or {}
    for name in template.keys() - {"reasoning_effort", "enable_thinking"}:
        param = f"chat_template_kwargs.{name[:100]}"
        raise Unsupported(f"Unsupported parameter: '{param}'.", param=param)
    reasoning = request.reasoning
    effort = request.reasoning_effort or (reasoning and reasoning.effort) or template.get("reasoning_effort")
    if effort is None:
        return (
            "none" if template.get("enable_thinking") is False or (reasoning and reasoning.enabled is False) else None
        )
    if str(effort) not in _EFFORTS:
        param = "chat_template_kwargs.reasoning_effort"
        raise InvalidRequest(f"Invalid value for '{param}': it must be one of {', '.join(_EFFORTS)}.", param=param)
    return _EFFORTS[effort]


def _format(request: ChatRequest) -> Format | None:
    formats = _structured_outputs(request.structured_outputs) if request.structured_outputs else []
    if (given := request.response_format) and given.type != "text":
        if details := given.json_schema if given.type == "json_schema" else None:
            formats.append(JsonFormat(_packed(details.schema_), details.name or "response", details.description or ""))
        elif given.type == "json_schema" and given.schema_ is None:
            param = "response_format.json_schema"
            raise InvalidRequest(f"Missing required parameter: '{param}'.", param=param)
        else:
            formats.append(JsonFormat(_packed(given.schema_)))
    if len(formats) > 1:
        message = "Give one constraint only, in 'response_format' or in 'structured_outputs'."
        raise InvalidRequest(message, param="structured_outputs")
    return formats[0] if formats else None


def _structured_outputs(given: StructuredOutputs) -> list[Format]:
    for name, value in (given.model_extra or {}).items():
        if value:
            param = f"structured_outputs.{name[:100]}"
            raise Unsupported(f"Unsupported parameter: '{param}'. Use json, json_object, regex or choice.", param=param)
    formats: list[Format] = []
    if given.json_ is not None:
        formats.append(
            JsonFormat(_packed(_schema_in_text(given.json_) if isinstance(given.json_, str) else given.json_))
        )
    if given.json_object:
        formats.append(JsonFormat())
    if given.regex:
        formats.append(RegexFormat(given.regex))
    if given.choice:
        formats.append(ChoiceFormat(tuple(given.choice)))
    return formats


def _schema_in_text(text: str) -> Schema:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        param = "structured_outputs.json"
        raise InvalidRequest(f"Invalid value for '{param}': {error}.", param=param) from None


def _packed(schema: Schema | None) -> bytes | None:
    return msgspec.json.encode(schema) if schema else None
