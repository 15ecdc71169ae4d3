"""Responses payloads and streams, held to the SDK's types and to the order of events."""

import asyncio
import threading

from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from harness.engine import Say

_EVENT = TypeAdapter(ResponseStreamEvent)


class Paused(Say):
    """The engine holds its stream back after `frames` frames, until the test calls `resume`."""

    def __init__(self, output, frames=1, **options):
        super().__init__(output, **options)
        self._frames, self._resumed = frames, threading.Event()
        self.resume = self._resumed.set

    async def _frame_ends(self, count, asked_interval):
        for sent in range(count):
            while sent == self._frames and not self._resumed.is_set():
                await asyncio.sleep(0.005)
            yield sent + 1


def function(name="get_weather", **more):
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    return {"type": "function", "name": name, "parameters": city, **more}


def checked_response(response):
    Response.model_validate(response)
    return response


def text_of(item):
    return (
        item["content"][0]["text"] if "content" in item else item.get("arguments", item.get("input", item.get("code")))
    )


def texts(response, kind="message"):
    return [text_of(item) for item in response["output"] if item["type"] == kind]


def added_up(events):
    """The final response, once the stream has been seen to add up to it."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events[:2]] == ["response.created", "response.in_progress"]
    final = events[-1]["response"]
    assert events[-1]["type"] == f"response.{final['status'].replace('cancelled', 'incomplete')}"
    done, opened, streamed = [], None, None
    for event in events:
        _EVENT.validate_python(event)
        kind = event["type"]
        if "response" in event:
            assert event["response"]["id"] == final["id"]
        elif kind == "response.output_item.added":
            assert opened is None and event["output_index"] == len(done)
            opened, streamed = event["item"], None
        elif kind == "response.output_item.done":
            assert (event["item"]["id"], event["output_index"]) == (opened["id"], len(done))
            assert streamed is None or text_of(event["item"]) == streamed
            done.append(event["item"])
            opened = None
        elif kind != "error":
            assert (event["item_id"], event["output_index"]) == (opened["id"], len(done))
            if kind.endswith(".delta"):
                streamed = (streamed or "") + event["delta"]
            elif kind.endswith(".done"):
                assert (streamed or "") in (event.get("part") or event).values()
    if final["status"] in ("completed", "incomplete"):
        assert opened is None and final["output"] == done
    return final
