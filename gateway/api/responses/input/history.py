"""Turns a history's items into those that the model is shown.

A history comes back with every turn, so nothing here refuses: what can't be shown becomes a note, or is left out.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import assert_never

import msgspec

from gateway.api import attachments
from gateway.api.responses.shapes import items as wire
from gateway.api.responses.shapes.base import Unknown, of_type
from gateway.api.responses.tools import approvals, client_tools, hosted_items
from gateway.api.responses.tools.declared import qualified
from gateway.api.responses.tools.toolset import names_in
from gateway.core.conversation import AssistantText, Call, Instruction, Item, Reasoning, Result, Summary, UserText
from gateway.store.encryption import Cipher
from gateway.turn.compaction import apply_summary
from gateway.turn.restoration import KeptCall

# What a blob was encrypted for.
REASONING, COMPACTION = "reasoning", "compaction"
_LOST_SUMMARY = "[Earlier parts of this conversation are missing: their summary could not be read.]"
# How OpenAI's encrypted texts begin, as every Fernet token does.
_FOREIGN_CIPHERTEXT = "gAAAAA"
_TEXT_FIELDS = ("text", "content", "output", "results")


def conversation_items(
    items: Sequence[wire.AnyItem], kept: Mapping[str, KeptCall], approved: Collection[str], cipher: Cipher, owner: str
) -> list[Item]:
    """`approved` has the approval requests whose calls are about to run. The turn adds those itself."""
    answered = {item.call_id for item in of_type(items, wire.CallOutput, wire.ShellOutput, wire.SearchOutput)}
    not_run = approvals.calls_not_run(items, approved)
    last_summary, summary = _last_summary(items, cipher, owner)
    shown: list[Item] = []
    for item in items:
        match item:
            case wire.FunctionCall() | wire.CustomCall() | wire.ShellCall() | wire.PatchCall() | wire.SearchCall():
                # Half a call that nobody ran would show the model a broken one as its own habit.
                if item.status != "incomplete" or item.call_id in answered:
                    shown.append(_call(item))
            case wire.CallOutput() | wire.ShellOutput() | wire.SearchOutput():
                # The SDK's type has a local shell's call id under `id`.
                call_id = item.call_id or (item.id if item.type == "local_shell_call_output" else None)
                shown.append(Result(call_id or "", _result(item), item.name and qualified(item.name, item.namespace)))
            case wire.Message():
                shown += _message(item)
            case wire.ReasoningItem():
                if text := _text(item.content) or cipher.text_in(item.encrypted_content, REASONING, owner):
                    shown.append(Reasoning(text))
            case wire.AgentMessage():
                shown.append(UserText(f"[From the agent {item.author} to {item.recipient}]\n{_text(item.content)}"))
            case wire.TimeReminder():
                shown.append(Instruction(f"Current time: {item.current_time}"))
            case wire.WebSearchCall() | wire.CodeCall() | wire.McpCall():
                shown += hosted_items.replayed(item, kept)
            case wire.ApprovalRequest():
                shown += hosted_items.replayed(not_run.pop(item.id), kept) if item.id in not_run else ()
            case wire.Compaction():
                if summary and item is last_summary:
                    shown, summary = apply_summary(shown, summary), None
                elif item.encrypted_content and not summary:
                    shown.append(UserText(_LOST_SUMMARY, is_summary=True))
            case Unknown():
                shown += _unknown_item(item)
            case wire.AdditionalTools() | wire.ConfigurationUpdate() | wire.McpListing() | wire.ApprovalResponse():
                pass
            case wire.CompactionTrigger() | wire.ItemReference():
                pass
            case _:
                assert_never(item)
    return shown


def _last_summary(items: Sequence[wire.AnyItem], cipher: Cipher, owner: str) -> tuple[object, Summary | None]:
    """Returns the last compaction item that can be read, which stands for the earlier ones too, and its summary."""
    for item in reversed(of_type(items, wire.Compaction)):
        if text := cipher.text_in(item.encrypted_content, COMPACTION, owner):
            return item, msgspec.json.decode(text, type=Summary)
    return None, None


def _message(message: wire.Message) -> list[Item]:
    text = _text(message.content)
    match message.role:
        case "assistant":
            is_preamble = message.phase in ("commentary", "partial_answer")
            return [AssistantText(text, is_preamble=is_preamble)] if text.strip() else []
        case "system" | "developer":
            return [Instruction(text)]
    return [UserText(text, None if message.role == "user" else message.role)]


def _call(call: wire.ClientCall) -> Call:
    call_id = call.call_id or call.id or ""
    match call:
        case wire.FunctionCall():
            return Call(call_id, qualified(call.name, call.namespace), call.arguments or "{}")
        case wire.CustomCall():
            return Call(call_id, qualified(call.name, call.namespace), call.input or "", is_json=False)
    return Call(call_id, *client_tools.as_written(call))


def _result(result: wire.ClientResult) -> str:
    match result:
        case wire.CallOutput(output=output):
            text = _text(output)
            if result.type != "apply_patch_call_output":
                return text
            return f"{'The patch failed.' if result.status == 'failed' else 'The patch was applied.'}\n{text}".rstrip()
        case wire.ShellOutput(output=commands):
            return commands if isinstance(commands, str) else "\n\n".join(map(_command_result, commands))
        case wire.SearchOutput():
            names = ", ".join(names_in(result.tools))
            return f"These tools can now be called: {names}" if names else "No tool was found."
        case _:
            assert_never(result)


def _command_result(output: wire.CommandOutput) -> str:
    ending = "[timed out]" if output.outcome.type == "timeout" else f"[exit code {output.outcome.exit_code}]"
    return "\n".join(filter(None, (output.stdout, output.stderr and f"[stderr]\n{output.stderr}", ending)))


def _unknown_item(item: Unknown) -> list[Item]:
    """Its text may be a tool's, so it never becomes an instruction. Without text, only a call is worth a note."""
    if text := _any_text(item):
        return [UserText(f"[An item of type {item.type!r}]\n{text}")]
    return [UserText(f"[An item of type {item.type!r} could not be shown.]")] if item.type.endswith("_call") else []


def _text(content: str | list[wire.Part] | None) -> str:
    return content if isinstance(content, str) else "\n".join(filter(None, map(_part_text, content or ())))


def _part_text(part: wire.Part) -> str:
    match part:
        case wire.TextPart():
            return part.text
        case wire.RefusalPart():
            return part.refusal
        case wire.EncryptedPart(encrypted_content=text):
            return "[Another provider encrypted this text.]" if text.startswith(_FOREIGN_CIPHERTEXT) else text
        case wire.AttachedPart(type="input_file"):
            return attachments.file_text(part.filename, part.file_data)
        case wire.AttachedPart():
            return attachments.unreadable(attachments.MEDIA_PARTS[part.type])
        case Unknown() if "type" not in part:
            # It is a tool's own JSON, such as a row of a table.
            return attachments.as_text(part)
        case Unknown():
            media = attachments.MEDIA_PARTS.get(part.type)
            return attachments.unreadable(media) if media else attachments.unknown_part(part.type, _any_text(part))
        case _:
            assert_never(part)


def _any_text(value: object, depth: int = 6) -> str:
    """Finds the text in JSON of an unknown shape, by the names under which the known shapes hold theirs."""
    if isinstance(value, dict):
        value = [value.get(name) for name in _TEXT_FIELDS]
    if isinstance(value, list) and depth:
        return "\n".join(filter(None, (_any_text(each, depth - 1) for each in value)))
    return value if isinstance(value, str) else ""
