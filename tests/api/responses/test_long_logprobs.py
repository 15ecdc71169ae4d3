import json
import time

from harness.engine import Say, logprob_of
from harness.gateway import Gateway, events_in
from harness.harmony import answer, ids

TEXT = " one two three" * 1500
LOGPROBS = [logprob_of(token) for token in ids(TEXT)]


def values_in(part):
    return [entry["logprob"] for entry in part["logprobs"]]


def test_a_whole_reply_has_them_all_and_is_stored_alike(gateway, engine):
    engine.say(answer(TEXT))
    response = gateway.responses("POST", "", input="Go", top_logprobs=2)
    assert values_in(response["output"][-1]["content"][0]) == LOGPROBS
    assert gateway.responses("GET", f"/{response['id']}")["output"] == response["output"]


def test_no_keep_alive_falls_inside_an_event_while_the_reader_pauses(engine):
    engine.say(Say(answer(TEXT), per_frame=100))
    often = {"TEST_CONSTANTS": json.dumps({"gateway.core.bounds.KEEP_ALIVE_SECONDS": 0.005})}
    request, body = {"input": "Go", "stream": True, "store": False, "top_logprobs": 10}, bytearray()
    with (
        Gateway("--backend", engine.url, environment=often) as gateway,
        gateway.http.stream("POST", "/v1/responses", json=request) as reply,
    ):
        for piece in reply.iter_raw(2**20):
            body += piece
            time.sleep(0.02)
    *events, _ = events_in(body.decode())
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    last = {event["type"].removeprefix("response."): event for event in events}
    for part in (
        last["output_text.done"],
        last["content_part.done"]["part"],
        last["output_item.done"]["item"]["content"][0],
        last["completed"]["response"]["output"][-1]["content"][0],
    ):
        assert values_in(part) == LOGPROBS
