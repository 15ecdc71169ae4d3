"""A Messages request as a conversation and turn options."""

from gateway.api.body import required
from gateway.api.fields import EFFORTS, answer_schema
from gateway.api.formats import answer_format
from gateway.api.messages.content import blocks_in
from gateway.api.messages.context_edits import clearing_of
from gateway.api.messages.errors import ThreadUnsupported
from gateway.api.messages.history import assistant_items, items_of
from gateway.api.messages.request import MessagesRequest
from gateway.api.messages.signatures import Signer
from gateway.api.messages.tools import choice_of
from gateway.api.prefill import without_prefill
from gateway.api.refusals import unsupported
from gateway.api.tools import ToolRegistry
from gateway.core.conversation import Conversation, Effort, JsonFormat
from gateway.core.errors import InvalidRequest
from gateway.core.options import TurnOptions


def conversation_of(request: MessagesRequest, tools: ToolRegistry, signer: Signer) -> Conversation:
    _check(request)
    answer = answer_format(_format(request), request)
    last = request.messages[-1]
    own_items = len(list(assistant_items(blocks_in(last.content), signer))) if last.role == "assistant" else 0
    items, prefill = without_prefill(items_of(request, signer), own_items)
    return Conversation(items, tools.offered(), answer, _effort(request), prefill=prefill)


def options_of(request: MessagesRequest, tools: ToolRegistry) -> TurnOptions:
    budget = request.thinking.budget_tokens if request.thinking else None
    return TurnOptions(
        sampling=request.sampling(),
        tool_choice=choice_of(request, tools),
        # An engine fills its cache only on the way to a token.
        max_tokens=1 if request.max_tokens == 0 else request.max_tokens,
        reasoning_budget=request.thinking_token_budget if budget is None else budget,
        stop=tuple(filter(None, request.stop_sequences or ())) or request.stop_strings(),
        counts_overflow=True,
        clearing=clearing_of(request),
        cache_key=request.prompt_cache_key,
    )


def _check(request: MessagesRequest) -> None:
    if request.thread is not None:
        raise ThreadUnsupported()
    # Earlier messages are history, which the client can't change by changing this request.
    last, place = request.messages[-1], f"messages[{len(request.messages) - 1}].content"
    for at, block in enumerate(blocks_in(last.content if last.role == "system" else required(last.content, place))):
        if isinstance(block.citations, dict) and block.citations.get("enabled"):
            raise unsupported(f"{place}[{at}].citations", "This model writes no citations.")
    if request.output_config and request.output_config.task_budget:
        raise unsupported("output_config.task_budget", "Use 'max_tokens' or 'thinking.budget_tokens'.")


def _effort(request: MessagesRequest) -> Effort | None:
    if request.thinking and request.thinking.is_off:
        return "none"
    configs = [request.output_config, *(message.output_config for message in request.messages)]
    efforts = [config.effort for config in configs if config and config.effort]
    return EFFORTS[efforts[-1]] if efforts else None


def _format(request: MessagesRequest) -> JsonFormat | None:
    given = request.output_config.format if request.output_config else None
    if given and request.output_format:
        raise InvalidRequest("Give 'output_config.format' or 'output_format', not both.", param="output_format")
    given = given or request.output_format
    return JsonFormat(answer_schema(given.schema_)) if given else None
