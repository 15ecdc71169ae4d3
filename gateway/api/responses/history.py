"""Responses items as conversation items."""

from collections.abc import Iterator, Mapping, Sequence

from gateway.api import attachments
from gateway.api.fields import Json
from gateway.api.responses import client_tools, compaction, hosted_items
from gateway.api.responses.toolset import names_in, qualified
from gateway.core.conversation import AssistantText, Call, Instruction, Item, Reasoning, Result, UserText
from gateway.store.encryption import Cipher
from gateway.turn.restoration import KeptCall

REASONING = "reasoning"


def conversation_items(items: Sequence[Json], kept: Mapping[str, KeptCall], cipher: Cipher, owner: str) -> list[Item]:
    last_summary = max((at for at, item in enumerate(items) if item["type"] == "compaction"), default=None)
    answered = {item.get("call_id") for item in items if item["type"].endswith("_output")}
    lowered: list[Item] = []
    for at, item in enumerate(items):
        # Half a call that nobody ran would show the model a broken one as its own habit.
        is_half_call = item.get("status") == "incomplete" and "call_id" in item and item["call_id"] not in answered
        if at == last_summary:
            lowered = compaction.replayed(lowered, item["encrypted_content"], cipher, owner)
        elif item["type"] in hosted_items.HOSTED_TYPES:
            lowered += hosted_items.replayed(item, kept)
        elif not is_half_call:
            lowered += _lowered(item, cipher, owner)
    return lowered


def _lowered(item: Json, cipher: Cipher, owner: str) -> Iterator[Item]:
    kind, call_id = item["type"], item.get("call_id") or ""
    if kind == "message":
        text = _text(item["content"])
        if item["role"] != "assistant":
            yield UserText(text) if item["role"] == "user" else Instruction(text)
        elif text.strip():
            yield AssistantText(text, is_preamble=item.get("phase") == "commentary")
    elif kind == "current_time_reminder":
        yield Instruction(f"Current time: {item['current_time']}")
    elif kind == "reasoning":
        if text := _text(item.get("content")) or cipher.text_in(item.get("encrypted_content"), REASONING, owner):
            yield Reasoning(text)
    elif kind == "function_call":
        yield Call(call_id, qualified(item["name"], item.get("namespace")), item["arguments"] or "{}")
    elif kind == "custom_tool_call":
        yield Call(call_id, qualified(item["name"], item.get("namespace")), item["input"], is_json=False)
    elif (tool := kind.removesuffix("_call")) in client_tools.CLIENT_TOOLS:
        yield Call(call_id, tool, client_tools.arguments_of(tool, item))
    elif kind.endswith("_output"):
        # The SDK's type has a local shell's call id under `id`.
        yield Result(call_id or (item.get("id") or "" if kind == "local_shell_call_output" else ""), _result(item))


def _result(item: Json) -> str:
    if item["type"] == "tool_search_output":
        return (
            f"These tools can now be called: {', '.join(names_in(item['tools']))}"
            if item["tools"]
            else "No tool was found."
        )
    if item["type"] == "shell_call_output":
        return "\n\n".join(map(_command_result, item["output"]))
    text = _text(item.get("output"))
    if item["type"] == "apply_patch_call_output":
        return f"{'The patch failed.' if item.get('status') == 'failed' else 'The patch was applied.'}\n{text}".rstrip()
    return text


def _command_result(output: Json) -> str:
    outcome = output["outcome"]
    ending = "[timed out]" if outcome["type"] == "timeout" else f"[exit code {outcome.get('exit_code')}]"
    return "\n".join(filter(None, (output["stdout"], output["stderr"] and f"[stderr]\n{output['stderr']}", ending)))


def _text(content: str | list[Json] | None) -> str:
    return content if isinstance(content, str) else "\n".join(filter(None, map(_part_text, content or ())))


def _part_text(part: Json) -> str:
    if part["type"] == "input_file":
        return attachments.file_text(part.get("filename"), part.get("file_data"))
    if media := attachments.MEDIA_PARTS.get(part["type"]):
        return attachments.unreadable(media)
    return str(part["refusal"] if part["type"] == "refusal" else part["text"])
