"""`POST /v1/messages` and `POST /v1/messages/count_tokens`."""

from typing import Literal

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from gateway.api.body import documented_body, read_body
from gateway.api.delivery import Started, event_stream, respond
from gateway.api.errors import json_response
from gateway.api.messages.errors import PromptTooLong
from gateway.api.messages.lowering import conversation_of, options_of, refuse_prefill
from gateway.api.messages.reply import error_event, ping, stream_reply, whole_reply
from gateway.api.messages.request import MessagesRequest, Thinking
from gateway.api.messages.signatures import Signer
from gateway.api.messages.writer import Style
from gateway.api.reception import visit_of
from gateway.core.errors import ContextOverflow
from gateway.core.visit import Visit
from gateway.routing.catalog import ModelFinder
from gateway.store.encryption import Cipher
from gateway.turn.plan import Plan, Planner, Preview
from gateway.turn.run import stream_turn, whole_turn

PATH = "/v1/messages"


def routes(planner: Planner, catalog: ModelFinder, cipher: Cipher) -> APIRouter:
    router = APIRouter()

    async def complete(body: MessagesRequest, visit: Visit) -> Response:
        signer = Signer(cipher, visit.caller.owner)
        plan = await _planned(body, planner, catalog, signer, visit)
        style = _style(body, plan, signer)
        if body.stream:
            return event_stream(await Started.of(stream_reply(stream_turn(plan, 0), style)), error_event, ping)
        return json_response(whole_reply(await whole_turn(plan, 0, 1), style))

    @router.post(PATH, openapi_extra=documented_body(MessagesRequest))
    async def create_message(request: Request) -> Response:
        return await respond(request, complete(await read_body(request, MessagesRequest), visit_of(request)))

    @router.post(f"{PATH}/count_tokens", openapi_extra=documented_body(MessagesRequest))
    async def count_message_tokens(request: Request) -> Response:
        counted = await preview(await read_body(request, MessagesRequest), planner, catalog, cipher, visit_of(request))
        return json_response({"input_tokens": counted.prompt.count})

    return router


async def preview(
    body: MessagesRequest, planner: Planner, catalog: ModelFinder, cipher: Cipher, visit: Visit
) -> Preview:
    owner = visit.caller.owner
    conversation, options = conversation_of(body, Signer(cipher, owner)), options_of(body, owner)
    return await planner.preview(visit, await catalog.find(visit, body.model), conversation, options)


async def _planned(body: MessagesRequest, planner: Planner, catalog: ModelFinder, signer: Signer, visit: Visit) -> Plan:
    conversation, options = conversation_of(body, signer), options_of(body, signer.owner)
    refuse_prefill(body)
    model = await catalog.find(visit, body.model)
    try:
        return await planner.plan(visit, model, conversation, options)
    except ContextOverflow:
        # The size tells a client how much it must drop.
        counted = await planner.preview(visit, model, conversation, options)
        raise PromptTooLong(counted.prompt.count, model.context_length) from None


def _style(body: MessagesRequest, plan: Plan, signer: Signer) -> Style:
    room = plan.model.context_length - plan.prompt.count
    fits = body.max_tokens is not None and body.max_tokens <= room
    return Style(
        model=plan.model.name,
        prompt_tokens=plan.prompt.count,
        signer=signer,
        thinking=_display(body.thinking),
        limit="max_tokens" if fits else "model_context_window_exceeded",
        only_warms_cache=body.max_tokens == 0,
    )


def _display(thinking: Thinking | None) -> Literal["shown", "sealed", "absent"]:
    """Code that never asked for thinking takes the first block for the answer."""
    if thinking is None or thinking.is_off:
        return "absent"
    return "shown" if thinking.display in (None, "summarized") else "sealed"
