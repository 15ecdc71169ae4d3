"""`POST /v1/chat/completions`."""

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from gateway.api.body import documented_body, read_body
from gateway.api.chat.deltas import Style
from gateway.api.chat.lowering import conversation_of, options_of
from gateway.api.chat.reply import error_event, stream_reply, whole_reply
from gateway.api.chat.request import ChatRequest
from gateway.api.delivery import Started, all_of, event_stream, respond
from gateway.api.errors import json_response
from gateway.api.reception import visit_of
from gateway.settings import Settings
from gateway.turn.catalog import Catalog
from gateway.turn.plan import Planner
from gateway.turn.run import stream_turn, whole_turn
from gateway.visit import Visit


def routes(settings: Settings, planner: Planner, catalog: Catalog) -> APIRouter:
    router = APIRouter()

    async def complete(chat: ChatRequest, visit: Visit) -> Response:
        conversation, options = conversation_of(chat), options_of(chat, visit.caller.owner)
        model = await catalog.find(visit, chat.model)
        plan = await planner.plan(visit, model, conversation, options)
        hide_reasoning = chat.include_reasoning is False or (chat.reasoning and chat.reasoning.exclude)
        style = Style(
            None if hide_reasoning else settings.reasoning_field,
            bool(chat.functions),
            bool(chat.logprobs),
            plan.raw_functions,
        )
        choices = range(options.choices)
        if chat.stream:
            include_usage = bool(chat.stream_options and chat.stream_options.include_usage)
            chunks = stream_reply([stream_turn(plan, index) for index in choices], model.name, style, include_usage)
            return event_stream(await Started.of(chunks), error_event)
        turns = await all_of([whole_turn(plan, index, len(choices)) for index in choices])
        return json_response(whole_reply(turns, model.name, style))

    @router.post("/v1/chat/completions", openapi_extra=documented_body(ChatRequest))
    async def create_chat_completion(request: Request) -> Response:
        return await respond(request, complete(await read_body(request, ChatRequest), visit_of(request)))

    return router
