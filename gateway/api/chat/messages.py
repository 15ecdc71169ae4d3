"""Chat messages as conversation items. Whatever a client has left in a history is shown as well as it can be."""

from collections.abc import Iterator

from msgspec.structs import replace

from gateway.api import attachments
from gateway.api.attachments import as_text
from gateway.api.body import missing
from gateway.api.chat.request import ContentPart, Message
from gateway.core.conversation import AssistantText, Call, Instruction, Item, Reasoning, Result, UserText

_TEXT_PARTS = ("text", "input_text", "output_text")
_REASONING_PARTS = ("thinking", "reasoning", "redacted_thinking")
_CALL_PARTS = ("tool_call", "tool_use", "tool-call")
_RESULT_PART = "tool_result"


def items_of(messages: list[Message]) -> list[Item]:
    if messages[-1].content is None and messages[-1].role in ("user", "system", "developer"):
        raise missing(f"messages[{len(messages) - 1}].content")
    items: list[Item] = []
    for message in messages:
        text, parts = _text_of(message.content), _parts_of(message.content)
        if message.role == "assistant":
            items += _assistant_items(message, text, parts)
        elif message.role == "tool":
            texts = (
                [text, *(_text_of(part.content) for part in parts if part.type == _RESULT_PART)] if parts else [text]
            )
            items.append(Result(message.tool_call_id or "", "\n".join(filter(None, texts)), message.name))
        elif message.role == "user":
            results = [Result(part.id or "", _text_of(part.content)) for part in parts if part.type == _RESULT_PART]
            items += results if results and not text else [*results, UserText(text, message.name)]
        else:
            items.append(Instruction(f"{message.name}: {text}" if message.name else text))
    return items


def sent_back(written: list[Item], *, shows_reasoning: bool, has_call_ids: bool) -> list[Item]:
    """Returns the items that a reply comes back as. It is one message, with one field for each kind of text."""
    reasoning = "\n".join(item.text for item in written if isinstance(item, Reasoning) and shows_reasoning)
    text = "\n".join(item.text for item in written if isinstance(item, AssistantText))
    calls = [item for item in written if isinstance(item, Call)]
    return [
        *([Reasoning(reasoning)] if reasoning else []),
        *([AssistantText(text)] if text.strip() else []),
        *(calls if has_call_ids else [replace(call, id=f"function {call.name}") for call in calls]),
    ]


def _assistant_items(message: Message, text: str, parts: list[ContentPart]) -> Iterator[Item]:
    if reasoning := message.reasoning or message.reasoning_content or _other_reasoning(message, parts):
        yield Reasoning(reasoning)
    text = text or message.refusal or ""
    if text.strip():
        yield AssistantText(text, message.name)
    for call in message.tool_calls or ():
        if call.custom:
            yield Call(call.id or "", call.custom.name or "", as_text(call.custom.input), is_json=False)
        elif call.function:
            yield Call(call.id or "", call.function.name or "", as_text(call.function.arguments) or "{}")
    # Beside `tool_calls`, such parts only repeat them.
    for part in () if message.tool_calls else parts:
        if part.type in _CALL_PARTS:
            yield Call(part.id or "", part.name or "", as_text(part.input) or "{}")


def _other_reasoning(message: Message, parts: list[ContentPart]) -> str:
    """The details of a streamed reply are its deltas, and so are joined with nothing between them."""
    thoughts = [
        part.thinking or part.reasoning or as_text(part.text) for part in parts if part.type in _REASONING_PARTS
    ]
    return "\n".join(filter(None, thoughts)) or "".join(each.text or "" for each in message.reasoning_details or ())


def _parts_of(content: object) -> list[ContentPart]:
    return [part for part in content if isinstance(part, ContentPart)] if isinstance(content, list) else []


def _text_of(content: object) -> str:
    if isinstance(content, list) and all(isinstance(part, ContentPart | str) for part in content):
        return "\n".join(filter(None, [part if isinstance(part, str) else _part_text(part) for part in content]))
    return as_text(content)


def _part_text(part: ContentPart) -> str:
    if part.type is None and part.text is None:
        # A tool returned a list of objects, and its client passed that on as it was.
        return as_text(part.model_dump(exclude_unset=True))
    if part.type is None or part.type in _TEXT_PARTS:
        return as_text(part.text)
    if part.type == "refusal":
        return part.refusal or ""
    if part.type in attachments.MEDIA_PARTS:
        return attachments.unreadable(attachments.MEDIA_PARTS[part.type])
    if part.type == "file":
        file = part.file
        return attachments.file_text(file.filename, file.file_data) if file else attachments.unreadable("file")
    if part.type in (*_REASONING_PARTS, *_CALL_PARTS, _RESULT_PART):
        return ""
    return attachments.unknown_part(part.type, part.text, _text_of(part.content))
