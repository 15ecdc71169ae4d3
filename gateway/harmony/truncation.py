"""Chooses the messages to drop from a prompt that does not fit."""

from collections.abc import Callable, Generator, Sequence

from msgspec import Struct


class Cut(Struct, frozen=True):
    """Says how much a truncation frees."""

    # Tokens to free for the answer, as far as that is possible.
    reserve: int
    # The cut moves by this many tokens at a time.
    step: int


def to_drop(kinds: Sequence[str], sizes: Sequence[int], room: int, cut: Cut) -> Generator[None, None, set[int]]:
    """Whole old turns go first, then the oldest calls of the present one with their results.

    `kinds` are those of the messages. Instructions, a summary, the last request and the last call stay. It yields
    wherever a caller may let other work run.
    """
    places = [at for at, kind in enumerate(kinds) if kind not in ("developer", "summary")]
    excess = sum(sizes) + cut.reserve - room
    if excess <= 0 or not places:
        return set()
    yield
    awaited = _places_that_await_a_result(kinds)
    *old, present = yield from _split(
        places, lambda before, at: kinds[at] == "user" and kinds[before] != "user" and at not in awaited
    )
    rounds = yield from _split(
        [at for at in present if kinds[at] != "user"],
        lambda before, at: kinds[before] == "result" and at not in awaited,
    )
    requests = [[at] for at in present if kinds[at] == "user"]
    dropped: set[int] = set()
    freed = 0
    # Unanswered messages before the last request go only as a last resort.
    for units, wanted in (([*old, *rounds[:-1]], -(-excess // cut.step) * cut.step), (requests[:-1], excess)):
        for unit in units:
            if freed >= wanted:
                break
            dropped.update(unit)
            freed += sum(sizes[at] for at in unit)
            yield
    return dropped


def _places_that_await_a_result(kinds: Sequence[str]) -> set[int]:
    """A cut before one of these would part a call from its result."""
    places: set[int] = set()
    # A result that has lost its call holds nothing together.
    awaited, last = 0, 0
    for at, kind in enumerate(kinds):
        if kind == "call":
            awaited, last = awaited + 1, at
        elif kind == "result":
            places.update(range(last + 1 if awaited else at, at + 1))
            awaited, last = max(0, awaited - 1), at
    return places


def _split(places: list[int], starts_group: Callable[[int, int], bool]) -> Generator[None, None, list[list[int]]]:
    groups: list[list[int]] = []
    for at in places:
        if not groups or starts_group(groups[-1][-1], at):
            groups.append([])
        groups[-1].append(at)
        yield
    return groups
