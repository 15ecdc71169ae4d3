"""Everything about a request that is settled before the first token, and shared by its choices."""

import asyncio
import datetime
import re
import time

from msgspec import Struct
from msgspec.structs import replace

from gateway.config import Settings
from gateway.core import bounds
from gateway.core.conversation import Conversation, Tool
from gateway.core.errors import InvalidRequest
from gateway.core.options import ToolChoice, TurnOptions
from gateway.core.token_ids import PackedIds
from gateway.core.visit import Visit
from gateway.generation.grammars import Grammars
from gateway.harmony.grammar.turn import EntryPoint, TurnShape, opening_ids
from gateway.harmony.markers import VOCABULARY_SIZE
from gateway.harmony.renderer import Renderer
from gateway.harmony.truncation import Cut
from gateway.limits.admission import Admission
from gateway.routing.catalog import Model
from gateway.routing.pool import Quarantine, Route
from gateway.store.reasoning import ReasoningStore
from gateway.tools.toolbox import Server
from gateway.turn.affinity import affinity
from gateway.turn.checks import Checker
from gateway.turn.promises import Promises
from gateway.turn.restoration import with_reasoning

# How long a prompt is rendered before other streams get their turn.
_STRETCH_SECONDS = 0.002
_SUMMARY_TOKENS = 4096
_TOOL_NAME = re.compile(rf"[\w.:/-]{{1,{bounds.NAME_CHARS}}}")


class Plan(Struct, frozen=True):
    planner: "Planner"
    model: Model
    route: Route
    visit: Visit
    prompt: PackedIds
    options: TurnOptions
    shape: TurnShape
    constrained: bool
    # The names that the parser takes for calls.
    functions: frozenset[str]
    promises: Promises
    reasoning_budget: int | None
    hosted: dict[str, Tool]

    @property
    def raw_functions(self) -> frozenset[str]:
        return frozenset([tool.name for tool in self.shape.tools if tool.raw])


class Preview(Struct, frozen=True):
    prompt: PackedIds
    # What the gateway writes of the model's first header. It does not count as input.
    opening: PackedIds


