import openai
import pytest

from gateway.store import tables
from harness.engine import Say, refusal
from harness.gateway import events_in, wait_for
from harness.harmony import answer
from harness.responses import added_up, checked_response, texts

TEXT = " ".join(map(str, range(100)))
ENDLESS = Say(answer(" more" * 20_000), pace=0.01)


def ended(gateway, response_id, seconds=30):
    def poll():
        response = gateway.responses("GET", f"/{response_id}")
        return response["status"] != "in_progress" and checked_response(response)

    return wait_for(poll, seconds)


def replay(gateway, response_id, **query):
    return events_in(gateway.http.get(f"/v1/responses/{response_id}", params={"stream": True, **query}).text)[:-1]


def test_it_runs_on_without_its_client(site, engine):
    engine.say(Say(answer(TEXT), pace=0.15, per_frame=20))
    response = site.first.respond(background=True)
    assert (response["status"], response["output"]) == ("in_progress", [])
    assert "still in progress" in site.second.refusal(previous_response_id=response["id"])["message"]
    final = ended(site.second, response["id"])
    assert texts(final) == [TEXT] and added_up(replay(site.second, response["id"])) == final


def test_a_stream_resumes_on_another_replica(site, engine):
    engine.say(Say(answer(TEXT), pace=0.04, per_frame=10))
    rows = site.count(tables.event_runs)
    with site.first.sdk.responses.create(input="Go", background=True, stream=True) as stream:
        start = [next(stream).to_dict() for _ in range(12)]
    response_id = start[0]["response"]["id"]
    rest = replay(site.second, response_id, starting_after=11)
    assert texts(added_up(start + rest)) == [TEXT]
    assert site.count(tables.event_runs) - rows < len(rest) / 2
    assert replay(site.first, response_id, starting_after=len(start + rest) - 2) == rest[-1:]
    assert replay(site.first, response_id, starting_after=10**6) == []
    with site.second.sdk.responses.stream(response_id=response_id, starting_after=5) as stream:
        assert stream.get_final_response().output_text == TEXT


def test_any_replica_can_cancel_or_delete(site, engine, stream):
    engine.say(ENDLESS)
    for replica in (site.first, site.second):
        created = [site.first.sdk.responses.create(input="Go", background=True, stream=stream) for _ in range(2)]
        cancelled, deleted = (next(each).response.id if stream else each.id for each in created)
        wait_for(lambda: engine.open_replies == 2)
        assert [replica.sdk.responses.cancel(cancelled).status for _ in range(2)] == ["cancelled"] * 2
        replica.sdk.responses.delete(deleted)
        wait_for(lambda: engine.open_replies == 0, 5)
        assert added_up(replay(site.first, cancelled))["status"] == "cancelled"
        if stream:
            assert list(created[0])[-1].response.status == "cancelled"
            with pytest.raises(openai.APIError, match="not found"):
                list(created[1])


def test_an_engines_failure_is_the_responses(site, engine):
    engine.say(refusal("out of memory", 500))
    response = ended(site.second, site.first.respond(background=True)["id"])
    assert response["status"] == "failed" and "out of memory" in response["error"]["message"]


def test_only_a_background_response_can_be_cancelled_or_replayed(site):
    response_id = site.first.respond()["id"]
    site.first.responses("POST", f"/{response_id}/cancel", 400)
    site.first.responses("GET", f"/{response_id}?stream=true", 400)


def test_a_response_fails_when_its_process_ends_and_only_then(site, engine):
    engine.say(ENDLESS)
    alive = site.second.respond(background=True)["id"]
    with site.replica() as killed, site.replica("--drain-seconds", 0) as stopped:
        streams = [each.sdk.responses.create(input="Go", background=True, stream=True) for each in (killed, stopped)]
        streams.append(killed.sdk.responses.create(input="Go", stream=True))
        dead, drained, foreground = (next(stream).response.id for stream in streams)
        killed.process.kill()
        stopped.process.terminate()
        killed.process.wait(30)
        # Spares the test the wait for the leases to run out.
        site.execute(
            tables.responses.update().where(tables.responses.c.id.in_([dead, foreground])).values(lease_until=1)
        )
        assert "ended before it was complete" in added_up(replay(site.first, dead))["error"]["message"]
        # A client of the dead process may have seen more events than were stored.
        resumed = replay(site.first, dead, starting_after=9999)
        assert [(event["type"], event["sequence_number"]) for event in resumed] == [
            ("error", 10000),
            ("response.failed", 10001),
        ]
        assert "shutting down" in ended(site.first, drained)["error"]["message"]
        assert ended(site.first, foreground)["status"] == "failed"
        for stream in streams:
            stream.close()
    assert site.first.sdk.responses.cancel(alive).status == "cancelled"
    wait_for(lambda: engine.open_replies == 0, 5)


def test_a_cancelled_response_keeps_the_items_that_were_done(site, engine):
    engine.say(ENDLESS)
    with site.first.sdk.responses.create(input="Go", background=True, stream=True) as events:
        response_id = next(events).response.id
        done = next(event.item for event in events if event.type == "response.output_item.done")
        assert site.second.sdk.responses.cancel(response_id).output == [done]
    wait_for(lambda: engine.open_replies == 0, 5)


def test_a_lease_that_ran_out_during_an_outage_fails_no_live_response(site, engine):
    engine.say(ENDLESS)
    response_id = site.first.respond(background=True)["id"]
    site.execute(tables.responses.update().where(tables.responses.c.id == response_id).values(lease_until=1))
    assert site.second.sdk.responses.retrieve(response_id).status == "in_progress"
    site.second.sdk.responses.cancel(response_id)
    wait_for(lambda: engine.open_replies == 0, 5)


def test_its_own_client_gets_the_text_while_the_store_is_locked(site, engine):
    engine.say(Say("<|channel|>final<|message|>" + " more" * 20_000, pace=0.01, per_frame=2))
    with site.first.sdk.responses.create(input="Go", background=True, stream=True) as events:
        response_id = next(events).response.id
        with site.locked("ACCESS EXCLUSIVE"):
            numbers = [next(events).sequence_number for _ in range(20)]
        site.second.sdk.responses.cancel(response_id)
        *rest, last = events
    assert numbers + [event.sequence_number for event in (*rest, last)] == list(range(1, last.sequence_number + 1))
    assert last.response.status == "cancelled"
    wait_for(lambda: engine.open_replies == 0)


def test_a_cancellation_is_not_recorded_as_an_error(gateway, engine):
    engine.say(ENDLESS)
    created = gateway.http.post("/v1/responses", json={"input": "Go", "background": True})
    gateway.responses("POST", f"/{created.json()['id']}/cancel")
    assert "error" not in gateway.log_line(created)
