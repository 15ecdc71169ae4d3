"""One request, written in Chat's terms, as a body of each dialect."""

from dataclasses import dataclass, field

import msgspec

from harness import harmony
from harness.script import MODEL

DIALECTS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
RAW_ROUTES = {"completions": "/v1/completions", "tokenize": "/tokenize", "detokenize": "/detokenize"}
PATHS = DIALECTS | RAW_ROUTES


@dataclass
class Request:
    # One of PATHS, or "websocket".
    dialect: str
    stream: bool
    body: bytes
    choices: int = 1
    top_logprobs: int | None = None
    # A front end that loses part of the prompt must not look cheap.
    least_prompt_tokens: int = 1
    headers: dict[str, str] = field(default_factory=dict)


def request(dialect, messages, *, stream=True, tools=None, least_prompt_tokens=1, **fields):
    """`messages` may be the text of one user message. `fields` go into the body as they are."""
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    body = {"model": MODEL, **_BODIES[dialect](messages, tools, stream), **fields}
    return Request(
        dialect, stream, msgspec.json.encode(body), fields.get("n", 1), fields.get("top_logprobs"), least_prompt_tokens
    )


def _chat(messages, tools, stream):
    body = {"messages": messages, "stream": stream}
    if stream:
        body["stream_options"] = {"include_usage": True}
    return body | ({"tools": tools} if tools else {})


def _completions(messages, tools, stream):
    options = {"stream_options": {"include_usage": True}} if stream else {}
    return {"prompt": messages[-1]["content"], "stream": stream, "max_tokens": 64_000, **options}


def _tokenize(messages, tools, stream):
    return {"prompt": messages[-1]["content"]}


def _detokenize(messages, tools, stream):
    return {"tokens": harmony.ids(messages[-1]["content"])}


def _responses(messages, tools, stream):
    items = []
    for message in messages:
        if message["role"] == "tool":
            result = {"call_id": message["tool_call_id"], "output": message["content"]}
            items.append({"type": "function_call_output", **result})
        elif calls := message.get("tool_calls"):
            items += [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls]
        else:
            items.append({"type": "message", **message})
    body = {"input": items, "stream": stream, "store": False, "reasoning": {"effort": "medium", "summary": "auto"}}
    return body | ({"tools": [{"type": "function", **tool["function"]} for tool in tools]} if tools else {})


def _websocket(messages, tools, stream):
    body = _responses(messages, tools, stream)
    del body["stream"]
    return {"type": "response.create", **body}


def _messages(messages, tools, stream):
    body = {"messages": [_turn(message) for message in messages], "stream": stream, "max_tokens": 64_000}
    body["thinking"] = {"type": "adaptive", "display": "summarized"}
    if tools:
        body["tools"] = [
            {"input_schema" if name == "parameters" else name: value for name, value in tool["function"].items()}
            for tool in tools
        ]
    return body


def _turn(message):
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [result]}
    if calls := message.get("tool_calls"):
        return {"role": "assistant", "content": [_tool_use(call["id"], **call["function"]) for call in calls]}
    return message


def _tool_use(call_id, name, arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": msgspec.json.decode(arguments)}


_BODIES = {"chat": _chat, "responses": _responses, "websocket": _websocket, "messages": _messages}
_BODIES |= {"completions": _completions, "tokenize": _tokenize, "detokenize": _detokenize}