class Planner:
    def __init__(
        self, settings: Settings, admission: Admission, quarantine: Quarantine, sealed: ReasoningStore | None = None
    ) -> None:
        self.admission = admission
        self._quarantine = quarantine
        self.sealed = sealed
        self.settings = settings
        self.grammars = Grammars()
        self.checker = Checker()
        self.renderer = Renderer(settings.call_header)
        self.servers = {name: Server(name, server) for name, server in settings.mcp.items()}

    async def plan(self, visit: Visit, model: Model, conversation: Conversation, options: TurnOptions) -> Plan:
        settings, choice, salt = self.settings, options.tool_choice, visit.caller.salt
        declared = _declared_names(conversation.tools, choice)
        _check_logit_bias(options.sampling.logit_bias or {})
        await self.admission.enter(visit, options.choices)
        prompt = await self._render(visit, conversation, options, model.context_length)
        self._quarantine.check(visit.caller.owner, prompt)
        tools = _callable(conversation, options)
        if choice.required and not tools:
            raise InvalidRequest("tool_choice demands a call, but max_tool_calls is 0.", param="max_tool_calls")
        promises = Promises(
            names=declared if choice.required and choice.allowed is None else choice.allowed,
            call_required=choice.required,
            arguments={tool.name: check for tool in tools if (check := await self.checker.check_for_calls(tool, salt))},
            answer=await self.checker.check_for(conversation.format, salt) if conversation.format else None,
            unchecked=frozenset([tool.name for tool in tools if tool.raw and tool.raw.syntax == "lark"]),
        )
        budget = self._budget(options)
        shape = TurnShape(
            tools=tuple([self._in_grammar(tool) for tool in tools]),
            parallel=choice.parallel,
            may_answer=not choice.required,
            may_reason=budget != 0,
            format=conversation.format,
            entry=self._entry(conversation, options),
        )
        constrained = bool(promises or (conversation.tools and settings.tool_grammar != "off"))
        self.admission.reserve(visit, prompt.count)
        route = Route(
            model.pool,
            lambda: affinity(conversation, options.cache_key, salt),
            on_harm=lambda: self._quarantine.add(visit.caller.owner, prompt),
        )
        functions = declared if tools else frozenset()
        hosted = {tool.name: tool for tool in conversation.tools if tool.host}
        return Plan(self, model, route, visit, prompt, options, shape, constrained, functions, promises, budget, hosted)

    async def preview(self, visit: Visit, model: Model, conversation: Conversation, options: TurnOptions) -> Preview:
        """The prompt, even one that does not fit."""
        _declared_names(conversation.tools, options.tool_choice)
        await self.admission.enter(visit, 0)
        context_length = model.context_length if options.truncate else bounds.COUNTED_TOKENS
        prompt = await self._render(visit, conversation, options, context_length)
        return Preview(prompt, PackedIds.of(opening_ids(self._entry(conversation, options))))

    def _budget(self, options: TurnOptions) -> int | None:
        budget = self.settings.reasoning_budget if options.reasoning_budget is None else options.reasoning_budget
        return None if budget == -1 else budget

    def _entry(self, conversation: Conversation, options: TurnOptions) -> EntryPoint:
        thinks = (conversation.effort or self.settings.reasoning_effort) != "none" and self._budget(options) != 0
        return EntryPoint.ROLE if thinks or _callable(conversation, options) else EntryPoint.ANSWER

    async def _render(
        self, visit: Visit, conversation: Conversation, options: TurnOptions, context_length: int
    ) -> PackedIds:
        if self.sealed and options.owner is not None:
            items = await with_reasoning(conversation.items, self.sealed, options.owner)
            visit.restored = len(items) - len(conversation.items)
            conversation = replace(conversation, items=items)
        effort = conversation.effort or self.settings.reasoning_effort
        date = self.settings.date or datetime.date.today()
        draft = self.renderer.draft(conversation, "low" if effort == "none" else effort, date, visit.caller.salt)
        if draft.needs_schemas_written():
            await asyncio.to_thread(draft.write_schemas)
        pause_at = time.monotonic() + _STRETCH_SECONDS
        for prompt in self.renderer.steps(draft, context_length, _cut(options, context_length)):
            if prompt is None and time.monotonic() > pause_at:
                await asyncio.sleep(0)
                pause_at = time.monotonic() + _STRETCH_SECONDS
        assert prompt is not None
        return prompt

    def _in_grammar(self, tool: Tool) -> Tool:
        is_strict = not tool.raw and (tool.strict or self.settings.tool_grammar == "schema")
        parameters = tool.parameters if is_strict else None
        return Tool(tool.name, "", parameters, is_strict, tool.raw, is_builtin=tool.is_builtin)


def _callable(conversation: Conversation, options: TurnOptions) -> list[Tool]:
    allowed = options.tool_choice.allowed
    tools = [tool for tool in conversation.tools if allowed is None or tool.name in allowed]
    return tools if options.max_tool_calls else [tool for tool in tools if not tool.host]


def _cut(options: TurnOptions, context_length: int) -> Cut | None:
    quarter = max(1, context_length // 4)
    if options.truncate == "least":
        return Cut(min(_SUMMARY_TOKENS, quarter // 2), step=1)
    return Cut(min(options.max_tokens or quarter // 2, quarter), quarter) if options.truncate else None


def _declared_names(tools: tuple[Tool, ...], choice: ToolChoice) -> frozenset[str]:
    names: set[str] = set()
    for tool in tools:
        if not _TOOL_NAME.fullmatch(tool.name):
            rule = f"1 to {bounds.NAME_CHARS} letters, digits or any of _ . : / -"
            raise InvalidRequest(f"The tool name {tool.name[:300]!r} is not {rule}", param="tools")
        if tool.name in names:
            raise InvalidRequest(f"Two tools are named {tool.name!r}.", param="tools")
        names.add(tool.name)
    if unknown := (choice.allowed or frozenset()) - names:
        raise InvalidRequest(f"tool_choice names {min(unknown)[:300]!r}, which is not in tools.", param="tool_choice")
    if choice.required and not (names if choice.allowed is None else choice.allowed):
        raise InvalidRequest("tool_choice demands a call, but no tool is offered.", param="tool_choice")
    return frozenset(names)


def _check_logit_bias(biases: dict[int, float]) -> None:
    for token in biases:
        if not 0 <= token < VOCABULARY_SIZE:
            message = f"logit_bias names the token {token}, but the model's ids run from 0 to {VOCABULARY_SIZE - 1}."
            raise InvalidRequest(message, param="logit_bias")
