"""`POST /v1/chat/completions`."""

from collections.abc import AsyncGenerator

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
from gateway.core.visit import Visit
from gateway.routing.catalog import ModelFinder
from gateway.turn.plan import Plan, Planner, Preview
from gateway.turn.run import stream_turn, whole_turn


def routes(planner: Planner, catalog: ModelFinder) -> APIRouter:
    router = APIRouter()

    async def complete(chat: ChatRequest, visit: Visit) -> Response:
        plan = await planned(chat, planner, catalog, visit)
        if chat.stream:
            return event_stream(await Started.of(streamed(chat, plan)), error_event)
        choices = plan.options.choices
        turns = await all_of([whole_turn(plan, index, choices) for index in range(choices)])
        return json_response(whole_reply(turns, plan.model.name, _style(chat, plan)))

    @router.post("/v1/chat/completions", openapi_extra=documented_body(ChatRequest))
    async def create_chat_completion(request: Request) -> Response:
        return await respond(request, complete(await read_body(request, ChatRequest), visit_of(request)))

    return router


async def planned(chat: ChatRequest, planner: Planner, catalog: ModelFinder, visit: Visit) -> Plan:
    conversation, options = conversation_of(chat), options_of(chat, visit.caller.owner)
    return await planner.plan(visit, await catalog.find(visit, chat.model), conversation, options)


async def preview(chat: ChatRequest, planner: Planner, catalog: ModelFinder, visit: Visit) -> Preview:
    conversation, options = conversation_of(chat), options_of(chat, visit.caller.owner)
    return await planner.preview(visit, await catalog.find(visit, chat.model), conversation, options)


def streamed(chat: ChatRequest, plan: Plan) -> AsyncGenerator[bytes]:
    include_usage = bool(chat.stream_options and chat.stream_options.include_usage)
    turns = [stream_turn(plan, index) for index in range(plan.options.choices)]
    return stream_reply(turns, plan.model.name, _style(chat, plan), include_usage)


def _style(chat: ChatRequest, plan: Plan) -> Style:
    hide_reasoning = chat.include_reasoning is False or (chat.reasoning and chat.reasoning.exclude)
    field = None if hide_reasoning else plan.planner.settings.reasoning_field
    return Style(field, bool(chat.functions), bool(chat.logprobs), plan.raw_functions)
