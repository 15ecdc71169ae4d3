"""One request of each kind, read to its end as a client would."""

import asyncio
from dataclasses import dataclass

import aiohttp
import msgspec

_POLL_SECONDS = 1


class Refused(Exception):
    """Before anything began, and with leave to try again."""


class Broken(Exception):
    pass


@dataclass(frozen=True)
class Reply:
    reasoning: str
    text: str
    # Input, output, and how much of the output was reasoning.
    usage: tuple[int, int, int]


async def chat(http, replica, question, _):
    fields = {"messages": [{"role": "user", "content": question}], "stream_options": {"include_usage": True}}
    reasoning, text, finishes, usage = "", "", [], None
    async with await _post(http, replica, "chat/completions", stream=True, **fields) as reply:
        async for chunk in _events(reply):
            usage = chunk.get("usage")
            for choice in chunk["choices"]:
                reasoning += choice["delta"].get("reasoning", "")
                text += choice["delta"].get("content") or ""
                finishes += filter(None, [choice["finish_reason"]])
    if finishes != ["stop"] or not usage:
        raise Broken(f"finish reasons {finishes}, {'with' if usage else 'no'} usage")
    counts = usage["prompt_tokens"], usage["completion_tokens"], usage["completion_tokens_details"]["reasoning_tokens"]
    return Reply(reasoning, text, counts)


async def stored(http, replica, question, acknowledge, **fields):
    texts, number, response = {"response.reasoning_text.delta": "", "response.output_text.delta": ""}, 0, None
    async with await _post(http, replica, "responses", input=question, stream=True, **fields) as reply:
        async for event in _events(reply):
            if event["sequence_number"] != number:
                raise Broken("an event out of order")
            number += 1
            if event["type"] in texts:
                texts[event["type"]] += event["delta"]
            elif "response" in event:
                acknowledge(response := event["response"])
    whole = _reply_in(response)
    if (whole.reasoning, whole.text) != tuple(texts.values()):
        raise Broken("deltas that do not add up to the response")
    return whole


async def background_stream(http, replica, question, acknowledge):
    return await stored(http, replica, question, acknowledge, background=True)


async def background_polled(http, replica, question, acknowledge):
    async with await _post(http, replica, "responses", input=question, background=True) as reply:
        acknowledge(response := await reply.json())
    while response["status"] == "in_progress":
        await asyncio.sleep(_POLL_SECONDS)
        async with http.get(f"/v1/responses/{response['id']}") as reply:
            if reply.status not in (200, 503):
                raise Broken(f"status {reply.status} for a poll")
            response = await reply.json() if reply.ok else response
    acknowledge(response)
    return _reply_in(response)


async def _post(http, replica, path, **body):
    try:
        reply = await http.post(f"{replica.url}/v1/{path}", json=body)
    except aiohttp.ClientConnectionError as error:
        if replica.is_draining:
            raise Refused("shutting_down") from error
        raise
    if reply.ok:
        return reply
    error = (await reply.json())["error"]
    if reply.status == 503 and "retry-after" in reply.headers:
        raise Refused(error["code"])
    raise Broken(f"status {reply.status}, {error['code']}")


async def _events(reply):
    async for line in reply.content:
        if line == b"data: [DONE]\n":
            await reply.content.read()
            return
        if line.startswith(b"data: "):
            event = msgspec.json.decode(line[6:])
            if "error" in event:
                raise Broken(event["error"]["code"])
            yield event
    raise Broken("a stream that ends early")


def _reply_in(response):
    if not response or response["status"] != "completed":
        raise Broken(f"a response that is {response and (response['status'], response['error'])}")
    texts, usage = [item["content"][0]["text"] for item in response["output"]], response["usage"]
    if len(texts) != 2:
        raise Broken(f"a response of {len(texts)} items")
    counts = usage["input_tokens"], usage["output_tokens"], usage["output_tokens_details"]["reasoning_tokens"]
    return Reply(*texts, counts)
