"""The way into this layer: a conversation goes in, and turns that are ready to run come out."""

import copy
from functools import partial
from typing import Self

from msgspec.structs import replace

from gateway.config import Settings
from gateway.core.context import RequestContext
from gateway.core.conversation import Conversation
from gateway.core.options import TurnOptions
from gateway.generation.failover import FailoverRunner, NewFailover
from gateway.generation.grammars import Grammars
from gateway.generation.raw_prompts import checked_prompts
from gateway.generation.raw_runner import RawRunner
from gateway.generation.raw_state import RawRequest
from gateway.harmony.renderer import Renderer
from gateway.routing.catalog import Model
from gateway.routing.route import Route
from gateway.store.calls import CallStore
from gateway.tools.servers import McpServer
from gateway.turn.affinity import affinity
from gateway.turn.approved_calls import ApprovedTurns, options_after_approved_calls
from gateway.turn.cache_keeper import CacheKeeper
from gateway.turn.checks import Checker
from gateway.turn.compaction import start_with_compaction
from gateway.turn.dates import date_of
from gateway.turn.planner import Planner, Preview
from gateway.turn.runner import TurnRunner, Turns
from gateway.turn.tool_executor import ToolExecutor
from gateway.turn.warming.warmer import Warmer


class TurnService:
    """Plans a request's turns, and gives their runner what it needs. It owns the caches that requests share."""

    def __init__(
        self, settings: Settings, store: CallStore | None, servers: dict[str, McpServer], warmer: Warmer | None = None
    ) -> None:
        self._warmer = warmer
        self._settings = settings
        self._store = store
        self._servers = servers
        self._renderer = Renderer(settings.call_header)
        self._grammars = Grammars()
        self._checker = Checker()

    def with_settings(self, settings: Settings, servers: dict[str, McpServer]) -> Self:
        """Returns a service for reloaded settings, which shares this one's caches."""
        other = copy.copy(self)
        other._settings, other._servers = settings, servers
        return other

    async def start(
        self, context: RequestContext, model: Model, conversation: Conversation, options: TurnOptions
    ) -> Turns:
        conversation = await self._with_date(context, conversation)
        planner, thread = self._planner(context, model), options.tool_thread
        tools = ToolExecutor(self._servers, self._renderer, context, thread) if thread else None
        start = partial(self._start_runner, context, model, planner, tools)
        if options.compaction or options.only_compacts:
            start = partial(start_with_compaction, planner, start)
        if not (calls := options.approved_calls):
            return await start(conversation, options)
        assert tools is not None and self._store is not None
        options = options_after_approved_calls(options)
        plan = (await start(conversation, options)).plan
        return ApprovedTurns(plan, calls, conversation, options, start, tools, self._store, context.caller.owner)

    async def start_raw(self, context: RequestContext, model: Model, request: RawRequest) -> RawRunner:
        prompts = await checked_prompts(request, model.context_length)
        return RawRunner(request, prompts, model, context, self._failover_maker(context))

    async def preview(
        self, context: RequestContext, model: Model, conversation: Conversation, options: TurnOptions
    ) -> Preview:
        return await self._planner(context, model).preview(await self._with_date(context, conversation), options)

    def _planner(self, context: RequestContext, model: Model) -> Planner:
        return Planner(context, model.context_length, self._settings, self._renderer, self._checker, self._store)

    def _failover_maker(self, context: RequestContext) -> NewFailover:
        return partial(FailoverRunner, self._grammars, self._settings.stream_interval, context)

    async def _with_date(self, context: RequestContext, conversation: Conversation) -> Conversation:
        date = self._settings.date or await date_of(conversation.items, self._store, context.caller.owner)
        return replace(conversation, date=date)

    async def _start_runner(
        self,
        context: RequestContext,
        model: Model,
        planner: Planner,
        tools: ToolExecutor | None,
        conversation: Conversation,
        options: TurnOptions,
    ) -> Turns:
        caller, settings = context.caller, self._settings
        plan = await planner.plan(conversation, options)
        key = partial(affinity, conversation, options.cache_key, caller.salt)
        new_failover = partial(self._failover_maker(context), Route(model.pool, caller.owner, plan.prompt, key))
        date_store, warmer = None if settings.date else self._store, self._warmer if settings.warm_prompts else None
        cache = CacheKeeper(context, conversation, plan, planner, date_store, warmer)
        return TurnRunner(plan, context, new_failover, self._checker, tools, self._store, cache)
