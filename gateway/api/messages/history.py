"""The system prompt and messages as conversation items."""

from collections.abc import Iterator
from itertools import groupby

from gateway.api.body import required
from gateway.api.messages.arguments import arguments_of
from gateway.api.messages.content import block_text, blocks_in, text_of
from gateway.api.messages.request import Block, Content, MessagesRequest
from gateway.api.messages.signatures import Signer
from gateway.api.messages.tools import TOOL_CHANGES
from gateway.core.conversation import AssistantText, Call, Instruction, Item, Reasoning, Result, UserText

# Claude Code's first system block. It is meant for Anthropic's servers, and would vary the start of the prompt.
_ATTRIBUTION = "x-anthropic-billing-header:"
# What only the server that wrote it can read or has run.
_FOREIGN = ("redacted_thinking", "server_tool_use", "mcp_tool_use", "mcp_tool_listing", "fallback")

_Blocks = list[tuple[Block, str]]


def items_of(request: MessagesRequest, signer: Signer) -> list[Item]:
    items: list[Item] = [*_system_prompt(request.system)]
    last_user = max((at for at, message in enumerate(request.messages) if message.role == "user"), default=0)
    for at, message in enumerate(request.messages):
        param = f"messages[{at}].content"
        content = message.content if message.role == "system" else required(message.content, param)
        blocks = list(blocks_in(content, param))
        if message.role == "user":
            items += _user_items(blocks)
        elif message.role == "assistant":
            items += _assistant_items(blocks, signer)
        elif message.clear_at != "next_user_message" or at >= last_user:
            items += map(Instruction, _text([each for each in blocks if each[0].type not in TOOL_CHANGES]))
    return items


def _system_prompt(system: Content | None) -> Iterator[Instruction]:
    for block, place in blocks_in(system, "system"):
        text = block_text(block, place)
        yield Instruction(text.partition("\n")[2] if text.startswith(_ATTRIBUTION) else text)


def _user_items(blocks: _Blocks) -> Iterator[Item]:
    """Results come first, since nothing may stand between them and their calls."""
    results = [_result(block, place) for block, place in blocks if block.type == "tool_result"]
    yield from results
    texts = _text([each for each in blocks if each[0].type != "tool_result"])
    yield from map(UserText, texts if texts or results else [""])


def _result(block: Block, place: str) -> Result:
    text = text_of(block.content, f"{place}.content")
    if block.is_error or block.status == "failed":
        text = f"[The call failed]\n{text}".rstrip()
    return Result(required(block.tool_use_id, f"{place}.tool_use_id"), text)


def _assistant_items(blocks: _Blocks, signer: Signer) -> Iterator[Item]:
    own = [each for each in blocks if each[0].type not in _FOREIGN and not each[0].type.endswith("_tool_result")]
    has_call = any(block.type == "tool_use" for block, _ in own)
    for kind, run in groupby(own, lambda each: each[0].type):
        if kind == "thinking":
            thoughts = (block.thinking or signer.reasoning_in(block.signature) for block, _ in run)
            yield from map(Reasoning, filter(None, thoughts))
        elif kind == "tool_use":
            yield from (_call(block, place) for block, place in run)
        else:
            yield from (AssistantText(text, is_preamble=has_call) for text in _text(list(run)) if text.strip())


def _call(block: Block, place: str) -> Call:
    call_id, name = required(block.id, f"{place}.id"), required(block.name, f"{place}.name")
    return Call(call_id, name, arguments_of(block.input or {}))


def _text(blocks: _Blocks) -> list[str]:
    """The blocks as one text, or as none if they are empty."""
    text = "\n".join(filter(None, (block_text(block, place) for block, place in blocks)))
    return [text] if text else []
