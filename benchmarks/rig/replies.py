"""Adds up a reply of any dialect, and checks it against what the engine said."""

from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from benchmarks.rig.dialects import RAW_ROUTES, Request
from benchmarks.rig.processes import Failure
from gateway.harmony import markers, tokenizer


@dataclass
class Choice:
    reasoning: list[str] = field(default_factory=list)
    content: list[str] = field(default_factory=list)
    # By index, the pieces of the name and those of the arguments.
    calls: dict = field(default_factory=lambda: defaultdict(lambda: ([], [])))
    logprobs: list[dict] = field(default_factory=list)
    is_finished: bool = False


@dataclass
class Reply:
    request: Request
    # Each piece of the body, or each message of a socket, with the time of its arrival.
    pieces: list[tuple[float, bytes]]
    sent_at: float
    headers: dict = field(default_factory=dict)

    def events(self):
        texts = [piece for _, piece in self.pieces]
        if self.request.dialect != "websocket":
            texts = [b"".join(texts)]
            if self.request.stream:
                texts = [line[5:] for line in texts[0].split(b"\n") if line.startswith(b"data:")]
        return [msgspec.json.decode(text) for text in texts if text.strip() != b"[DONE]"]

    def response_id(self):
        last = self.events()[-1]
        return last.get("response", last).get("id")


def check(reply, turn, may_drop_reasoning=False):
    """Raises Failure unless the reply says what `turn` does. Returns what is worth recording about it."""
    if reply.request.dialect in RAW_ROUTES:
        return _check_raw(reply, turn)
    request, events, choices, prompt_tokens = reply.request, reply.events(), defaultdict(Choice), 0
    for event in events:
        if event.get("error") or event.get("type") in ("error", "response.failed"):
            raise Failure(f"the reply holds an error: {str(event)[:400]}")
        _READERS[request.dialect](event, choices)
        usage = (event.get("response") or event.get("message") or event).get("usage") or {}
        prompt_tokens = usage.get("prompt_tokens") or usage.get("input_tokens") or prompt_tokens
    _expect("choices", sorted(choices), list(range(request.choices)))
    if prompt_tokens < request.least_prompt_tokens:
        raise Failure(f"the prompt had {prompt_tokens} tokens, not {request.least_prompt_tokens} or more")
    details = {"events": len(events), "prompt_tokens": prompt_tokens}
    for choice in choices.values():
        if may_drop_reasoning and turn.reasoning and not any(choice.reasoning):
            details["drops_reasoning"] = True
        else:
            _expect("reasoning", "".join(choice.reasoning), turn.reasoning)
        _expect("content", "".join(choice.content), turn.content)
        calls = [("".join(name), _parsed("".join(arguments))) for name, arguments in choice.calls.values()]
        _expect("calls", calls, [(name, _parsed(arguments)) for name, arguments in turn.calls])
        _expect("finish", choice.is_finished, True)
        if request.top_logprobs is not None:
            _expect("scored text", "".join(entry["token"] for entry in choice.logprobs), turn.content)
            _expect("candidates", {len(entry["top_logprobs"]) for entry in choice.logprobs}, {request.top_logprobs})
    return details


def _check_raw(reply, turn):
    asked, events = msgspec.json.decode(reply.request.body), reply.events()
    if reply.request.dialect == "tokenize":
        _expect("text of the ids", tokenizer.decode(events[0]["tokens"]), asked["prompt"])
    elif reply.request.dialect == "detokenize":
        _expect("text", events[0]["prompt"], tokenizer.decode(asked["tokens"]))
    else:
        _check_completions(asked, events, turn.ids[: asked["max_tokens"]])
    return {"events": len(events)}


def _check_completions(asked, events, ids):
    prompts, n = asked["prompt"] if isinstance(asked["prompt"], list) else [asked["prompt"]], asked.get("n", 1)
    if "usage" not in events[-1]:
        raise Failure(f"the reply ends without its usage: {str(events[-1])[:400]}")
    texts, scored, usage = defaultdict(str), 0, events[-1]["usage"]
    for part in (part for event in events for part in event["choices"]):
        texts[part["index"]] += part["text"]
        scored += len((part["logprobs"] or {}).get("tokens", ())) + len(part.get("prompt_logprobs", ()))
    output = tokenizer.decode(token for token in ids if token < markers.FIRST_SPECIAL)
    wanted = [prompt * bool(asked.get("echo")) + output for prompt in prompts for _ in range(n)]
    _expect("texts", texts, dict(enumerate(wanted)))
    of_prompts = usage["prompt_tokens"] * n * ("prompt_logprobs" in asked or ("echo" in asked and "logprobs" in asked))
    _expect("scores", scored, of_prompts + usage["completion_tokens"] * ("logprobs" in asked))


def _expect(what, got, wanted):
    if got != wanted:
        raise Failure(f"wrong {what}: {repr(got)[-200:]}, not {repr(wanted)[-200:]}")


def _parsed(arguments):
    """Some front ends write the arguments anew, with other spaces."""
    try:
        return msgspec.json.decode(arguments)
    except msgspec.DecodeError:
        return arguments


def _read_chat(event, choices):
    for part in event.get("choices") or ():
        choice, message = choices[part["index"]], part.get("delta") or part.get("message") or {}
        choice.reasoning.append(message.get("reasoning") or message.get("reasoning_content") or "")
        choice.content.append(message.get("content") or "")
        choice.logprobs += (part.get("logprobs") or {}).get("content") or ()
        choice.is_finished |= bool(part.get("finish_reason"))
        for position, call in enumerate(message.get("tool_calls") or ()):
            function, (name, arguments) = call.get("function") or {}, choice.calls[call.get("index", position)]
            name.append(function.get("name") or "")
            arguments.append(function.get("arguments") or "")


def _read_responses(event, choices):
    choice, kind = choices[0], event.get("type")
    choice.is_finished |= kind == "response.completed" or event.get("status") == "completed"
    if kind in ("response.reasoning_text.delta", "response.reasoning_summary_text.delta"):
        choice.reasoning.append(event["delta"])
    elif kind == "response.output_text.delta":
        choice.content.append(event["delta"])
        choice.logprobs += event.get("logprobs") or ()
    for item in [event["item"]] if kind == "response.output_item.done" else event.get("output", ()):
        if item["type"] == "function_call":
            choice.calls[len(choice.calls)] = [item["name"]], [item["arguments"]]
        elif kind is None:
            for part in item.get("content") or ():
                (choice.reasoning if item["type"] == "reasoning" else choice.content).append(part["text"])
                choice.logprobs += part.get("logprobs") or ()


def _read_messages(event, choices):
    choice = choices[0]
    choice.is_finished |= event["type"] == "message_stop" or bool(event.get("stop_reason"))
    part = event.get("content_block") or event.get("delta")
    for index, block in [(event.get("index"), part)] if part else enumerate(event.get("content", ())):
        choice.reasoning.append(block.get("thinking", ""))
        choice.content.append(block.get("text", ""))
        if block.get("type") == "tool_use":
            arguments = [msgspec.json.encode(block["input"]).decode()] if block["input"] else []
            choice.calls[index] = [block["name"]], arguments
        elif block.get("type") == "input_json_delta":
            choice.calls[index][1].append(block["partial_json"])


_READERS = {"chat": _read_chat, "responses": _read_responses, "websocket": _read_responses, "messages": _read_messages}
