"""Builds the item for each of the model's messages."""

from typing import assert_never

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway.api.fields import Json
from gateway.api.responses.input.history import COMPACTION, REASONING
from gateway.api.responses.input.items import new_item_id
from gateway.api.responses.shapes import items as wire
from gateway.api.responses.tools import approvals, client_tools
from gateway.api.responses.tools.hosted_items import HostedState
from gateway.api.responses.tools.toolset import Toolset
from gateway.core.conversation import Summary
from gateway.core.events import Kind, Opened, ToolResult
from gateway.store.encryption import Cipher

StreamedItem = wire.Message | wire.ReasoningItem | wire.FunctionCall | wire.CustomCall | wire.CodeCall | wire.McpCall


class OpenMessage(Struct):
    """Holds what the model has written of one message so far."""

    opened: Opened
    # As it was announced. None for an item that has no form until its arguments are whole.
    item: StreamedItem | None
    pieces: list[str] = []
    logprobs: list[Raw] = []
    annotations: list[Json] = []


class ItemBuilder(Struct, frozen=True):
    """Gives each message of one response its item: empty when it opens, and whole when it ends."""

    toolset: Toolset
    hosted: HostedState
    cipher: Cipher
    owner: str

    def empty(self, opened: Opened) -> StreamedItem | None:
        item: StreamedItem | None
        if opened.kind is Kind.REASONING:
            item = wire.ReasoningItem("reasoning", summary=[], content=[])
        elif opened.kind is Kind.CALL:
            item = self._empty_call(opened)
        else:
            item = wire.Message(
                "message", "assistant", [], "commentary" if opened.kind is Kind.PREAMBLE else "final_answer"
            )
        if item:
            item.id, item.status = item.id or new_item_id(item.type), "in_progress"
        return item

    def _empty_call(self, opened: Opened) -> StreamedItem | None:
        tool, call_id = self.toolset.declared(opened.name), opened.call_id
        approval_id = self.hosted.approval_ids.get(call_id)
        match tool.type:
            case "function":
                return wire.FunctionCall("function_call", tool.name, "", tool.namespace, call_id=call_id)
            case "custom":
                return wire.CustomCall("custom_tool_call", tool.name, "", tool.namespace, call_id=call_id)
            case "code_interpreter":
                return wire.CodeCall("code_interpreter_call", "", self.hosted.container_id, id=_item_id("ci", opened))
            case "mcp" if approval_id or not tool.needs_approval:
                label, item_id = tool.namespace or "", _item_id("mcp", opened)
                return wire.McpCall("mcp_call", label, tool.name, "", approval_request_id=approval_id, id=item_id)
        return None

    def whole(self, message: OpenMessage, status: str, result: ToolResult | None = None) -> wire.OutputItem:
        item, text = message.item, "".join(message.pieces)
        match item:
            case wire.Message():
                return replace(item, status=status, content=[text_part(message)])
            case wire.ReasoningItem():
                blob = self.cipher.to_blob(text.encode(), REASONING, self.owner)
                return replace(item, status=status, content=[text_part(message)], encrypted_content=blob)
            case wire.FunctionCall():
                return replace(item, status=status, arguments=text)
            case wire.CustomCall():
                return replace(item, status=status, input=text)
            case wire.CodeCall():
                outputs = [wire.CodeOutput("logs", result.text)] if result else None
                return replace(item, status=status, code=text, outputs=outputs)
            case wire.McpCall() if result and result.failed:
                error = {"type": "mcp_tool_execution_error", "content": [{"type": "text", "text": result.text}]}
                return replace(item, status=status, arguments=text, error=error)
            case wire.McpCall():
                return replace(item, status=status, arguments=text, output=result.text if result else None)
            case None:
                return self._unstreamed_call(message.opened, text, status, result)
            case _:
                assert_never(item)

    def _unstreamed_call(self, opened: Opened, text: str, status: str, result: ToolResult | None) -> wire.OutputItem:
        tool = self.toolset.declared(opened.name)
        if tool.type == "mcp":
            request = wire.ApprovalRequest("mcp_approval_request", tool.namespace or "", tool.name, text)
            return approvals.signed(request, opened.call_id, self.cipher, self.owner)
        if client_tools.is_client_type(tool.type):
            call = client_tools.call_item(tool.type, text)
            return replace(call, id=new_item_id(call.type), status=status, call_id=opened.call_id)
        assert self.hosted.pages is not None
        action = self.hosted.pages.action(opened.name, text, result.text if result else None)
        return wire.WebSearchCall("web_search_call", action, id=_item_id("ws", opened), status=status)

    def compaction(self, summary: Summary) -> wire.Compaction:
        blob = self.cipher.to_blob(msgspec.json.encode(summary), COMPACTION, self.owner)
        return wire.Compaction("compaction", blob, id=new_item_id("compaction"))


def text_part(message: OpenMessage) -> wire.TextPart:
    text = "".join(message.pieces)
    if message.opened.kind is Kind.REASONING:
        return wire.TextPart("reasoning_text", text)
    return wire.TextPart("output_text", text, message.annotations[:], message.logprobs[:])


def _item_id(prefix: str, call: Opened) -> str:
    return call.call_id.replace("call", prefix, 1)
