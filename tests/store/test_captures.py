"""Captures: what is kept, who sees it, and when it goes."""

import asyncio

import pytest

from gateway.core.caller import Caller
from gateway.core.context import RequestContext
from gateway.core.errors import NotFound
from gateway.core.events import Usage
from gateway.core.options import TurnOptions
from gateway.core.stats import RequestStats, TurnStats
from gateway.core.token_ids import PackedIds
from gateway.core.token_log import TokenLog
from gateway.store import captures, tables
from harness.engine import Say
from harness.gateway import Gateway, wait_for
from harness.harmony import THOUGHT, answer
from harness.stores import SECRET

CONFIG = """
    capture = "failed"
    keys.alice = { key = "alice", capture = "all" }
    keys.bob = { key = "bob", capture = "all" }
    keys.twin = { key = "twin", owner = "name:alice", metrics = true }
    keys.private = { key = "private", capture = "off" }
    keys.operator = { key = "operator", operator = true }
"""


@pytest.fixture(scope="module")
def shared_capturing(new_site, shared_engine):
    site = new_site()
    with Gateway(
        "--backend", shared_engine.url, "--store", site.location, "--secret", SECRET, config=CONFIG
    ) as gateway:
        gateway.site = site
        yield gateway


@pytest.fixture
def capturing(engine, shared_capturing):
    return using(shared_capturing, "alice")


def using(gateway, key):
    gateway.http.headers["authorization"] = f"Bearer {key}"
    return gateway


def find(gateway, wanted, **query):
    reply = gateway.http.get("/v1/harmony/capture", params={"id": wanted, **query})
    return None if reply.status_code == 404 else reply.raise_for_status().json()


def ask(gateway, text, request_id, **fields):
    body = {"messages": [{"role": "user", "content": text}], **fields}
    return gateway.http.post("/v1/chat/completions", json=body, headers={"x-request-id": request_id})


def test_nothing_is_captured_by_default(site):
    site.first.error(temperature=9)
    site.first.respond()
    site.first.respond()
    assert site.count(tables.captures) == 0


def test_a_capture_has_the_prompt_the_raw_output_and_the_repairs(capturing, engine):
    engine.say("<|channel|>final<|message|>Plugh<|start|>user<|message|>", answer("Second."))
    reply = ask(capturing, "Xyzzy", "whole", n=2).json()
    found = wait_for(lambda: find(capturing, "whole"))
    assert found == find(capturing, reply["id"])
    assert (found["key"], found["status"], found["error"], found["turns"]) == ("alice", 200, None, 2)
    assert found["prompt"]["text"] == engine.prompt()
    outputs = [find(capturing, "whole", turn=turn)["output"] for turn in (0, 1)]
    whole, repaired = sorted(outputs, key=lambda output: len(output["repairs"]))
    assert whole["text"] == answer("Second.") and repaired["text"].startswith("<|channel|>final<|message|>Plugh")
    assert "foreign_role" in [repair["kind"] for repair in repaired["repairs"]]
    assert capturing.http.get("/v1/harmony/capture?id=whole&turn=2").status_code == 400
    assert find(capturing, "\0") is None
    ids = ",".join(map(str, engine.requests[0]["prompt"][-8:])).encode()
    assert ids not in capturing.site.contents() and b"Xyzzy" not in capturing.site.contents()


def test_keys_that_choose_one_id_neither_see_nor_replace_each_others(capturing):
    ask(capturing, "From Alice", "same")
    wait_for(lambda: find(capturing, "same"))
    assert find(using(capturing, "bob"), "same") is find(using(capturing, "twin"), "same") is None
    ask(using(capturing, "bob"), "From Bob", "same")
    assert "From Bob" in wait_for(lambda: find(capturing, "same"))["prompt"]["text"]
    assert find(capturing, "same", match=1) is None
    alices = find(using(capturing, "alice"), "same")
    assert "From Alice" in alices["prompt"]["text"] and alices["matches"] == 1
    assert [find(using(capturing, "operator"), "same", match=at)["key"] for at in (0, 1)] == ["bob", "alice"]


def test_failed_requests_are_captured_with_their_whole_message(capturing, engine):
    ask(using(capturing, "twin"), "Hi", "good")
    ask(using(capturing, "wrong"), "Hi", "unknown")
    engine.say(Say(THOUGHT, fault="error"))
    ask(using(capturing, "private"), "Hi", "private")
    ask(using(capturing, "twin"), "Hi", "broken", stream=True)
    message = ask(capturing, "Hi", "refused", temperature=9).json()["error"]["message"]
    using(capturing, "operator")
    refused, broken = wait_for(lambda: find(capturing, "refused")), find(capturing, "broken")
    assert (refused["error"]["message"], refused["prompt"]) == (message, None)
    assert broken["output"]["text"] == THOUGHT and "out of memory" in broken["error"]["message"]
    assert not any(find(capturing, each) for each in ("good", "unknown", "private"))


def test_a_capture_is_deleted_with_its_response(capturing, stream):
    response_id = capturing.respond(stream)["id"]
    wait_for(lambda: find(capturing, response_id))
    capturing.responses("DELETE", f"/{response_id}")
    assert not capturing.site.execute(tables.captures.select().where(tables.captures.c.reply_id == response_id))


def context_for(response_id=None):
    turn = TurnStats(PackedIds.of([1]), TurnOptions(response_id=response_id), Usage(), TokenLog(), [])
    return RequestContext(Caller(capture="all"), RequestStats("id", status=200, reply_id=response_id, turns=[turn]))


def test_a_response_that_is_deleted_before_its_capture_is_written_leaves_none(new_site):
    async def job(store):
        store.captures.add(context_for("resp_gone"), Usage())
        await store.flush()

    (site := new_site()).with_store(job)
    assert site.count(tables.captures) == 0


def test_captures_expire_and_are_bounded_while_they_wait(new_site, monkeypatch):
    monkeypatch.setattr(captures, "MOST_WAITING_BYTES", 1)
    site, dropped = new_site(), []

    async def job(store):
        await store.purge()
        for _ in range(3):
            store.captures.add(context_for(), Usage())
        await store.flush()
        assert site.count(tables.captures) == 1 and dropped == ["capture_dropped"] * 2
        await asyncio.sleep(0.01)
        with pytest.raises(NotFound):
            await store.captures.find(Caller(), "id", 0)
        await store.purge()

    site.with_store(job, count_drops=lambda cause, _: dropped.append(cause), capture_minutes=0.0001)
    assert site.count(tables.captures) == 0
