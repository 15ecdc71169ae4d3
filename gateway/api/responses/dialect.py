"""Responses, as the pipeline meets it."""

import asyncio
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from gateway.api.body import missing
from gateway.api.dialect import Lowered
from gateway.api.errors import error_body
from gateway.api.fields import Json
from gateway.api.responses import compaction, hosted_items, lowering
from gateway.api.responses.history import REASONING, conversation_items
from gateway.api.responses.hosted import Offer, offers_for
from gateway.api.responses.items import resolved, storable
from gateway.api.responses.reply import ResponsesReply
from gateway.api.responses.request import ResponsesRequest
from gateway.api.responses.toolset import Toolset
from gateway.api.responses.writer import ResponseWriter
from gateway.config import Settings
from gateway.core.context import RequestContext
from gateway.core.object_ids import new_id
from gateway.core.options import Compaction, TurnOptions
from gateway.jobs.response_job import ResponseJob
from gateway.jobs.responses import RunningResponses
from gateway.store.responses import Origin
from gateway.store.store import Store
from gateway.tools.toolbox import Server
from gateway.turn.restoration import KeptCall, kept_calls
from gateway.turn.runner import Turns

_QUICK_ITEMS = 1000


class ResponsesDialect(Struct, frozen=True):
    """Speaks OpenAI's Responses API. Other routes than the plain one use a copy with some of the last fields set."""

    settings: Settings
    store: Store
    servers: dict[str, Server]
    running: RunningResponses
    # The response is only a summary of the input. The client keeps that, so nothing is stored.
    only_compacts: bool = False
    generates: bool = True
    # The items of a previous response that is at hand and not stored, as on a WebSocket.
    earlier: list[Json] | None = None

    name = "responses"
    path = "/v1/responses"
    request_type = ResponsesRequest
    error_body = staticmethod(error_body)

    async def lower(self, request: ResponsesRequest, context: RequestContext) -> Lowered[ResponsesReply]:
        lowering.check(request)
        owner, earlier = context.caller.owner, self.earlier
        origin = Origin(owner, await resolved(request.input, self.store, owner))
        if earlier is None:
            earlier, origin = await self._stored_items(request, origin)
        items = [*earlier, *(item for item in origin.inputs if item["type"] != "compaction_trigger")]
        offers = await offers_for(request.tools or (), self.servers, context.caller)
        calls = [hosted_items.call_id_of(item) for item in items if item["type"] in ("web_search_call", "mcp_call")]
        kept = await kept_calls(calls, self.store.reasoning, owner)
        lower = partial(self._lower, request, context, origin, items, offers, kept)
        # What comes from the store has no limit on its size.
        return await asyncio.to_thread(lower) if earlier or len(items) > _QUICK_ITEMS else lower()

    async def _stored_items(self, request: ResponsesRequest, origin: Origin) -> tuple[list[Json], Origin]:
        if conversation_id := request.conversation_id:
            items, length = await self.store.conversations.history(origin.owner, conversation_id)
            return items, replace(
                origin, conversation_id=conversation_id, conversation_length=length, conversation_items=len(items)
            )
        if parent_id := request.previous_response_id:
            return await self.store.responses.history(origin.owner, parent_id), replace(origin, parent_id=parent_id)
        return [], origin

    def _lower(
        self,
        request: ResponsesRequest,
        context: RequestContext,
        origin: Origin,
        items: list[Json],
        offers: dict[int, Offer],
        kept: dict[str, KeptCall],
    ) -> Lowered[ResponsesReply]:
        settings, cipher, owner = self.settings, self.store.cipher, origin.owner
        toolset, response_id, thread = Toolset(request, items, offers), new_id("resp"), ""
        if offers:
            container = next((offer.container for offer in toolset.offers if offer.container), None)
            thread = hosted_items.thread_in(items, kept, container) or new_id("", "")
        conversation = lowering.conversation_of(request, conversation_items(items, kept, cipher, owner), toolset)
        options = self._options(
            request, origin, lowering.options_of(request, toolset, response_id, settings.max_tool_calls, thread)
        )

        def reply(model: str, turns: Turns) -> ResponsesReply:
            # Only here, since the tokens of such a request can still be counted.
            if self.generates and not conversation.items:
                raise missing("input")
            hosted = None
            if offers and not options.only_compacts:
                hosted = hosted_items.Hosted(toolset.offers, items, kept, thread, conversation.format is not None)
            writer = ResponseWriter(
                lowering.opening_response(request, response_id, model, settings.reasoning_effort, toolset),
                toolset,
                hosted,
                lambda text: cipher.to_blob(text.encode(), REASONING, owner),
                settings.reasoning_events == "open-responses",
            )
            is_stored = request.is_stored and not self.only_compacts
            job = ResponseJob(
                context,
                writer,
                turns if self.generates else None,
                partial(compaction.summary_item, cipher, owner),
                self.store.responses,
                replace(origin, inputs=storable(origin.inputs)) if is_stored else None,
            )
            in_background = bool(request.background) and not self.only_compacts
            return ResponsesReply(job, writer, items, self.running, in_background=in_background)

        return Lowered(conversation if self.generates else replace(conversation, items=[]), options, reply)

    def _options(self, request: ResponsesRequest, origin: Origin, options: TurnOptions) -> TurnOptions:
        management = request.context_management
        return replace(
            options,
            choices=1 if self.generates else 0,
            compaction=Compaction(management[0].compact_threshold) if management else None,
            only_compacts=self.only_compacts or any(item["type"] == "compaction_trigger" for item in origin.inputs),
            # Such a client keeps the reasoning itself, and wants nothing to stay here.
            keeps_reasoning=request.is_stored or "reasoning.encrypted_content" not in (request.include or ()),
        )
