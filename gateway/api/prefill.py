"""An unfinished last message, which the model is to continue."""

from gateway.core.conversation import AssistantText, Item, Reasoning


def without_prefill(items: list[Item], own_items: int) -> tuple[list[Item], Reasoning | AssistantText | None]:
    """Parts the history from the text to be continued. `own_items` is how many items the last message gave."""
    if own_items and isinstance(last := items[-1], Reasoning | AssistantText):
        return items[:-1], last
    return items, None
