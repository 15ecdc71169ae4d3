"""The one way from a request to its reply, for every dialect and every transport."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from gateway.api.dialect import Dialect, Lowered, LoweredRaw, ReplyT, RequestT
from gateway.api.refusals import refuse_unsupported, unsupported
from gateway.core import bounds
from gateway.core.context import RequestContext
from gateway.core.effort import with_stated_effort
from gateway.core.token_ids import PackedIds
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
        account = await self._admission.admit(context, slots := self._slots_for(lowered), model.pool)
        if isinstance(lowered, LoweredRaw):
            runner = await self._turns.start_raw(context, model, lowered.request)
            prompts, new_reply = runner.prompts, partial(lowered.reply, model.name, runner, slots)
        else:
            turns = await self._turns.start(context, model, lowered.conversation, lowered.options)
            prompts, new_reply = [turns.plan.prompt], partial(lowered.reply, model.name, turns)
        account.reserve(sum([prompt.count for prompt in prompts]))
        reply = new_reply()
        stats.reply_id = reply.id
        return reply

    async def preview(self, dialect: Dialect[RequestT, ReplyT], request: RequestT, context: RequestContext) -> Preview:
        """Returns the prompt, and generates nothing."""
        lowered, model = await self._lower(dialect, request, context)
        await self._admission.admit(context, slots=0)
        if isinstance(lowered, LoweredRaw):
            first, *_ = (await self._turns.start_raw(context, model, lowered.request)).prompts
            return Preview(first, PackedIds.of([]), None, model.context_length)
        return await self._turns.preview(context, model, lowered.conversation, lowered.options)

    async def admit_without_prompt(self, model_name: str | None, context: RequestContext) -> Model:
        """Holds a request that only uses the tokenizer to its key's models and limits."""
        context.stats.requested_model = model_name
        model = await self._find_model(context, model_name)
        await self._admission.admit(context, slots=0)
        return model

    def _slots_for(self, lowered: Lowered[ReplyT] | LoweredRaw[ReplyT]) -> int:
        """A raw request may have more choices than can run at once. The others wait for those."""
        if isinstance(lowered, Lowered):
            return lowered.options.choices
        raw = lowered.request
        return min(len(raw.prompts) * raw.options.choices, bounds.CHOICES, self._admission.slots)

    async def _lower(
        self, dialect: Dialect[RequestT, ReplyT], request: RequestT, context: RequestContext
    ) -> tuple[Lowered[ReplyT] | LoweredRaw[ReplyT], Model]:
        context.stats.requested_model = request.model
        refuse_unsupported(request)
        if (request.priority or 0) < 0 and context.caller.salt and not context.caller.is_operator:
            # A caller has a salt where there are other tenants, and those would wait for it.
            raise unsupported("priority", "Beside other keys, only a key with operator = true may go below 0.")
        lowered = await dialect.lower(request, context)
        if request.cache_salt:
            # Mixed with the tenant's, or a caller could name another tenant's part of a cache.
            salt = hashlib.sha256(f"{context.caller.salt} {request.cache_salt}".encode()).hexdigest()
            context.caller = replace(context.caller, salt=salt)
        model = await self._find_model(context, request.model)
        if isinstance(lowered, Lowered):
            # These mean the same in every conversation.
            stated = with_stated_effort(lowered.conversation)
            lowered = replace(
                lowered,
                conversation=replace(
                    stated, effort=stated.effort or model.effort, model_identity=request.model_identity
                ),
                options=replace(lowered.options, stop_reasoning_loops=request.stop_reasoning_loops),
            )
        if context.is_background:
            lowered = _in_background(lowered)
        return lowered, model


def _in_background(lowered: Lowered[ReplyT] | LoweredRaw[ReplyT]) -> Lowered[ReplyT] | LoweredRaw[ReplyT]:
    if isinstance(lowered, Lowered):
        return replace(lowered, options=replace(lowered.options, sampling=lowered.options.sampling.in_background()))
    options = replace(lowered.request.options, sampling=lowered.request.options.sampling.in_background())
    return replace(lowered, request=replace(lowered.request, options=options))
