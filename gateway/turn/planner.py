"""From a conversation and its options to a plan."""

import asyncio
import datetime

from msgspec import Struct
from msgspec.structs import replace

from gateway.config import Settings
from gateway.core import bounds
from gateway.core.context import RequestContext
from gateway.core.conversation import AssistantText, Call, Conversation, Tool
from gateway.core.errors import ContextOverflow, InvalidRequest, PromptTooLong
from gateway.core.options import TurnOptions
from gateway.core.tasks import TimeSlice
from gateway.core.token_ids import PackedIds
from gateway.harmony.grammar.turn import EntryPoint, TurnShape, opening_ids
from gateway.harmony.markers import check_sampling_ids
from gateway.harmony.renderer import Renderer
from gateway.harmony.truncation import Cut
from gateway.store.calls import CallStore
from gateway.turn.checks import Checker
from gateway.turn.clearing import clear_tool_uses
from gateway.turn.plan import Cleared, OutputConstraints, Plan
from gateway.turn.replay import with_samples
from gateway.turn.restoration import with_reasoning


class Preview(Struct, frozen=True):
    """Holds the prompt of a request that is not run."""

    prompt: PackedIds
    # What the gateway writes of the model's first header. It does not count as input.
    opening: PackedIds
    cleared: Cleared | None
    context_length: int


class Planner(Struct, frozen=True):
    """Renders the prompts of one request, and works out what the model may write after each."""

    context: RequestContext
    context_length: int
    settings: Settings
    renderer: Renderer
    checker: Checker
    store: CallStore | None

    async def plan(self, conversation: Conversation, options: TurnOptions) -> Plan:
        options, choice, context_length = self._with_defaults(options), options.tool_choice, self.context_length
        check_sampling_ids(options.sampling)
        _check_combinations(conversation, options)
        conversation, cleared = await self._clear(conversation, options)
        if options.counts_overflow:
            prompt = await self._render_whole(conversation)
            if prompt.count >= context_length:
                raise PromptTooLong(prompt.count, context_length)
        else:
            prompt = await self._render(conversation, context_length, _cut(options, context_length))
        tools = _callable_tools(conversation, options)
        if choice.required and not tools:
            raise InvalidRequest("tool_choice demands a call, but max_tool_calls is 0.", param="max_tool_calls")
        constraints = await self._constraints(conversation, options, tools)
        shape = TurnShape(
            tools=tuple([self._in_grammar(tool) for tool in tools]),
            parallel=choice.parallel,
            may_answer=not choice.required,
            may_reason=options.reasoning_budget != 0,
            format=conversation.format,
            entry=self._entry(conversation, options),
        )
        # An engine starts a grammar at its first token, so it has none that goes on from the middle of an answer.
        may_use_grammar = not (options.sampling.fixes_length or isinstance(conversation.prefill, AssistantText))
        return Plan(
            prompt,
            context_length,
            options,
            shape,
            uses_grammar=may_use_grammar
            and bool(constraints or (conversation.tools and self.settings.tool_grammar != "off")),
            functions=frozenset([tool.name for tool in conversation.tools] if tools else ()),
            hosted={tool.name: tool for tool in conversation.tools if tool.host},
            constraints=constraints,
            cleared=cleared,
            prefill=conversation.prefill,
            effort=conversation.effort or self.settings.reasoning_effort,
        )

    async def preview(self, conversation: Conversation, options: TurnOptions) -> Preview:
        """The prompt, even one that does not fit."""
        conversation, cleared = await self._clear(conversation, options)
        if cut := _cut(options, self.context_length):
            prompt = await self._render(conversation, self.context_length, cut)
        else:
            prompt = await self._render_whole(conversation)
        opening = [] if conversation.prefill else opening_ids(self._entry(conversation, self._with_defaults(options)))
        return Preview(prompt, PackedIds.of(opening), cleared, self.context_length)

    async def fits(self, conversation: Conversation, tokens: int) -> bool:
        """Whether the prompt is shorter than `tokens`."""
        try:
            await self._render(conversation, tokens)
        except ContextOverflow:
            return False
        return True

    async def _clear(self, conversation: Conversation, options: TurnOptions) -> tuple[Conversation, Cleared | None]:
        async def count_tokens(candidate: Conversation) -> int:
            return (await self._render_whole(candidate)).count

        if options.clearing is None:
            return conversation, None
        return await clear_tool_uses(conversation, options.clearing, count_tokens)

    async def _render(self, conversation: Conversation, context_length: int, cut: Cut | None = None) -> PackedIds:
        """Raises ContextOverflow as soon as the prompt leaves no room for an answer."""
        caller = self.context.caller
        if self.store and self.settings.restore_reasoning and Call in map(type, conversation.items):
            replayed = await with_samples(conversation.items, self.store, caller.owner)
            items = await with_reasoning(replayed, self.store, caller.owner)
            self.context.stats.restored = len(items) - len(replayed)
            conversation = replace(conversation, items=items)
        effort = conversation.effort or self.settings.reasoning_effort
        date = conversation.date or datetime.date.today()
        draft = self.renderer.draft(conversation, "low" if effort == "none" else effort, date, caller.salt)
        if draft.needs_schemas_written():
            await asyncio.to_thread(draft.write_schemas)
        time_slice = TimeSlice()
        for prompt in self.renderer.steps(draft, context_length, cut):
            if prompt is None:
                await time_slice.pause_if_due()
        assert prompt is not None
        return prompt

    async def _render_whole(self, conversation: Conversation) -> PackedIds:
        try:
            return await self._render(conversation, bounds.COUNTED_TOKENS)
        except ContextOverflow:
            raise PromptTooLong(bounds.COUNTED_TOKENS, self.context_length, is_exact=False) from None

    async def _constraints(
        self, conversation: Conversation, options: TurnOptions, tools: list[Tool]
    ) -> OutputConstraints | None:
        choice, names, salt = options.tool_choice, options.tool_choice.allowed, self.context.caller.salt
        if choice.required and names is None:
            names = frozenset([tool.name for tool in conversation.tools])
        arguments = {tool.name: check for tool in tools if (check := await self.checker.check_for_calls(tool, salt))}
        answer = await self.checker.check_for(conversation.format, salt) if conversation.format else None
        prefill = conversation.prefill.text if isinstance(conversation.prefill, AssistantText) else ""
        return (
            OutputConstraints(names, choice.required, arguments, answer, prefill)
            if names or arguments or answer
            else None
        )

    def _with_defaults(self, options: TurnOptions) -> TurnOptions:
        settings, budget, stops_loops = self.settings, options.reasoning_budget, options.stop_reasoning_loops
        # The operator's rules give way to a request for exactly the model's own tokens.
        if not (options.is_unbroken or options.sampling.fixes_length):
            budget = settings.reasoning_budget if budget is None else budget
            stops_loops = settings.stop_reasoning_loops if stops_loops is None else stops_loops
        keeps_reasoning = options.keeps_reasoning and settings.restore_reasoning
        return replace(
            options,
            reasoning_budget=None if budget == -1 else budget,
            stop_reasoning_loops=stops_loops,
            keeps_reasoning=keeps_reasoning,
            keeps_sample=keeps_reasoning and (options.is_unbroken or settings.call_header == "as-written"),
            max_tool_calls=0 if options.sampling.fixes_length else options.max_tool_calls,
        )

    def _entry(self, conversation: Conversation, options: TurnOptions) -> EntryPoint:
        if conversation.prefill:
            return EntryPoint.ANSWER if isinstance(conversation.prefill, AssistantText) else EntryPoint.REASONING
        thinks = (conversation.effort or self.settings.reasoning_effort) != "none" and options.reasoning_budget != 0
        return EntryPoint.ROLE if thinks or _callable_tools(conversation, options) else EntryPoint.ANSWER

    def _in_grammar(self, tool: Tool) -> Tool:
        is_strict = not tool.raw and (tool.strict or self.settings.tool_grammar == "schema")
        parameters = tool.parameters if is_strict else None
        return Tool(tool.name, "", parameters, is_strict, tool.raw, is_builtin=tool.is_builtin)


