"""A schema of any draft as one of draft 2020-12, so that the prompt, the grammars and the check read it alike."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin

from gateway.harmony.schema.keywords import DEFINITIONS, MAPS, WITH_SUBSCHEMAS, Node
from gateway.harmony.schema.mending import mend

# In these drafts, nothing that stands beside a `$ref` constrains the value.
_OLD_DRAFT = re.compile(r"/draft-0[3-7]/")
_KEPT_BESIDE_REF = {"$ref", "title", "description", "default", "examples", *DEFINITIONS}
_TUPLE_KEYWORDS = {"items": "prefixItems", "additionalItems": "items"}
_LONGEST_ID = 500


class _Place(NamedTuple):
    """Where a subschema stands after the upgrade, and the address that its references are relative to."""

    parent: "_Place | None"
    steps: tuple[str, ...]
    base: str


def upgrade(root: Node, *, lenient: bool, spend: Callable[[int], None]) -> None:
    """Changes `root` in place. Afterwards every reference that has a target is a pointer from the root.

    With `lenient`, flaws are mended and references to nothing are dropped. `spend` is told the bytes that are added.
    """
    index = _Index(root, lenient)
    targets = list(index.references())
    if not lenient and _OLD_DRAFT.search(str(root.get("$schema"))):
        for node, _ in targets:
            # The root may keep the targets of references under any key.
            for keyword in node.keys() - _KEPT_BESIDE_REF if node is not root else ():
                del node[keyword]
    for node, place in targets:
        if place:
            node["$ref"] = _pointer(place)
            spend(len(node["$ref"]))
        elif lenient:
            del node["$ref"]
    for node in index.nodes:
        _upgrade_keywords(node)


class _Index:
    """Finds the subschemas of one schema, and what their references point to."""

    def __init__(self, root: Node, lenient: bool) -> None:
        self.nodes: list[Node] = []
        self._lenient = lenient
        # In later drafts `id` means nothing, and zod writes it into definitions.
        self._id_keyword = "id" if "/draft-04/" in str(root.get("$schema")) else "$id"
        self._places: dict[int, _Place] = {}
        self._by_address: dict[str, Node] = {"": root}
        self._add(root, _Place(None, (), ""))

    def references(self) -> Iterator[tuple[Node, _Place | None]]:
        # A target under an unknown keyword joins the list while it is being read.
        for node in self.nodes:
            if isinstance(ref := node.get("$ref"), str):
                # People often write a pointer from the root inside a part that has an `$id` of its own.
                yield node, self._find(_join(self._places[id(node)].base, ref)) or self._find(ref)
            elif ref is not None:
                yield node, None

    def _add(self, first: Node, first_place: _Place) -> None:
        waiting = [(first, first_place)]
        while waiting:
            node, place = waiting.pop()
            if id(node) in self._places:
                continue
            if self._lenient:
                mend(node)
            name = node.get("$id", node.get(self._id_keyword))
            # Generators write a node's own pointer as its id, which would hide the real target if it were stale.
            if isinstance(name, str) and len(name) < _LONGEST_ID and not name.startswith("#/"):
                address = _join(place.base, name)[:_LONGEST_ID].removesuffix("#")
                self._by_address.setdefault(address, node)
                place = place._replace(base=address.partition("#")[0])
                self._by_address.setdefault(place.base, node)
            for keyword in ("$anchor", "$dynamicAnchor"):
                if isinstance(anchor := node.get(keyword), str):
                    self._by_address.setdefault(f"{place.base}#{anchor}", node)
            self._places[id(node)] = place
            self.nodes.append(node)
            waiting += [(child, _Place(place, steps, place.base)) for steps, child in _subschemas(node)]

    def _find(self, address: str) -> _Place | None:
        if (named := self._by_address.get(address)) is not None:
            return self._places[id(named)]
        base, _, fragment = address.partition("#")
        if base not in self._by_address or fragment[:1] not in ("", "/"):
            return None
        target: Any = self._by_address[base]
        place = self._places[id(target)]
        for step in pointer_steps(fragment):
            key = _new_name(target, step) if id(target) in self._places else step
            try:
                target = target[int(step)] if isinstance(target, list) else target[step]
            except (LookupError, TypeError, ValueError):
                return None
            place = self._places.get(id(target)) or _Place(place, (key,), place.base)
        if isinstance(target, dict):
            self._add(target, place)
        return place if isinstance(target, dict | bool) else None


def pointer_steps(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in unquote(pointer).split("/")[1:]]


def _pointer(place: _Place | None) -> str:
    steps: list[str] = []
    while place:
        steps += reversed(place.steps)
        place = place.parent
    return "/".join(["#", *(quote(step.replace("~", "~0").replace("/", "~1"), "$") for step in reversed(steps))])


def _join(base: str, reference: str) -> str:
    if reference.startswith("#"):
        return base + reference
    with contextlib.suppress(ValueError):
        return urljoin(base, reference)
    return reference


def _subschemas(node: Node) -> Iterator[tuple[tuple[str, ...], Node]]:
    for keyword, value in node.items():
        if keyword not in WITH_SUBSCHEMAS:
            continue
        name = _new_name(node, keyword)
        if isinstance(value, list):
            yield from (((name, str(at)), child) for at, child in enumerate(value) if isinstance(child, dict))
        elif isinstance(value, dict) and keyword in MAPS:
            yield from (((name, key), child) for key, child in value.items() if isinstance(child, dict))
        elif isinstance(value, dict):
            yield (name,), value


def _new_name(node: Node, keyword: str) -> str:
    return _TUPLE_KEYWORDS.get(keyword, keyword) if isinstance(node.get("items"), list) else keyword


def _upgrade_keywords(node: Node) -> None:
    for keyword in ("$schema", "$id", "$anchor"):
        node.pop(keyword, None)
    if isinstance(node.get("items"), list):
        prefix = node.pop("items")
        if prefix:
            node["prefixItems"] = prefix
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
