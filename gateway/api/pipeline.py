"""The one way from a request to its reply, for every dialect and every transport."""

import hashlib
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from gateway.api.dialect import Dialect, Lowered, ReplyT, RequestT
from gateway.api.refusals import refuse_unsupported
from gateway.core.context import RequestContext
from gateway.core.effort import with_stated_effort
from gateway.limits.admission import Admission
from gateway.routing.catalog import Model
from gateway.turn.planner import Preview
from gateway.turn.service import TurnService

FindModel = Callable[[RequestContext, str | None], Awaitable[Model]]


class Pipeline:
    """Checks a request, lowers it, finds its model, admits it and plans its turns."""

    def __init__(self, find_model: FindModel, admission: Admission, turns: TurnService) -> None:
        self._find_model = find_model
        self._admission = admission
        self._turns = turns

    async def start(self, dialect: Dialect[RequestT, ReplyT], request: RequestT, context: RequestContext) -> ReplyT:
        stats = context.stats
        stats.is_generation, stats.end_user = True, stats.end_user or request.end_user()
        lowered, model = await self._lower(dialect, request, context)
        account = await self._admission.admit(context, lowered.options.choices)
        turns = await self._turns.start(context, model, lowered.conversation, lowered.options)
        account.reserve(turns.plan.prompt.count)
        reply = lowered.reply(model.name, turns)
        stats.reply_id = reply.id
        return reply

    async def preview(self, dialect: Dialect[RequestT, ReplyT], request: RequestT, context: RequestContext) -> Preview:
        """Returns the prompt, and generates nothing."""
        lowered, model = await self._lower(dialect, request, context)
        await self._admission.admit(context, slots=0)
        return await self._turns.preview(context, model, lowered.conversation, lowered.options)

    async def _lower(
        self, dialect: Dialect[RequestT, ReplyT], request: RequestT, context: RequestContext
    ) -> tuple[Lowered[ReplyT], Model]:
        context.stats.requested_model = request.model
        refuse_unsupported(request)
        lowered = await dialect.lower(request, context)
        if request.cache_salt:
            # Mixed with the tenant's, or a caller could name another tenant's part of a cache.
            salt = hashlib.sha256(f"{context.caller.salt} {request.cache_salt}".encode()).hexdigest()
            context.caller = replace(context.caller, salt=salt)
        # These mean the same in every dialect.
        lowered = replace(
            lowered,
            conversation=replace(with_stated_effort(lowered.conversation), model_identity=request.model_identity),
            options=replace(lowered.options, stop_reasoning_loops=request.stop_reasoning_loops),
        )
        return lowered, await self._find_model(context, request.model)
