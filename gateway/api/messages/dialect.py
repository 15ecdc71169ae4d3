"""Messages, as the pipeline meets it."""

from functools import partial

from msgspec.structs import replace

from gateway.api.body import QUICK_MESSAGES
from gateway.api.dialect import Lowered
from gateway.api.fields import Thinking
from gateway.api.messages.context_edits import applied_edits
from gateway.api.messages.errors import error_body
from gateway.api.messages.history import sent_back
from gateway.api.messages.lowering import conversation_of, options_of
from gateway.api.messages.reply import MessagesReply
from gateway.api.messages.request import MessagesRequest
from gateway.api.messages.signatures import Signer
from gateway.api.messages.tools import tools_of
from gateway.api.messages.writer import MessageStyle, ThinkingDisplay
from gateway.core.context import RequestContext
from gateway.core.tasks import off_loop_if
from gateway.store.encryption import Cipher
from gateway.turn.runner import Turns


class MessagesDialect:
    """Speaks Anthropic's Messages API."""

    name = "messages"
    path = "/v1/messages"
    request_type = MessagesRequest
    error_body = staticmethod(error_body)

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    async def lower(self, request: MessagesRequest, context: RequestContext) -> Lowered[MessagesReply]:
        signer = Signer(self._cipher, context.caller.owner)
        return await off_loop_if(len(request.messages) > QUICK_MESSAGES, partial(self._lower, request, signer))

    def _lower(self, request: MessagesRequest, signer: Signer) -> Lowered[MessagesReply]:
        tools = tools_of(request)

        def reply(model: str, turns: Turns) -> MessagesReply:
            plan = turns.plan
            fits = request.max_tokens is not None and request.max_tokens <= plan.context_length - plan.prompt.count
            style = MessageStyle(
                model=model,
                prompt_tokens=plan.prompt.count,
                signer=signer,
                thinking=_display(request.thinking),
                limit="max_tokens" if fits else "model_context_window_exceeded",
                only_warms_cache=request.max_tokens == 0,
                edits=applied_edits(plan.cleared),
            )
            return MessagesReply(style, turns)

        conversation = conversation_of(request, tools, signer)
        as_history = partial(sent_back, shows_thinking=_display(request.thinking) != "absent")
        return Lowered(conversation, replace(options_of(request, tools), sent_back=as_history), reply)


def _display(thinking: Thinking | None) -> ThinkingDisplay:
    """Code that never asked for thinking takes the first block for the answer."""
    if thinking is None or thinking.is_off:
        return "absent"
    return "encrypted" if thinking.is_hidden else "shown"
