"""Content blocks as the text that the model reads. Whatever a client has left in a history is shown somehow."""

from gateway.api import attachments
from gateway.api.attachments import as_text
from gateway.api.messages.request import Block, Source


def blocks_in(content: object) -> list[Block]:
    if isinstance(content, list) and all(isinstance(block, Block) for block in content):
        return content
    return [] if content is None else [Block(type="text", text=content)]


def text_of(content: object) -> str:
    return content if isinstance(content, str) else _lines(*map(block_text, blocks_in(content)))


def block_text(block: Block) -> str:
    match block.type:
        case "text":
            return as_text(block.text)
        case "image":
            return attachments.unreadable("image")
        case "container_upload":
            return attachments.unreadable("file")
        case "document":
            return _lines(_document(block), block.context)
        case "search_result":
            origin = f" from {block.source}" if isinstance(block.source, str) else ""
            return _lines(f"[Search result{origin}]", block.title, text_of(block.content))
        case "tool_reference":
            return f"The tool {block.tool_name} can now be called." if block.tool_name else ""
    return attachments.unknown_part(block.type, block.text, text_of(block.content))


def _document(block: Block) -> str:
    source = block.source if isinstance(block.source, Source) else Source(type="")
    if source.type not in ("text", "content"):
        return attachments.file_text(block.title, source.data)
    heading = f"[Attached document {block.title!r}]" if block.title else "[Attached document]"
    return _lines(heading, source.data or text_of(source.content))


def _lines(*texts: str | None) -> str:
    return "\n".join(filter(None, texts))
