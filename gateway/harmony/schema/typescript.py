"""A tool's parameters as the TypeScript that the model was trained on.

Plain schemas come out as openai-harmony writes them. It turns most others into `any`; here nothing is lost.
"""

import re
from typing import Any

import msgspec

from gateway.harmony.schema.document import Document
from gateway.harmony.schema.keywords import Node
from gateway.harmony.schema.normal import BOUNDS, DEFS, REMARKS, for_prompt

# A definition longer than this is written out once and named after that.
_REPEAT_CHARS = 600
_REMARKS = tuple(dict.fromkeys(["format", "pattern", *(key for keys in BOUNDS.values() for key in keys), *REMARKS]))
# zod gives every integer these bounds.
_NO_BOUNDS = (2**53 - 1, 1 - 2**53)
_BARE_KEY = re.compile(r"[\w$.-]+")


def parameters_type(document: Document, tool_description: str) -> str | None:
    """None for a tool that takes nothing."""
    root = for_prompt(document)
    writer = _Writer(root.pop("$defs", {}), document)
    root.pop("title", None)
    if root.get("description") == tool_description:
        del root["description"]
    try:
        return writer.inline(root, "") if root else None
    except RecursionError:
        document.fail("#", "its references nest too deeply")


class _Writer:
    """Writes the types of one schema in normal form."""

    def __init__(self, definitions: dict[str, Node], document: Document) -> None:
        self._document = document
        self._definitions = definitions
        # Definitions that are being written, or were too long to repeat; and those that were met again as such.
        self._named: set[str] = set()
        self._mentioned: set[str] = set()

    def inline(self, node: Node, indent: str, name: str = "") -> str:
        """A type in a place with no line of its own for comments."""
        notes = [*_prose(node, name), *_remarks(node)]
        comment = f"/* {'; '.join(notes).replace('*/', '* /')} */ " if notes else ""
        return comment + self._type(node, indent)

    def _type(self, node: Node, indent: str) -> str:
        if "$ref" in node:
            text = self._definition(node["$ref"].removeprefix(DEFS), indent)
        elif "anyOf" in node:
            text = " | ".join(self.inline(variant, indent) for variant in node["anyOf"])
        elif "enum" in node:
            text = " | ".join(map(_json, node["enum"])) or "never"
        elif node.get("type") == "object":
            text = self._object(node, indent)
        elif node.get("type") == "array":
            text = self._array(node, indent)
        else:
            text = node.get("type", "any").replace("integer", "number")
        return f"{text} | null" if node.get("nullable") is True and "null" not in text.split(" | ") else text

    def _definition(self, name: str, indent: str) -> str:
        if name in self._named:
            self._mentioned.add(name)
            return name
        self._named.add(name)
        text = self.inline(self._definitions[name], indent, name)
        if len(text) > _REPEAT_CHARS or name in self._mentioned:
            return f"/* type {name} = */ {text}"
        self._named.remove(name)
        self._document.spend(size=len(text))
        return text

    def _object(self, node: Node, indent: str) -> str:
        lines = ["{"]
        required = set(node["required"])
        for name, child in node["properties"].items():
            lines.extend(f"{indent}// {line}" for text in _prose(child, name) for line in text.splitlines())
            key = (name if _BARE_KEY.fullmatch(name) else _json(name)) + ("" if name in required else "?")
            remarks = ", ".join(_remarks(child))
            lines.append(f"{indent}{key}: {self._type(child, indent + '    ')}," + (remarks and f" // {remarks}"))
        if node["additionalProperties"] is not False:
            lines.append(f"{indent}[key: string]: {self.inline(node['additionalProperties'], indent + '    ')},")
        return "\n".join([*lines, indent + "}"])

    def _array(self, node: Node, indent: str) -> str:
        rest = node.get("items", False)
        members = [self.inline(item, indent) for item in node.get("prefixItems", ())]
        if rest is False:
            return f"[{', '.join(members)}]"
        item = self.inline(rest, indent)
        if self._is_union(rest):
            item = f"({item})"
        listing = "Array<any>" if item == "any" else f"{item}[]"
        return f"[{', '.join(members)}, ...{listing}]" if members else listing

    def _is_union(self, node: Node) -> bool:
        while "$ref" in node and not node.get("nullable"):
            node = self._definitions[node["$ref"].removeprefix(DEFS)]
        return "anyOf" in node or len(node.get("enum", ())) > 1 or bool(node.get("nullable"))


def _prose(node: Node, name: str) -> list[str]:
    title, description, examples = node.get("title"), node.get("description"), node.get("examples")
    # Pydantic gives everything a title that only repeats its name.
    texts = [title] if isinstance(title, str) and _letters(title) != _letters(name) else []
    if isinstance(description, str):
        texts.append(description)
    if isinstance(examples, list) and examples:
        texts.append("\n".join(["Examples:", *(f"- {_json(example)}" for example in examples)]))
    return [text for text in texts if text]


def _remarks(node: Node) -> list[str]:
    remarks = [f"{key}: {_json(node[key])}" for key in _REMARKS if key in node and node[key] not in _NO_BOUNDS]
    if "default" in node:
        default = node["default"]
        bare = "enum" in node and isinstance(default, str) and default.isprintable()
        remarks.insert(0, f"default: {default if bare else _json(default)}")
    return remarks


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
