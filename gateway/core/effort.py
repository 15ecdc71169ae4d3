"""Reads the effort from a `Reasoning: high` line, which the model card tells people to put in the system prompt."""

import re

from msgspec.structs import replace

from gateway.core.conversation import Conversation, Effort, Instruction

_EFFORTS: dict[str, Effort] = {"low": "low", "medium": "medium", "high": "high"}
_LINE = re.compile(r"^[ \t]*+[Rr]easoning:[ \t]*+((?ai:low|medium|high))\.?[ \t\r]*+(?:\n|\Z)", re.MULTILINE)


def with_stated_effort(conversation: Conversation) -> Conversation:
    """Takes such lines out of the instructions, so that the prompt names one effort, in its system message.

    The last of them sets the effort, unless the request has set one.
    """
    items, stated = list(conversation.items), None
    for at, item in enumerate(items):
        # The plain search is many times faster than the pattern, and nearly always finds nothing.
        if isinstance(item, Instruction) and "easoning:" in item.text and (names := _LINE.findall(item.text)):
            stated = _EFFORTS[names[-1].lower()]
            items[at] = Instruction(_LINE.sub("", item.text).strip("\r\n"))
    return replace(conversation, items=items, effort=conversation.effort or stated) if stated else conversation
