"""Responses, as the pipeline meets it."""

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from gateway.api.body import QUICK_MESSAGES, missing
from gateway.api.dialect import Lowered
from gateway.api.errors import error_body
from gateway.api.prefill import without_prefill
from gateway.api.responses.input import lowering
from gateway.api.responses.input.history import conversation_items
from gateway.api.responses.input.items import as_items, from_store, resolved, storable
from gateway.api.responses.output.items import ItemBuilder
from gateway.api.responses.output.reply import ResponsesReply
from gateway.api.responses.output.sent_back import sent_back
from gateway.api.responses.output.writer import ResponseWriter
from gateway.api.responses.shapes.items import AnyItem
from gateway.api.responses.shapes.request import ResponsesRequest
from gateway.api.responses.tools import approvals, hosted_items
from gateway.api.responses.tools.hosted import Offer, offers_for
from gateway.api.responses.tools.toolset import Toolset
from gateway.config import Settings
from gateway.core.context import RequestContext
from gateway.core.effort import with_stated_effort
from gateway.core.object_ids import new_id
from gateway.core.tasks import off_loop_if
from gateway.jobs.response_job import ResponseJob
from gateway.jobs.responses import RunningResponses
from gateway.store.responses import ResponseSource
from gateway.store.store import Store
from gateway.tools.servers import McpServer
from gateway.turn.restoration import KeptCall, kept_calls
from gateway.turn.runner import Turns


class ResponsesDialect(Struct, frozen=True):
    """Speaks OpenAI's Responses API. Other routes than the plain one use a copy with some of the last fields set."""

    settings: Settings
    store: Store
    servers: dict[str, McpServer]
    running: RunningResponses
    # The response is only a summary of the input. The client keeps that, so nothing is stored.
    only_compacts: bool = False
    generates: bool = True
    # The items of a previous response that is at hand and not stored, as on a WebSocket.
    earlier: list[AnyItem] | None = None

    name = "responses"
    path = "/v1/responses"
    request_type = ResponsesRequest
    error_body = staticmethod(error_body)

    async def lower(self, request: ResponsesRequest, context: RequestContext) -> Lowered[ResponsesReply]:
        lowering.check(request)
        owner = context.caller.owner
        inputs = await resolved(as_items(request.input), self.store, owner, is_history=True)
        earlier, source = await self._earlier_items(request, owner)
        items = [*earlier, *inputs]
        offers = await offers_for(request.tools or (), self.servers, context.caller)
        # A stored history is whole or fails, but one that the client brings is served without the store.
        is_stored = bool(source.parent_id or source.conversation_id)
        call_ids = hosted_items.kept_call_ids(items)
        kept = await kept_calls(call_ids, self.store.calls, owner, is_required=is_stored) if call_ids else {}
        lower = partial(self._lower, request, context, source, inputs, items, offers, kept)
        # What comes from the store has no limit on its size.
        return await off_loop_if(bool(earlier) or len(items) > QUICK_MESSAGES, lower)

    async def _earlier_items(self, request: ResponsesRequest, owner: str) -> tuple[list[AnyItem], ResponseSource]:
        if self.earlier is not None:
            return self.earlier, ResponseSource(owner, ())
        if conversation_id := request.conversation_id:
            stored, length = await self.store.conversations.history(owner, conversation_id)
            source = ResponseSource(owner, (), None, conversation_id, length, len(stored))
        elif parent_id := request.previous_response_id:
            stored, source = await self.store.responses.history(owner, parent_id), ResponseSource(owner, (), parent_id)
        else:
            return [], ResponseSource(owner, ())
        return await off_loop_if(len(stored) > QUICK_MESSAGES, partial(from_store, stored)), source

    def _lower(
        self,
        request: ResponsesRequest,
        context: RequestContext,
        source: ResponseSource,
        inputs: list[AnyItem],
        items: list[AnyItem],
        offers: dict[int, Offer],
        kept: dict[str, KeptCall],
    ) -> Lowered[ResponsesReply]:
        settings, cipher, owner = self.settings, self.store.cipher, source.owner
        toolset, response_id = Toolset(request, items, offers), new_id("resp")
        only_compacts = self.only_compacts or lowering.asks_for_compaction(inputs)
        answers = self.generates and not only_compacts
        approved = approvals.calls_to_run(items, toolset, cipher, owner) if answers else {}
        hosted = hosted_items.state_after(items, () if only_compacts else toolset.offers, kept)
        hosted.approval_ids = {call.id: request_id for request_id, call in approved.items()}
        shown = conversation_items(items, kept, approved, cipher, owner)
        prefill = None
        if answers and lowering.ends_unfinished(inputs):
            shown, prefill = without_prefill(shown, len(conversation_items(inputs[-1:], {}, (), cipher, owner)))
        conversation = replace(lowering.conversation_of(request, items, shown, toolset), prefill=prefill)
        options = replace(
            lowering.options_of(request, toolset, response_id, settings.max_tool_calls),
            choices=1 if self.generates else 0,
            only_compacts=only_compacts,
            sent_back=partial(sent_back, toolset=toolset, pages=hosted.pages, has_format=bool(conversation.format)),
            tool_thread=hosted.thread,
            approved_calls=tuple(approved.values()),
        )

        def reply(model: str, turns: Turns) -> ResponsesReply:
            # Only here, since the tokens of such a request can still be counted.
            if self.generates and not (conversation.items or approved or prefill):
                raise missing("input")
            effort = with_stated_effort(conversation).effort or turns.plan.effort
            writer = ResponseWriter(
                lowering.opening_response(request, response_id, model, effort, toolset),
                ItemBuilder(toolset, hosted, cipher, owner),
                hosted,
                open_responses=settings.reasoning_events == "open-responses",
                has_format=conversation.format is not None,
            )
            is_stored = request.is_stored and not self.only_compacts
            stored = replace(source, inputs=storable(inputs)) if is_stored else None
            job = ResponseJob(context, writer, turns if self.generates else None, self.store.responses, stored)
            in_background = bool(request.background) and not self.only_compacts
            return ResponsesReply(job, writer, items, self.running, in_background=in_background)

        return Lowered(conversation if self.generates else replace(conversation, items=[]), options, reply)
