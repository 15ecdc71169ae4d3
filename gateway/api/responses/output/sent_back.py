"""What a response's output becomes when it is read back as history, so that the next prompt can be warmed."""

import copy

import msgspec
from msgspec.structs import replace

from gateway.api.responses.tools import client_tools
from gateway.api.responses.tools.browsing import Citations, Pages
from gateway.api.responses.tools.toolset import Toolset
from gateway.core.conversation import AssistantText, Call, Item, Reasoning, Result


def sent_back(written: list[Item], *, toolset: Toolset, pages: Pages | None, has_format: bool) -> list[Item]:
    """Each of the model's messages has an item of its own. Citations and some tools' arguments are rewritten."""
    # The response's writer may not have seen this turn's pages yet.
    pages = copy.deepcopy(pages)
    items: list[Item] = []
    is_browsing = False
    for item in written:
        if isinstance(item, Call):
            is_browsing = item.name.startswith("browser.")
            if client_tools.is_client_type(kind := toolset.declared(item.name).type):
                try:
                    item = Call(item.id, *client_tools.as_written(client_tools.call_item(kind, item.arguments)))
                except msgspec.DecodeError:
                    # Half a call of this type has no item.
                    continue
        elif isinstance(item, Result) and pages and is_browsing:
            pages.add(item.text)
        elif isinstance(item, AssistantText) and pages:
            citations = Citations(pages, keeps_text=has_format)
            item = replace(item, text=citations.take(item.text)[0] + citations.held)
        if not (item == Reasoning("") or (isinstance(item, AssistantText) and not item.text.strip())):
            items.append(item)
    return items
