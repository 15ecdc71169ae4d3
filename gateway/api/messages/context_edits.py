"""`context_management`: the edits that a request asks for, and the report of those that were made."""

from gateway.api.fields import Json
from gateway.api.messages.request import Amount, ContextEdit, MessagesRequest
from gateway.api.refusals import unsupported
from gateway.core.errors import InvalidRequest
from gateway.core.options import ToolClearing
from gateway.turn.plan import Cleared

_CLEAR_TOOL_USES = "clear_tool_uses_20250919"
# Anthropic's defaults.
_TRIGGER, _KEEP = Amount(type="input_tokens", value=100_000), Amount(type="tool_uses", value=3)


def clearing_of(request: MessagesRequest) -> ToolClearing | None:
    clearing = None
    for at, edit in enumerate((request.context_management and request.context_management.edits) or ()):
        place = f"context_management.edits[{at}]"
        if edit.type == _CLEAR_TOOL_USES and clearing is None:
            clearing = _clearing(edit, place)
        elif edit.type == _CLEAR_TOOL_USES:
            raise InvalidRequest(f"Give {_CLEAR_TOOL_USES!r} once only.", param=place)
        # The reasoning of finished turns is always cleared, as gpt-oss was trained.
        elif not edit.type.startswith("clear_thinking_"):
            raise unsupported(place, f"The gateway does not apply {edit.type[:100]!r}.")
    return clearing


def applied_edits(cleared: Cleared | None) -> Json:
    """Returns the field of a reply that reports them."""
    if cleared is None:
        return {}
    edit = {"type": _CLEAR_TOOL_USES, "cleared_tool_uses": cleared.tool_uses, "cleared_input_tokens": cleared.tokens}
    return {"context_management": {"applied_edits": [edit]}}


def _clearing(edit: ContextEdit, place: str) -> ToolClearing:
    trigger, keep, inputs = edit.trigger or _TRIGGER, edit.keep or _KEEP, edit.clear_tool_inputs or False
    if not isinstance(keep, Amount) or keep.type != "tool_uses":
        raise InvalidRequest(f"Invalid value for '{place}.keep': it must count tool_uses.", param=f"{place}.keep")
    return ToolClearing(
        trigger.value,
        trigger.type,
        keep.value,
        least_tokens=edit.clear_at_least.value if edit.clear_at_least else 1,
        excluded_tools=frozenset(edit.exclude_tools or ()),
        clears_inputs=inputs if isinstance(inputs, bool) else frozenset(inputs),
    )
