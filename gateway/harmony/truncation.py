"""Which messages to drop from a prompt that does not fit."""

from collections.abc import Callable, Sequence

# The cut moves in steps of this share of the context, so that most requests find their prefix in the engine's cache.
_STEPS = 4


def to_drop(kinds: Sequence[str], sizes: Sequence[int], room: int, context_length: int) -> set[int]:
    """Whole old turns go first, then the oldest calls of the present one with their results.

    `kinds` are those of history's entries, or "developer". Instructions stay, as do the last request and the last call.
    """
    excess = sum(sizes) - room
    if excess <= 0:
        return set()
    step = max(1, context_length // _STEPS)
    wanted = -(-excess // step) * step
    dropped: set[int] = set()
    for unit in _units(kinds):
        if wanted <= 0:
            break
        dropped.update(unit)
        wanted -= sum(sizes[at] for at in unit)
    return dropped


def _units(kinds: Sequence[str]) -> list[list[int]]:
    places = [at for at, kind in enumerate(kinds) if kind != "developer"]
    awaited = _places_that_await_a_result(kinds)
    turns = _split(places, lambda before, at: kinds[at] == "user" and kinds[before] != "user" and at not in awaited)
    if not turns:
        return []
    present = [at for at in turns[-1] if kinds[at] != "user"]
    rounds = _split(present, lambda before, at: kinds[before] == "result" and at not in awaited)
    return [*turns[:-1], *rounds[:-1]]


def _places_that_await_a_result(kinds: Sequence[str]) -> set[int]:
    """A cut before one of these would part a call from its result."""
    places, result_is_next = set(), False
    for at in reversed(range(len(kinds))):
        if kinds[at] in ("call", "result"):
            result_is_next = kinds[at] == "result"
        if result_is_next:
            places.add(at)
    return places


def _split(places: list[int], starts_group: Callable[[int, int], bool]) -> list[list[int]]:
    groups: list[list[int]] = []
    for at in places:
        if not groups or starts_group(groups[-1][-1], at):
            groups.append([])
        groups[-1].append(at)
    return groups
