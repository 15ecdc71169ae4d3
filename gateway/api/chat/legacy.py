"""The older `functions` form. A request is rewritten to `tools` on the way in, and its reply back on the way out."""

from msgspec.structs import replace

from gateway.api.chat.deltas import Choice, DeltaWriter
from gateway.api.chat.reply import ChatReply
from gateway.api.chat.request import ChatRequest, ChatTool, FunctionName, NamedTool, ToolCall
from gateway.api.fields import Json
from gateway.core.errors import InvalidRequest
from gateway.core.events import Event


def upgrade(request: ChatRequest) -> None:
    if request.functions:
        if request.tools:
            raise InvalidRequest("Give 'tools' or the older 'functions', not both.", param="functions")
        request.tools = [ChatTool(function=function) for function in request.functions]
        # A reply in the older form has room for one call.
        request.parallel_tool_calls = False
    if (choice := request.function_call) and not request.tool_choice:
        request.tool_choice = NamedTool(function=choice) if isinstance(choice, FunctionName) else choice
    # The older form has no call ids, so a function's name stands for one.
    for message in request.messages:
        if call := message.function_call:
            message.tool_calls = [*(message.tool_calls or ()), ToolCall(id=f"function {call.name}", function=call)]
        elif message.role == "function":
            message.role, message.tool_call_id = "tool", f"function {message.name}"


class _LegacyWriter(DeltaWriter):
    def choices(self, events: list[Event]) -> list[Choice]:
        return [
            replace(choice, delta=_downgraded(choice.delta), finish_reason=_reason(choice.finish_reason))
            for choice in super().choices(events)
        ]


class LegacyReply(ChatReply):
    """Writes `function_call` in place of `tool_calls`."""

    writer_type = _LegacyWriter

    async def _whole_choice(self, index: int) -> Json:
        choice = await super()._whole_choice(index)
        return choice | {"message": _downgraded(choice["message"]), "finish_reason": _reason(choice["finish_reason"])}


def _downgraded(message: Json) -> Json:
    calls = message.pop("tool_calls", None)
    return message | {"function_call": calls[0]["function"]} if calls else message


def _reason(finish_reason: str | None) -> str | None:
    return "function_call" if finish_reason == "tool_calls" else finish_reason
