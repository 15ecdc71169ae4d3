"""From a request, over any transport, to a job that is ready to run."""

import asyncio

from msgspec import Struct
from msgspec.structs import replace

from gateway.api.body import missing
from gateway.api.fields import Json
from gateway.api.responses import compaction, hosted_items, lowering
from gateway.api.responses.history import REASONING, conversation_items
from gateway.api.responses.hosted import offers_for
from gateway.api.responses.items import resolved, storable
from gateway.api.responses.job import Job
from gateway.api.responses.request import ResponsesRequest
from gateway.api.responses.running import Running
from gateway.api.responses.toolset import Toolset
from gateway.api.responses.writer import ResponseWriter
from gateway.config import Settings
from gateway.core.conversation import Conversation
from gateway.core.object_ids import new_id
from gateway.core.options import TurnOptions
from gateway.core.visit import Visit
from gateway.routing.catalog import Model, ModelFinder
from gateway.store.responses import Origin
from gateway.store.store import Store
from gateway.turn.plan import Planner, Preview
from gateway.turn.restoration import KeptCall, kept_calls

_USUAL_COMPACTION_SHARE = 0.8
_QUICK_ITEMS = 1000


class _Lowered(Struct):
    response_id: str
    model: Model
    context: list[Json]
    origin: Origin
    toolset: Toolset
    kept: dict[str, KeptCall]
    conversation: Conversation
    options: TurnOptions


class Service:
    def __init__(self, settings: Settings, planner: Planner, catalog: ModelFinder, store: Store) -> None:
        self.settings = settings
        self.planner = planner
        self.catalog = catalog
        self.store = store
        self.running = Running(store.responses)

    async def preview(self, request: ResponsesRequest, visit: Visit) -> Preview:
        lowered = await self._lower(request, visit)
        return await self.planner.preview(visit, lowered.model, lowered.conversation, lowered.options)

    async def prepare(
        self,
        request: ResponsesRequest,
        visit: Visit,
        *,
        compact: bool = False,
        generate: bool = True,
        earlier: list[Json] | None = None,
    ) -> Job:
        """`earlier` has the items of a previous response that is at hand and not stored, as on a WebSocket."""
        lowered, owner = await self._lower(request, visit, earlier), visit.caller.owner
        conversation, options, origin = lowered.conversation, lowered.options, lowered.origin
        if generate and not conversation.items:
            raise missing("input")
        stored = replace(origin, inputs=storable(origin.inputs)) if request.is_stored else None
        job = Job(self.store, self._writer(request, lowered, owner), visit, lowered.context, stored, None)
        if not generate:
            await self.planner.admission.enter(visit, 0)
            return job
        if compact or any(item["type"] == "compaction_trigger" for item in origin.inputs):
            job.compacts = True
        elif request.context_management:
            usual = int(lowered.model.context_length * _USUAL_COMPACTION_SHARE)
            threshold = min(request.context_management[0].compact_threshold or usual, lowered.model.context_length - 1)
            whole = await self.planner.preview(visit, lowered.model, conversation, replace(options, truncate=None))
            if whole.prompt.count > threshold:
                job.compacts, job.afterwards = True, (conversation, options)
        turn = compaction.summary_turn(conversation, options) if job.compacts else (conversation, options)
        if job.compacts and not job.afterwards and job.writer.hosted:
            job.writer.hosted.listings.clear()
        job.plan = await self.planner.plan(visit, lowered.model, *turn)
        return job

    async def _lower(self, request: ResponsesRequest, visit: Visit, earlier: list[Json] | None = None) -> _Lowered:
        lowering.check(request)
        model, owner = await self.catalog.find(visit, request.model), visit.caller.owner
        origin = Origin(owner, await resolved(request.input, self.store, owner))
        if earlier is None:
            earlier, origin = await self._stored_context(request, origin)
        context = [*earlier, *(item for item in origin.inputs if item["type"] != "compaction_trigger")]
        offers = await offers_for(request.tools or (), self.planner.servers, visit.caller)
        calls = [hosted_items.call_id_of(item) for item in context if item["type"] in ("web_search_call", "mcp_call")]
        kept = await kept_calls(calls, self.store.reasoning, owner)

        def lower() -> _Lowered:
            toolset, response_id, thread = Toolset(request, context, offers), new_id("resp"), ""
            if offers:
                container = next((offer.container for offer in toolset.offers if offer.container), None)
                thread = hosted_items.thread_in(context, kept, container) or new_id("", "")
            items = conversation_items(context, kept, self.store.cipher, owner)
            conversation = lowering.conversation_of(request, items, toolset)
            options = lowering.options_of(request, toolset, owner, response_id, self.settings.max_tool_calls, thread)
            return _Lowered(response_id, model, context, origin, toolset, kept, conversation, options)

        # What comes from the store has no limit on its size.
        return await asyncio.to_thread(lower) if earlier or len(context) > _QUICK_ITEMS else lower()

    async def _stored_context(self, request: ResponsesRequest, origin: Origin) -> tuple[list[Json], Origin]:
        if conversation_id := request.conversation_id:
            items, length = await self.store.conversations.history(origin.owner, conversation_id)
            return items, replace(
                origin, conversation_id=conversation_id, conversation_length=length, conversation_items=len(items)
            )
        if parent_id := request.previous_response_id:
            return await self.store.responses.history(origin.owner, parent_id), replace(origin, parent_id=parent_id)
        return [], origin

    def _writer(self, request: ResponsesRequest, lowered: _Lowered, owner: str) -> ResponseWriter:
        settings, cipher = self.settings, self.store.cipher
        response = lowering.opening_response(
            request, lowered.response_id, lowered.model.name, settings.reasoning_effort, lowered.toolset
        )
        open_responses = settings.reasoning_events == "open-responses"
        hosted = None
        if lowered.toolset.offers:
            hosted = hosted_items.Hosted(
                lowered.toolset.offers,
                lowered.context,
                lowered.kept,
                lowered.options.tool_thread,
                lowered.conversation.format is not None,
            )
        return ResponseWriter(
            response,
            lowered.toolset,
            hosted,
            lambda text: cipher.to_blob(text.encode(), REASONING, owner),
            open_responses,
        )
