"""Chat Completions, as the pipeline meets it."""

from functools import partial

from msgspec.structs import replace

from gateway.api.body import QUICK_MESSAGES
from gateway.api.chat import legacy
from gateway.api.chat.deltas import ChatStyle
from gateway.api.chat.lowering import conversation_of, options_of, tools_of
from gateway.api.chat.messages import sent_back
from gateway.api.chat.reply import ChatReply
from gateway.api.chat.request import ChatRequest
from gateway.api.dialect import Lowered
from gateway.api.errors import error_body
from gateway.api.logprobs import entry_of
from gateway.config import Settings
from gateway.core.context import RequestContext
from gateway.core.tasks import off_loop_if


class ChatDialect:
    """Speaks OpenAI's Chat Completions API."""

    name = "chat"
    path = "/v1/chat/completions"
    request_type = ChatRequest
    error_body = staticmethod(error_body)

    def __init__(self, settings: Settings) -> None:
        self._reasoning_field = settings.reasoning_field

    async def lower(self, request: ChatRequest, context: RequestContext) -> Lowered[ChatReply]:
        return await off_loop_if(len(request.messages) > QUICK_MESSAGES, partial(self._lower, request))

    def _lower(self, request: ChatRequest) -> Lowered[ChatReply]:
        reply_type = legacy.LegacyReply if request.functions else ChatReply
        legacy.upgrade(request)
        tools = tools_of(request)
        conversation = conversation_of(request, tools)
        hides_reasoning = request.include_reasoning is False or (request.reasoning and request.reasoning.exclude)
        style = ChatStyle(
            reasoning_field=None if hides_reasoning else self._reasoning_field,
            custom_tools=frozenset([tool.name for tool in conversation.tools if tool.raw]),
            logprob_entry=partial(entry_of, names_ids=bool(request.return_tokens_as_token_ids))
            if request.logprobs
            else None,
            token_ids=bool(request.return_token_ids),
            stream_options=request.stream_options,
        )
        as_history = partial(sent_back, shows_reasoning=not hides_reasoning, has_call_ids=not request.functions)
        options = replace(options_of(request, tools), sent_back=as_history)
        return Lowered(conversation, options, partial(reply_type, style))
