"""Messages requests, with replies checked against the Anthropic SDK's types and added up by its accumulator."""

import json
import re

import anthropic
from anthropic.lib.streaming._messages import accumulate_event
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from pydantic import TypeAdapter

from harness.gateway import HELLO, events_in

REQUEST = {"model": "gpt-oss-20b", "max_tokens": 4096, "messages": HELLO}
THINKING = {"type": "adaptive"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}

_EVENT = TypeAdapter(RawMessageStreamEvent)
_ORDER = re.compile(
    r"message_start( content_block_start( content_block_delta)* content_block_stop)* message_delta message_stop"
)


def tool(name="get_weather", **more):
    return {"name": name, "input_schema": CITY, **more}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def text(words):
    return {"type": "text", "text": words}


def use(call_id="toolu_1", name="get_weather"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {"city": "Oslo"}}


def result(call_id="toolu_1", content="sleet", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def joined(message, kind):
    return "\n".join(block[kind] for block in message["content"] if block["type"] == kind)


class Client:
    def __init__(self, gateway):
        self.http = gateway.http
        self.sdk = anthropic.Anthropic(base_url=gateway.url, api_key="any", max_retries=0)

    def post(self, path="/v1/messages", headers=None, **fields):
        return self.http.post(path, content=json.dumps(REQUEST | fields), headers=headers)

    def events(self, **fields):
        response = self.post(stream=True, **fields)
        assert response.status_code == 200, response.text
        events = events_in(response.text)
        assert re.findall(r"^event: (.*)", response.text, re.MULTILINE) == [event["type"] for event in events]
        return [event for event in events if event["type"] != "ping"]

    def message(self, stream=False, **fields):
        if not stream:
            response = self.post(**fields)
            assert response.status_code == 200, response.text
            return Message.model_validate(response.json()).to_dict()
        events, message, buffers = self.events(**fields), None, {}
        assert _ORDER.fullmatch(" ".join(event["type"] for event in events)), events
        for event in map(_EVENT.validate_python, events):
            message = accumulate_event(event=event, current_snapshot=message, json_bufs=buffers)
            if hasattr(event, "index"):
                assert event.index == len(message.content) - 1
        return {name: value for name, value in message.to_dict().items() if name != "stop_details"}

    def error(self, status=400, **fields):
        response = self.post(**fields)
        assert response.status_code == status, response.text
        return ErrorResponse.model_validate(response.json()).error
