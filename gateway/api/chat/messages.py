"""Chat messages as conversation items."""

from collections.abc import Iterator

import msgspec

from gateway.api import attachments
from gateway.api.body import missing, required
from gateway.api.chat.request import ContentPart, FunctionCall, Message
from gateway.core.conversation import AssistantText, Call, Instruction, Item, Reasoning, Result, UserText
from gateway.core.errors import InvalidRequest

_TEXT_PARTS = ("text", "input_text", "output_text")
_REASONING_PARTS = ("thinking", "reasoning")


def items_of(messages: list[Message]) -> list[Item]:
    items: list[Item] = []
    for at, message in enumerate(messages):
        text = message.content if isinstance(message.content, str) else _text_of(message, at)
        if message.role == "assistant":
            items += _assistant_items(message, text, at)
        elif message.role == "tool":
            items.append(Result(required(message.tool_call_id, f"messages[{at}].tool_call_id"), text))
        elif message.content is None:
            raise missing(f"messages[{at}].content")
        elif message.role == "user":
            items.append(UserText(text, message.name))
        else:
            items.append(Instruction(f"{message.name}: {text}" if message.name else text))
    return items


def _assistant_items(message: Message, text: str, at: int) -> Iterator[Item]:
    if reasoning := message.reasoning or message.reasoning_content or _reasoning_parts(message):
        yield Reasoning(reasoning)
    text = text or message.refusal or ""
    if text.strip():
        yield AssistantText(text, message.name)
    for index, call in enumerate(message.tool_calls or ()):
        if call.custom:
            yield Call(call.id or "", call.custom.name, call.custom.input or "", is_json=False)
        elif call.function:
            yield _call(call.id or "", call.function)
        else:
            raise missing(f"messages[{at}].tool_calls[{index}].function")


def _call(call_id: str, function: FunctionCall) -> Call:
    arguments = function.arguments or "{}"
    return Call(
        call_id, function.name, arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
    )


def _reasoning_parts(message: Message) -> str:
    if not isinstance(message.content, list):
        return ""
    parts = [part for part in message.content if isinstance(part, ContentPart) and part.type in _REASONING_PARTS]
    return "\n".join(filter(None, (part.thinking or part.reasoning or part.text for part in parts)))


def _text_of(message: Message, at: int) -> str:
    texts = []
    for index, part in enumerate(message.content or ()):
        if isinstance(part, str):
            texts.append(part)
        elif part.type in _TEXT_PARTS:
            texts.append(required(part.text, f"messages[{at}].content[{index}].text"))
        elif part.type == "refusal":
            texts.append(part.refusal or "")
        elif part.type in attachments.MEDIA_PARTS:
            texts.append(attachments.unreadable(attachments.MEDIA_PARTS[part.type]))
        elif part.type == "file":
            file = part.file
            texts.append(
                attachments.file_text(file.filename, file.file_data) if file else attachments.unreadable("file")
            )
        elif part.type not in _REASONING_PARTS or message.role != "assistant":
            param = f"messages[{at}].content[{index}].type"
            raise InvalidRequest(
                f"Invalid value for '{param}': {part.type[:100]!r} is no known kind of part.", param=param
            )
    return "\n".join(filter(None, texts))
