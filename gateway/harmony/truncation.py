"""Which messages to drop from a prompt that does not fit."""

from collections.abc import Callable, Sequence

from msgspec import Struct


class Cut(Struct, frozen=True):
    # Tokens to free for the answer, as far as that is possible.
    reserve: int
    # The cut moves by this many tokens at a time.
    step: int


def to_drop(kinds: Sequence[str], sizes: Sequence[int], room: int, cut: Cut) -> set[int]:
    """Whole old turns go first, then the oldest calls of the present one with their results.

    `kinds` are those of history's entries, or "developer". Instructions, a summary, the last request and the last
    call stay.
    """
    places = [at for at, kind in enumerate(kinds) if kind not in ("developer", "summary")]
    excess = sum(sizes) + cut.reserve - room
    if excess <= 0 or not places:
        return set()
    awaited = _places_that_await_a_result(kinds)
    *old, present = _split(
        places, lambda before, at: kinds[at] == "user" and kinds[before] != "user" and at not in awaited
    )
    rounds = _split(
        [at for at in present if kinds[at] != "user"],
        lambda before, at: kinds[before] == "result" and at not in awaited,
    )
    requests = [[at] for at in present if kinds[at] == "user"]
    dropped: set[int] = set()
    freed = 0
    # Unanswered messages before the last request go only as a last resort.
    for units, wanted in (([*old, *rounds[:-1]], -(-excess // cut.step) * cut.step), (requests[:-1], excess)):
        for unit in units:
            if freed < wanted:
                dropped.update(unit)
                freed += sum(sizes[at] for at in unit)
    return dropped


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
