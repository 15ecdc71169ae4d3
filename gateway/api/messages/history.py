"""The system prompt and messages as conversation items."""

from collections.abc import Iterator
from itertools import groupby

from gateway.api.messages.arguments import arguments_of, input_of
from gateway.api.messages.content import block_text, blocks_in, text_of
from gateway.api.messages.request import Block, Content, MessagesRequest
from gateway.api.messages.signatures import Signer
from gateway.api.messages.tools import TOOL_CHANGES
from gateway.core.conversation import AssistantText, Call, Instruction, Item, Reasoning, Result, UserText

# Claude Code's first system block. It is meant for Anthropic's servers, and would vary the start of the prompt.
_ATTRIBUTION = "x-anthropic-billing-header:"


def items_of(request: MessagesRequest, signer: Signer) -> list[Item]:
    items: list[Item] = [*_system_prompt(request.system)]
    last_user = max((at for at, message in enumerate(request.messages) if message.role == "user"), default=0)
    for at, message in enumerate(request.messages):
        blocks = blocks_in(message.content)
        if message.role == "user":
            items += _user_items(blocks)
        elif message.role == "assistant":
            items += assistant_items(blocks, signer)
        elif message.clear_at != "next_user_message" or at >= last_user:
            text = text_of([block for block in blocks if block.type not in TOOL_CHANGES])
            items += [Instruction(text)] if text else []
    return items


def _system_prompt(system: Content | None) -> Iterator[Instruction]:
    for text in map(block_text, blocks_in(system)):
        yield Instruction(text.partition("\n")[2] if text.startswith(_ATTRIBUTION) else text)


def _user_items(blocks: list[Block]) -> list[Item]:
    """Results come first, since nothing may stand between them and their calls."""
    results: list[Item] = [_result(block) for block in blocks if block.type == "tool_result"]
    text = text_of([block for block in blocks if block.type != "tool_result"])
    return results if results and not text else [*results, UserText(text)]


def _result(block: Block) -> Result:
    text = text_of(block.content)
    if block.is_error or block.status == "failed":
        text = f"[The call failed]\n{text}".rstrip()
    return Result(block.tool_use_id or "", text)


def assistant_items(blocks: list[Block], signer: Signer) -> Iterator[Item]:
    """A block without text is left out: a note among the model's own words would teach it to write such notes."""
    has_call = any(block.type == "tool_use" for block in blocks)
    own = [block for block in blocks if block.type in ("thinking", "tool_use") or _has_text(block)]
    for kind, run in groupby(own, lambda block: block.type):
        if kind == "thinking":
            thoughts = (block.thinking or signer.reasoning_in(block.signature) for block in run)
            yield from map(Reasoning, filter(None, thoughts))
        elif kind == "tool_use":
            yield from (Call(block.id or "", block.name or "", arguments_of(block.input)) for block in run)
        elif (text := text_of(list(run))).strip():
            yield AssistantText(text, is_preamble=has_call)


def sent_back(written: list[Item], *, shows_thinking: bool) -> list[Item]:
    """Returns the items that a reply comes back as. Texts in a row share a block, and arguments were an object."""
    has_call = any(isinstance(item, Call) for item in written)
    items: list[Item] = []
    for kind, group in groupby([item for item in written if shows_thinking or type(item) is not Reasoning], type):
        run = list(group)
        text = "\n".join(item.text for item in run if not isinstance(item, Call) and item.text)
        if kind is Reasoning and text:
            items.append(Reasoning(text))
        elif text.strip():
            items.append(AssistantText(text, is_preamble=has_call))
        items += [
            Call(call.id, call.name, arguments_of(input_of(call.arguments, may_be_cut=False)))
            for call in run
            if isinstance(call, Call)
        ]
    return items


def _has_text(block: Block) -> bool:
    return bool(block.text) or (isinstance(block.content, str) and not (block.type or "").endswith("_tool_result"))
