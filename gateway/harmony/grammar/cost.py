"""Keeps a client's pattern or grammar from crashing or wedging an engine.

llama.cpp follows every way in which the text so far may match, and tries each on the whole vocabulary. It goes on
with that after its client has hung up.
"""

from gateway.harmony.grammar.nodes import Chars, Choice, Inexpressible, Node, Repeat, Sequence, all_but

_MOST_PARTS = 20_000
# Where a character can be read in two ways, every part may be in play at once, and every copy of a counted one.
_MOST_AMBIGUOUS_PARTS, _MOST_AMBIGUOUS_COPIES = 300, 24

Ranges = frozenset[tuple[int, int]]


def affordable(node: Node) -> Node:
    """Returns `node`, or raises Inexpressible."""
    parts, unrolled = _size(node, [_MOST_PARTS])
    if unrolled > _MOST_PARTS:
        raise Inexpressible("repeat counts this large")
    is_small = parts <= _MOST_AMBIGUOUS_PARTS and unrolled - parts <= _MOST_AMBIGUOUS_COPIES
    if not is_small and _is_ambiguous(node, frozenset()):
        raise Inexpressible("this much that can match in several ways")
    return node


def _size(node: Node, allowance: list[int]) -> tuple[int, int]:
    """Its characters and literals as written, and with counted repeats unrolled."""
    # Rules that are used twice are shared, so the tree may be far larger than its source.
    allowance[0] -= 1
    if allowance[0] < 0:
        raise Inexpressible("a grammar this large")
    match node:
        case Sequence(members) | Choice(members):
            sizes = [_size(member, allowance) for member in members]
            return sum(parts for parts, _ in sizes), sum(unrolled for _, unrolled in sizes)
        case Repeat():
            parts, unrolled = _size(node.part, allowance)
            if node.most != 1 and _first(node.part)[1]:
                raise Inexpressible("a repeat of something that can be empty")
            return parts, unrolled * (node.most or max(1, node.least))
    return 1, 1


def _first(node: Node) -> tuple[Ranges, bool]:
    """The characters that a match may begin with, and whether it may be empty."""
    match node:
        case Chars():
            return frozenset(node.ranges), False
        case Repeat():
            first, empty = _first(node.part)
            return first, empty or not node.least
        case Choice():
            options = [_first(option) for option in node.options]
            return frozenset().union(*(first for first, _ in options)), any(empty for _, empty in options)
        case Sequence():
            found: set[tuple[int, int]] = set()
            for part in node.parts:
                first, empty = _first(part)
                found |= first
                if not empty:
                    break
            return frozenset(found), empty
    return frozenset([(ord(node[0]), ord(node[0]))] if isinstance(node, str) and node else []), not node


def _is_ambiguous(node: Node, follow: Ranges) -> bool:
    """Whether the next character can fail to decide the way. `follow` may come after `node`."""
    match node:
        case Sequence():
            for part in reversed(node.parts):
                if _is_ambiguous(part, follow):
                    return True
                follow = _next(part, follow)
        case Choice():
            return _overlap([_next(option, follow) for option in node.options]) or any(
                _is_ambiguous(option, follow) for option in node.options
            )
        case Repeat():
            first = _first(node.part)[0]
            if node.least != node.most and _overlap([first, follow]):
                return True
            return _is_ambiguous(node.part, follow if node.most == 1 else first | follow)
    return False


def _next(node: Node, follow: Ranges) -> Ranges:
    first, empty = _first(node)
    return first | follow if empty else first


def _overlap(groups: list[Ranges]) -> bool:
    reach = -1
    for low, high in sorted(span for group in groups for span in all_but(all_but(Chars(tuple(group)))).ranges):
        if low <= reach:
            return True
        reach = high
    return False
