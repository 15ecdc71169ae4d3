"""Clears old tool results from a long conversation, as Anthropic's `clear_tool_uses` edit does."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from gateway.core.conversation import Call, Conversation, Item, Result
from gateway.core.options import ToolClearing
from gateway.turn.plan import Cleared

_NOTE = "[This result was cleared to save room. Call the tool again if it is needed.]"


async def clear_tool_uses(
    conversation: Conversation, rule: ToolClearing, count_tokens: Callable[[Conversation], Awaitable[int]]
) -> tuple[Conversation, Cleared | None]:
    """Returns the conversation as the model is to see it, and what was cleared if anything was."""
    uses = _tool_uses(conversation.items)
    old = [use for use in uses[: max(0, len(uses) - rule.keep)] if use[0].name not in rule.excluded_tools]
    if not old or (rule.trigger_unit == "tool_uses" and len(uses) <= rule.trigger):
        return conversation, None
    before = await count_tokens(conversation)
    if rule.trigger_unit == "input_tokens" and before <= rule.trigger:
        return conversation, None
    items = list(conversation.items)
    for call, call_at, result_at in old:
        items[result_at] = Result(call.id, _NOTE)
        if rule.clears_inputs is True or call.name in (rule.clears_inputs or ()):
            items[call_at] = replace(call, arguments="{}")
    cleared = replace(conversation, items=items)
    tokens = before - await count_tokens(cleared)
    return (cleared, Cleared(len(old), tokens)) if tokens >= rule.least_tokens else (conversation, None)


def _tool_uses(items: list[Item]) -> list[tuple[Call, int, int]]:
    """Returns each call that has a result, with its own place and the result's."""
    open_calls: dict[str, tuple[Call, int]] = {}
    uses = []
    for at, item in enumerate(items):
        if isinstance(item, Call):
            open_calls[item.id] = (item, at)
        elif isinstance(item, Result) and item.call_id in open_calls:
            uses.append((*open_calls.pop(item.call_id), at))
    return uses
