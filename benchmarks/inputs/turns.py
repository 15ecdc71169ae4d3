"""The model's turns, each with what a client should get from it, and the tools and histories that lead to them."""

from dataclasses import dataclass

from benchmarks.inputs.texts import prose
from harness import harmony

THOUGHT, ARGUMENTS = "Need the weather now.", '{"query":"weather in Paris"}'


@dataclass(frozen=True)
class Turn:
    ids: tuple[int, ...]
    reasoning: str = ""
    content: str = ""
    calls: tuple[tuple[str, str], ...] = ()


def _ids(reasoning, rest):
    thought = f"<|channel|>analysis<|message|>{reasoning}{harmony.NEXT}" if reasoning else ""
    return tuple(harmony.ids(thought + rest))


def answer(content, reasoning=THOUGHT, after_stop=""):
    return Turn(_ids(reasoning, f"<|channel|>final<|message|>{content}{after_stop}<|return|>"), reasoning, content)


def call(arguments=ARGUMENTS):
    """30 tokens by default."""
    return Turn(_ids(THOUGHT, harmony.call("search", arguments)), THOUGHT, calls=(("search", arguments),))


def story(tokens):
    """Three fifths reasoning. The count includes the markers."""
    return answer(prose(tokens * 2 // 5 - 6, seed=2), prose(tokens * 3 // 5 - 4, seed=1))


def tools(count, salt="", strict=False):
    """With a salt, no name, description or schema is like those of another salt."""
    names = ["search", *(f"tool_{number}{salt}" for number in range(count - 1))]
    return [_tool(name, f"limit_{name}_{salt}" if salt else "limit", strict) for name in names]


def _tool(name, second, strict):
    properties = {
        "query": {"type": "string", "description": "What to look for."},
        second: {"type": "integer", "description": "Most results to return."},
    }
    function = {
        "name": name,
        "description": f"Run the {name} operation and return its result as text.",
        "parameters": {"type": "object", "required": ["query"], "properties": properties},
    }
    return {"type": "function", "function": function | ({"strict": True} if strict else {})}


def history(task, results):
    """An agent's conversation, with one call for each result."""
    messages = [{"role": "user", "content": f"Work on task {task} until it is done."}]
    for number, result in enumerate(results):
        made = {"id": f"call_{number}", "type": "function", "function": {"name": "search", "arguments": ARGUMENTS}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [made]})
        messages.append({"role": "tool", "tool_call_id": made["id"], "content": result})
    return messages


def schema(count, salt=""):
    """An object with `count` properties of mixed kinds, and a value that fits it."""
    properties, value = {}, {}
    for number in range(count):
        name, inner = f"field_{number}{salt}", f"inner_{number}"
        kinds = [
            ({"type": "string", "description": f"The text of {name}."}, "text"),
            ({"type": "integer", "minimum": 0, "maximum": 1000 + number}, number),
            ({"enum": [f"{name}_{letter}" for letter in "abcd"]}, f"{name}_a"),
            ({"type": "array", "items": {"type": "number"}, "maxItems": 8}, [1.5]),
            ({"anyOf": [_object({inner: {"type": "boolean"}}), {"type": "null"}]}, {inner: True}),
        ]
        properties[name], value[name] = kinds[number % len(kinds)]
    return _object(properties), value


def _object(properties):
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
