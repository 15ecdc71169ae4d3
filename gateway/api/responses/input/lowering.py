"""Reads a request as a conversation and turn options, and as the fields that its response echoes."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from gateway.api.body import missing
from gateway.api.fields import EFFORTS, Json, answer_schema
from gateway.api.formats import answer_format
from gateway.api.responses.shapes.base import of_type
from gateway.api.responses.shapes.items import (
    AnyItem,
    Compaction,
    CompactionTrigger,
    ConfigurationUpdate,
    Message,
    ReasoningItem,
    TextFormat,
    TextOptions,
)
from gateway.api.responses.shapes.request import ReasoningOptions, ResponsesRequest
from gateway.api.responses.shapes.response import Response
from gateway.api.responses.shapes.tools import ToolChoice
from gateway.api.responses.tools.toolset import Toolset
from gateway.core import options
from gateway.core.conversation import Conversation, Instruction, Item, JsonFormat
from gateway.core.errors import InvalidRequest

_UNFINISHED = ("in_progress", "incomplete")
_NO_REASONING, _PLAIN_TEXT = ReasoningOptions(), TextOptions()


def check(request: ResponsesRequest) -> None:
    if request.previous_response_id and request.conversation_id:
        raise InvalidRequest("Give 'previous_response_id' or 'conversation', not both.", param="conversation")
    for name in ("background", "conversation"):
        if getattr(request, name) and not request.is_stored:
            raise InvalidRequest(f"'{name}' needs the response to be stored, but 'store' is false.", param=name)


def asks_for_compaction(inputs: Sequence[AnyItem]) -> bool:
    """A trigger that a summary follows is only history."""
    marks = of_type(inputs, Compaction, CompactionTrigger)
    return bool(marks) and isinstance(marks[-1], CompactionTrigger)


def ends_unfinished(inputs: Sequence[AnyItem]) -> bool:
    """Says whether the model is to continue the last item, as it is on vLLM."""
    last = inputs[-1] if inputs else None
    if isinstance(last, Message) and last.role == "assistant":
        return last.status in _UNFINISHED and bool(last.content)
    return isinstance(last, ReasoningItem) and last.status in _UNFINISHED and bool(last.content)


def conversation_of(
    request: ResponsesRequest, history: Sequence[AnyItem], items: list[Item], toolset: Toolset
) -> Conversation:
    reasoning, text = request.reasoning or _NO_REASONING, request.text or _PLAIN_TEXT
    effort, text_format = EFFORTS.get(reasoning.effort or ""), text.format
    for update in of_type(history, ConfigurationUpdate):
        # Codex passes on any name for an effort.
        effort = EFFORTS.get((update.reasoning and update.reasoning.effort) or "", effort)
        text_format = (update.text and update.text.format) or text_format
    return Conversation(
        items=[*map(Instruction, filter(None, [request.instructions, *toolset.notes])), *items],
        tools=toolset.offered(),
        format=answer_format(_format(text_format), request),
        effort=effort,
        verbosity=text.verbosity,
        keep_reasoning=reasoning.context == "all_turns",
    )


def options_of(request: ResponsesRequest, toolset: Toolset, response_id: str, most_calls: int) -> options.TurnOptions:
    budget, included = (request.reasoning or _NO_REASONING).max_tokens, request.include or ()
    logprobs = bool(request.top_logprobs) or "message.output_text.logprobs" in included
    management = request.context_management
    return options.TurnOptions(
        sampling=request.sampling((request.top_logprobs or 0) if logprobs else None),
        tool_choice=toolset.choice(),
        max_tokens=request.max_output_tokens,
        reasoning_budget=request.thinking_token_budget if budget is None else budget,
        stop=request.stop_strings(),
        reports_tokens=bool(request.stream_options and request.stream_options.continuous_usage_stats),
        truncate=request.truncation == "auto",
        compaction=options.Compaction(management[0].compact_threshold) if management else None,
        # Such a client keeps the reasoning itself, and wants nothing to stay here.
        keeps_reasoning=request.is_stored or "reasoning.encrypted_content" not in included,
        response_id=response_id if request.is_stored else None,
        cache_key=request.prompt_cache_key,
        max_tool_calls=most_calls if request.max_tool_calls is None else min(most_calls, request.max_tool_calls),
    )


def opening_response(
    request: ResponsesRequest, response_id: str, model: str, effort: str, toolset: Toolset
) -> Response:
    reasoning, text, choice = request.reasoning or _NO_REASONING, request.text or _PLAIN_TEXT, request.tool_choice
    sampling = request.sampling()
    if isinstance(choice, ToolChoice) and choice.type == "allowed_tools":
        choice = replace(choice, mode=choice.mode or "auto", tools=choice.tools or [])
    return Response(
        id=response_id,
        created_at=int(time.time()),
        model=model,
        background=bool(request.background),
        conversation={"id": request.conversation_id} if request.conversation_id else None,
        instructions=request.instructions,
        max_output_tokens=request.max_output_tokens,
        max_tool_calls=request.max_tool_calls,
        metadata=request.metadata or {},
        parallel_tool_calls=request.parallel_tool_calls is not False,
        previous_response_id=request.previous_response_id,
        prompt_cache_key=request.prompt_cache_key,
        reasoning={
            "effort": effort,
            "context": "all_turns" if reasoning.context == "all_turns" else "current_turn",
            "summary": None if reasoning.summary == "none" else reasoning.summary,
        },
        safety_identifier=request.safety_identifier,
        store=request.is_stored,
        text={"format": _echoed_format(text.format), "verbosity": text.verbosity or "medium"},
        tool_choice=choice or "auto",
        tools=toolset.echo,
        truncation=request.truncation or "disabled",
        user=request.user,
        temperature=sampling.temperature,
        top_p=sampling.top_p,
        top_logprobs=request.top_logprobs or 0,
        presence_penalty=sampling.presence_penalty,
        frequency_penalty=sampling.frequency_penalty,
    )


def _format(given: TextFormat | None) -> JsonFormat | None:
    if given is None or given.type == "text":
        return None
    if given.type == "json_object":
        return JsonFormat()
    if given.schema is None:
        raise missing("text.format.schema")
    return JsonFormat(answer_schema(given.schema), given.name or "response", given.description or "")


def _echoed_format(given: TextFormat | None) -> Json:
    if given is None or given.type != "json_schema":
        return {"type": given.type if given else "text"}
    details = {"name": given.name or "response", "description": given.description, "strict": bool(given.strict)}
    return {"type": "json_schema", **details, "schema": given.schema}
