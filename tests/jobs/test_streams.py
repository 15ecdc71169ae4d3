"""Every reader gets each event once and in order: from memory, from the store, or from one and then the other."""

import asyncio

import msgspec
import pytest

from gateway.core.errors import NotFound
from gateway.jobs import event_poller
from gateway.jobs.event_feed import EventFeed
from gateway.jobs.streams import BackgroundStreams, StreamEnd
from gateway.store.events import EventRun
from gateway.store.responses import ResponseSource

SOURCE = ResponseSource("me", [])


class Event(msgspec.Struct):
    sequence_number: int
    type: str = "delta"


def run(first, end):
    return EventRun(first, [Event(number) for number in range(first, end)])


def response(response_id, status="in_progress"):
    return {"id": response_id, "status": status, "output": [], "error": None}


async def followed(streams, response_id, first, owner="me"):
    *steps, end = [step async for step in streams.follow(owner, response_id, first)]
    return [event["sequence_number"] for step in steps for event in msgspec.to_builtins(step.events)], end


def test_an_item_is_announced_as_done_only_once_it_is_stored():
    async def scenario():
        feed = EventFeed("me")
        assert feed.add([Event(0), Event(1, "response.output_item.done"), Event(2)])
        assert await feed.next_events(0) == [Event(0)]
        reader = asyncio.create_task(feed.next_events(1))
        await asyncio.sleep(0)
        assert not reader.done()
        feed.mark_saved(feed.unsaved())
        assert [event.sequence_number for event in await reader] == [1, 2]

    asyncio.run(scenario())


def test_a_reader_that_is_behind_the_feed_catches_up_from_the_store(new_site):
    async def scenario(store):
        feed = EventFeed("me")
        streams = BackgroundStreams(store.responses, store.events, {"resp": feed})
        await store.responses.add(SOURCE, response("resp"))
        for first in (0, 2500, 2600):
            feed.add(run(first, first + (100 if first else 2500)).events)
            await store.events.add({"resp": (unsaved := feed.unsaved())})
            feed.mark_saved(unsaved)
        feed.outcome = response("resp", "completed")
        feed.close()
        assert feed.first == 2600
        assert await followed(streams, "resp", 7) == (list(range(7, 2700)), StreamEnd(feed.outcome, 2700))
        with pytest.raises(NotFound):
            await followed(streams, "resp", 2650, owner="other")

    new_site().with_store(scenario)


def test_readers_on_another_replica_share_each_query_and_see_repeated_writes_once(new_site, monkeypatch):
    monkeypatch.setattr(event_poller, "_POLL_SECONDS", 0.02)
    ids, queries = [f"resp_{number}" for number in range(10)], asyncio.Queue()

    async def scenario(store):
        read = store.events.read

        def noted(cursors):
            queries.put_nowait(set(cursors))
            return read(cursors)

        monkeypatch.setattr(store.events, "read", noted)
        streams = BackgroundStreams(store.responses, store.events, {})
        for each in ids:
            await store.responses.add(SOURCE, response(each))
        readers = asyncio.gather(*(followed(streams, each, first) for each in ids for first in (0, 7)))
        while await queries.get() != set(ids):
            pass
        for repeated in (run(0, 5), run(0, 5), run(0, 9)):
            assert await store.events.add(dict.fromkeys([*ids, "resp_gone"], repeated)) == set(ids)
        for each in ids:
            await store.responses.finish(SOURCE, response(each, "completed"), run(5, 12))
        return await readers

    expected = [
        (list(range(first, 12)), StreamEnd(response(each, "completed"), 12)) for each in ids for first in (0, 7)
    ]
    assert new_site().with_store(lambda store: asyncio.wait_for(scenario(store), 30)) == expected
