"""Everything about a request that is settled before the first token, and shared by its choices."""

import asyncio
import datetime
import re

from msgspec import Struct
from msgspec.structs import replace

from gateway import limits
from gateway.conversation import Conversation, RegexFormat, Tool
from gateway.engines.backend import Backend
from gateway.engines.base import Engine
from gateway.errors import InvalidRequest
from gateway.harmony.grammar.turn import Entry, TurnShape
from gateway.harmony.markers import VOCABULARY_SIZE
from gateway.harmony.renderer import Renderer
from gateway.harmony.truncation import Cut
from gateway.ids import PackedIds
from gateway.options import ToolChoice, TurnOptions
from gateway.settings import Settings
from gateway.store.reasoning import SealedReasoning
from gateway.turn.checks import Checker
from gateway.turn.grammars import Grammars
from gateway.turn.promises import Promises
from gateway.turn.restoration import with_reasoning

_SUMMARY_TOKENS = 4096
_TOOL_NAME = re.compile(rf"[\w.:/-]{{1,{limits.NAME_CHARS}}}")


class Plan(Struct, frozen=True):
    planner: "Planner"
    engine: Engine
    prompt: PackedIds
    options: TurnOptions
    shape: TurnShape
    constrained: bool
    # The names that the parser takes for calls.
    functions: frozenset[str]
    promises: Promises
    reasoning_budget: int | None

    @property
    def raw_functions(self) -> frozenset[str]:
        return frozenset([tool.name for tool in self.shape.tools if tool.raw])


class Planner:
    def __init__(self, backend: Backend, settings: Settings, sealed: SealedReasoning | None = None) -> None:
        self.backend = backend
        self.sealed = sealed
        self.settings = settings
        self.grammars = Grammars()
        self.checker = Checker()
        self._renderer = Renderer(settings.call_header)

    async def plan(self, conversation: Conversation, options: TurnOptions) -> Plan:
        settings, choice = self.settings, options.tool_choice
        declared = _declared_names(conversation.tools, choice)
        _check_logit_bias(options.sampling.logit_bias or {})
        engine = await self.backend.engine()
        prompt = await self._render(conversation, options, engine.context_length)
        tools = [tool for tool in conversation.tools if choice.allowed is None or tool.name in choice.allowed]
        promises = Promises(
            names=declared if choice.required and choice.allowed is None else choice.allowed,
            call_required=choice.required,
            arguments={tool.name: await self.checker.check_for(held) for tool in tools if (held := _held_to(tool))},
            answer=await self.checker.check_for(conversation.format) if conversation.format else None,
        )
        effort = conversation.effort or settings.reasoning_effort
        budget = settings.reasoning_budget if options.reasoning_budget is None else options.reasoning_budget
        budget = None if budget == -1 else budget
        shape = TurnShape(
            tools=tuple([self._in_grammar(tool) for tool in tools]),
            parallel=choice.parallel,
            may_answer=not choice.required,
            may_reason=budget != 0,
            format=conversation.format,
            entry=Entry.ANSWER if not tools and (effort == "none" or budget == 0) else Entry.ROLE,
        )
        has_grammars = any(tool.raw and tool.raw.syntax for tool in tools)
        constrained = bool(promises or has_grammars or (conversation.tools and settings.tool_grammar != "off"))
        return Plan(
            self, engine, prompt, options, shape, constrained, declared if tools else frozenset(), promises, budget
        )

    async def count(self, conversation: Conversation, options: TurnOptions) -> int:
        """The tokens of the prompt, even of one that does not fit."""
        _declared_names(conversation.tools, options.tool_choice)
        context_length = (await self.backend.engine()).context_length if options.truncate else limits.COUNTED_TOKENS
        return (await self._render(conversation, options, context_length)).count

    async def _render(self, conversation: Conversation, options: TurnOptions, context_length: int) -> PackedIds:
        if self.sealed and options.owner is not None:
            conversation = replace(
                conversation, items=await with_reasoning(conversation.items, self.sealed, options.owner)
            )
        effort = conversation.effort or self.settings.reasoning_effort
        date = self.settings.date or datetime.date.today()
        draft = self._renderer.draft(conversation, "low" if effort == "none" else effort, date)
        cut = _cut(options, context_length)
        if draft.is_quick():
            return self._renderer.finish(draft, context_length, cut)
        return await asyncio.to_thread(self._renderer.finish, draft, context_length, cut)

    def _in_grammar(self, tool: Tool) -> Tool:
        if tool.raw:
            return Tool(tool.name, raw=tool.raw)
        if tool.strict or self.settings.tool_grammar == "schema":
            return Tool(tool.name, parameters=tool.parameters, strict=True)
        return Tool(tool.name)


def _cut(options: TurnOptions, context_length: int) -> Cut | None:
    quarter = max(1, context_length // 4)
    if options.truncate == "least":
        return Cut(min(_SUMMARY_TOKENS, quarter // 2), step=1)
    return Cut(min(options.max_tokens or quarter // 2, quarter), quarter) if options.truncate else None


def _held_to(tool: Tool) -> Tool | RegexFormat | None:
    if tool.raw:
        return RegexFormat(tool.raw.grammar) if tool.raw.syntax == "regex" else None
    return tool if tool.strict else None


def _declared_names(tools: tuple[Tool, ...], choice: ToolChoice) -> frozenset[str]:
    names: set[str] = set()
    for tool in tools:
        if not _TOOL_NAME.fullmatch(tool.name):
            rule = f"1 to {limits.NAME_CHARS} letters, digits or any of _ . : / -"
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
