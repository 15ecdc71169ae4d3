"""A Responses request as a conversation and turn options, and as the fields that its response echoes."""

import time

from gateway.api.body import missing
from gateway.api.fields import EFFORTS, Json, answer_schema
from gateway.api.formats import answer_format
from gateway.api.responses.request import Reasoning, ResponsesRequest, TextFormat, TextOptions
from gateway.api.responses.toolset import Toolset
from gateway.core.conversation import Conversation, Instruction, Item, JsonFormat
from gateway.core.errors import InvalidRequest
from gateway.core.options import TurnOptions

_NO_REASONING, _PLAIN_TEXT = Reasoning(), TextOptions(format=None)


def check(request: ResponsesRequest) -> None:
    if request.previous_response_id and request.conversation_id:
        raise InvalidRequest("Give 'previous_response_id' or 'conversation', not both.", param="conversation")
    for name in ("background", "conversation"):
        if getattr(request, name) and not request.is_stored:
            raise InvalidRequest(f"'{name}' needs the response to be stored, but 'store' is false.", param=name)


def conversation_of(request: ResponsesRequest, items: list[Item], toolset: Toolset) -> Conversation:
    reasoning, text = request.reasoning or _NO_REASONING, request.text or _PLAIN_TEXT
    instructions = filter(None, [request.instructions, *(offer.note for offer in toolset.offers)])
    return Conversation(
        items=[*map(Instruction, instructions), *items],
        tools=toolset.tools,
        format=answer_format(_format(text.format), request.structured_outputs),
        effort=EFFORTS.get(reasoning.effort or ""),
        verbosity=text.verbosity,
        keep_reasoning=reasoning.context == "all_turns",
    )


def options_of(
    request: ResponsesRequest, toolset: Toolset, response_id: str, most_tool_calls: int, tool_thread: str
) -> TurnOptions:
    budget = (request.reasoning or _NO_REASONING).max_tokens
    logprobs = bool(request.top_logprobs) or "message.output_text.logprobs" in (request.include or ())
    return TurnOptions(
        sampling=request.sampling((request.top_logprobs or 0) if logprobs else None),
        tool_choice=toolset.choice(),
        max_tokens=request.max_output_tokens,
        reasoning_budget=request.thinking_token_budget if budget is None else budget,
        stop=request.stop_strings(),
        truncate=request.truncation == "auto",
        response_id=response_id if request.is_stored else None,
        cache_key=request.prompt_cache_key,
        max_tool_calls=most_tool_calls
        if request.max_tool_calls is None
        else min(most_tool_calls, request.max_tool_calls),
        tool_thread=tool_thread,
    )


def opening_response(request: ResponsesRequest, response_id: str, model: str, effort: str, toolset: Toolset) -> Json:
    reasoning, text, choice = request.reasoning or _NO_REASONING, request.text or _PLAIN_TEXT, request.tool_choice
    sampling = request.sampling()
    if choice is not None and not isinstance(choice, str):
        mode = {"mode": "auto", "tools": []} if choice.type == "allowed_tools" else {}
        echoed_choice: str | Json = mode | choice.model_dump(exclude_none=True)
    else:
        echoed_choice = choice or "auto"
    return {
        "id": response_id,
        "object": "response",
        "created_at": int(time.time()),
        "completed_at": None,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "model": model,
        "output": [],
        "usage": None,
        "background": bool(request.background),
        "conversation": {"id": request.conversation_id} if request.conversation_id else None,
        "metadata": request.metadata or {},
        "parallel_tool_calls": request.parallel_tool_calls is not False,
        "reasoning": {
            "effort": EFFORTS.get(reasoning.effort or "", effort),
            "context": "all_turns" if reasoning.context == "all_turns" else "current_turn",
            "summary": None if reasoning.summary == "none" else reasoning.summary,
        },
        "service_tier": "default",
        "store": request.is_stored,
        "text": {"format": _echoed_format(text.format), "verbosity": text.verbosity or "medium"},
        "tool_choice": echoed_choice,
        "tools": toolset.echo,
        "top_logprobs": request.top_logprobs or 0,
        "truncation": request.truncation or "disabled",
        **{name: getattr(sampling, name) for name in ("temperature", "top_p", "presence_penalty", "frequency_penalty")},
        **{name: getattr(request, name) for name in ("instructions", "previous_response_id", "max_output_tokens")},
        **{
            name: getattr(request, name) for name in ("max_tool_calls", "prompt_cache_key", "safety_identifier", "user")
        },
    }


def _format(given: TextFormat | None) -> JsonFormat | None:
    if given is None or given.type == "text":
        return None
    if given.type == "json_object":
        return JsonFormat()
    if given.schema_ is None:
        raise missing("text.format.schema")
    return JsonFormat(answer_schema(given.schema_), given.name or "response", given.description or "")


def _echoed_format(given: TextFormat | None) -> Json:
    if given is None or given.type != "json_schema":
        return {"type": given.type if given else "text"}
    details = {"name": given.name or "response", "description": given.description, "strict": bool(given.strict)}
    return {"type": "json_schema", **details, "schema": given.schema_}