def _callable_tools(conversation: Conversation, options: TurnOptions) -> list[Tool]:
    allowed = options.tool_choice.allowed
    tools = [tool for tool in conversation.tools if allowed is None or tool.name in allowed]
    return tools if options.max_tool_calls else [tool for tool in tools if not tool.host]


def _cut(options: TurnOptions, context_length: int) -> Cut | None:
    """Old turns are dropped in large steps, so that the engine's prefix cache lasts for a while."""
    quarter = max(1, context_length // 4)
    return Cut(min(options.max_tokens or quarter // 2, quarter), quarter) if options.truncate else None


def _check_combinations(conversation: Conversation, options: TurnOptions) -> None:
    sampling, demands_call = options.sampling, options.tool_choice.required
    if sampling.fixes_length and (conversation.format or demands_call):
        param = "ignore_eos" if sampling.ignore_eos else "min_tokens"
        raise InvalidRequest(
            f"'{param}' can't go with a response format or a demanded call: those end by themselves.", param=param
        )
    if sampling.min_tokens > (options.max_tokens or sampling.min_tokens):
        raise InvalidRequest("'min_tokens' is more than the limit on output tokens.", param="min_tokens")
    if options.is_unbroken and (options.reasoning_budget or options.stop_reasoning_loops):
        message = "'return_token_ids' gives one unbroken sample, which a reasoning budget or the loop rule would break."
        raise InvalidRequest(message, param="return_token_ids")
    if demands_call and isinstance(conversation.prefill, AssistantText):
        raise InvalidRequest("tool_choice demands a call, but the model is to continue an answer.", param="tool_choice")
