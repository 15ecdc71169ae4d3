"""Content blocks as the text that the model reads."""

from collections.abc import Iterator

from gateway.api import attachments
from gateway.api.body import required
from gateway.api.fields import Json
from gateway.api.messages.request import Block, Content, Source
from gateway.api.refusals import unsupported
from gateway.core.errors import InvalidRequest


def blocks_in(content: Content | Json | None, param: str) -> Iterator[tuple[Block, str]]:
    """Each block, with its place in the request."""
    if isinstance(content, dict):
        raise InvalidRequest(f"Invalid value for '{param}': it must be a string or a list of blocks.", param=param)
    if isinstance(content, str):
        yield Block(type="text", text=content), param
    else:
        yield from ((block, f"{param}[{at}]") for at, block in enumerate(content or ()))


def text_of(content: Content | Json | None, param: str) -> str:
    if isinstance(content, str):
        return content
    return _lines(*(block_text(block, place) for block, place in blocks_in(content, param)))


def block_text(block: Block, place: str) -> str:
    if block.type == "text":
        return required(block.text, f"{place}.text")
    if isinstance(block.citations, dict) and block.citations.get("enabled"):
        raise unsupported(f"{place}.citations", "This model writes no citations.")
    if block.type == "image":
        return attachments.unreadable("image")
    if block.type == "container_upload":
        return attachments.unreadable("file")
    if block.type == "document":
        return _lines(_document(block, place), block.context)
    if block.type == "search_result":
        origin = f" from {block.source}" if isinstance(block.source, str) else ""
        return _lines(f"[Search result{origin}]", block.title, text_of(block.content, f"{place}.content"))
    if block.type == "tool_reference":
        return f"The tool {required(block.tool_name, f'{place}.tool_name')} can now be called."
    param = f"{place}.type"
    raise InvalidRequest(f"Invalid value for '{param}': no {block.type[:100]!r} block is accepted here.", param=param)


def _document(block: Block, place: str) -> str:
    source = required(block.source if isinstance(block.source, Source) else None, f"{place}.source.type")
    if source.type == "text":
        text = required(source.data, f"{place}.source.data")
    elif source.type == "content":
        text = text_of(source.content, f"{place}.source.content")
    else:
        return attachments.file_text(block.title, source.data)
    return _lines(f"[Attached document {block.title!r}]" if block.title else "[Attached document]", text)


def _lines(*texts: str | None) -> str:
    return "\n".join(filter(None, texts))
