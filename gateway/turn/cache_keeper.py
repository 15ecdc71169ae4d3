"""Carries an engine's prefix cache from one turn of a conversation to the next."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from gateway.core.context import RequestContext
from gateway.core.conversation import AssistantText, Call, Conversation, Item, Reasoning, Result, UserText
from gateway.core.events import Finished, Kind
from gateway.core.token_ids import PackedIds
from gateway.routing.backend import Backend
from gateway.store.calls import CallStore
from gateway.turn import dates
from gateway.turn.plan import Plan
from gateway.turn.planner import Planner
from gateway.turn.state import TurnState
from gateway.turn.warming import prefixes
from gateway.turn.warming.sender import NextPrompt
from gateway.turn.warming.warmer import LEAST_TOKENS, Warmer


class CacheKeeper(Struct, frozen=True):
    """Works out the history that a client will send after a turn, keeps its date, and has its prompt warmed."""

    context: RequestContext
    conversation: Conversation
    plan: Plan
    planner: Planner
    # None where the date is pinned, and where warming is off.
    date_store: CallStore | None
    warmer: Warmer | None

    async def before_turn(self) -> None:
        if self.warmer and self.plan.prompt.count > LEAST_TOKENS and _last_reply(self.conversation.items):
            await self.warmer.take_over(self.context.caller, self.plan.prompt)

    async def after_turn(
        self, state: TurnState, finished: Finished, results: Mapping[str, str], backend: Backend | None
    ) -> None:
        """`results` are those of the calls that the gateway ran. It must come before the client hears of the end."""
        caller, date = self.context.caller, self.conversation.date
        if self.date_store and date and dates.is_about_to_change(date):
            await dates.keep_date(date, self._next_history(state, results), self.date_store, caller.owner)
        if self.warmer and backend and (engine := backend.current):
            # vLLM keeps gpt-oss's sliding window only where a prompt ends, so what it wrote is never cached.
            keeps_output = engine.caches_by_slot
            if self._may_gain(finished, keeps_output) and self._can_predict(finished):
                self.warmer.start(caller, backend, partial(self._next_prompt, state, results, keeps_output))

    def _may_gain(self, finished: Finished, keeps_output: bool) -> bool:
        """Rules out most turns at no cost. An engine reads again what stays of a turn, and after an answer its loop."""
        usage = finished.usage
        added = usage.completion + usage.prompt - self.plan.prompt.count
        if keeps_output or not (finished.reason == "calls" or self.conversation.keep_reasoning):
            added -= usage.reasoning
        if added >= LEAST_TOKENS:
            return True
        ends_loop = finished.reason == "stop" and isinstance(_last_reply(self.conversation.items), Call)
        return ends_loop and usage.prompt + added >= LEAST_TOKENS

    def _can_predict(self, finished: Finished) -> bool:
        """Nobody knows which choice a client takes, or what it makes of a prefill or of a reply that was cut."""
        options = self.plan.options
        is_plain = options.choices == 1 and not (self.plan.prefill or options.sampling.fixes_length)
        return bool(options.sent_back) and is_plain and finished.reason != "length" and not self.context.is_background

    def _next_history(self, state: TurnState, results: Mapping[str, str]) -> list[Item]:
        history, reply = self.conversation.items, list(self._written(state, results))
        if history and isinstance(history[-1], Result) and not any(type(item) is Reasoning for item in history):
            # This client drops reasoning. The planner puts it back, as it will for the real request.
            reply = [item for item in reply if not isinstance(item, Reasoning)]
        sent_back = self.plan.options.sent_back
        return [*history, *(sent_back(reply) if sent_back else reply)]

    def _written(self, state: TurnState, results: Mapping[str, str]) -> Iterator[Item]:
        tools = {tool.name: tool for tool in self.conversation.tools}
        for message in state.output.messages:
            if message.kind is Kind.CALL:
                tool = tools.get(message.name)
                is_json, is_builtin = not (tool and tool.raw), bool(tool and tool.is_builtin)
                yield Call(message.call_id, message.name, message.text, is_json, is_builtin)
                if message.call_id in results:
                    yield Result(message.call_id, results[message.call_id])
            elif message.kind is Kind.REASONING:
                yield Reasoning(message.text)
            else:
                yield AssistantText(message.text, is_preamble=message.kind is Kind.PREAMBLE)

    async def _next_prompt(self, state: TurnState, results: Mapping[str, str], keeps_output: bool) -> NextPrompt:
        """Renders the next request with an empty new message, and cuts that off."""
        plan = self.plan
        awaited = [call.call_id for call in state.output.of_kind(Kind.CALL) if call.call_id not in results]
        new_messages: list[Item] = [Result(call_id, "") for call_id in awaited] or [UserText("")]
        conversation = replace(self.conversation, items=[*self._next_history(state, results), *new_messages])
        # In a context of its own, it counts in no request's figures.
        planner = replace(self.planner, context=RequestContext(self.context.caller))
        whole = (await planner.preview(conversation, plan.options)).prompt
        ids = prefixes.head(whole, prefixes.history_end(whole))
        cached = PackedIds.join([plan.prompt, PackedIds.of(state.log.ids)]) if keeps_output else plan.prompt
        return NextPrompt(ids, prefixes.shared_tokens(ids, cached))


def _last_reply(items: Sequence[Item]) -> Call | AssistantText | None:
    for item in reversed(items):
        if isinstance(item, Call | AssistantText):
            return item
    return None
