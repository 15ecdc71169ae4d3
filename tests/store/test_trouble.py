"""A store that is slow, locked or read-only costs each request as little as it can."""

import asyncio
import contextlib
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest
import sqlalchemy

from gateway.core.errors import NotFound, StoreUnavailable
from gateway.store import calls, tables
from gateway.store.responses import ResponseSource
from harness.gateway import wait_for
from harness.harmony import THOUGHT, answer, call, tool
from harness.stores import Site

DONE = {"id": "resp", "status": "completed", "output": [{"id": "msg"}]}


@pytest.fixture
def brief_waits(monkeypatch):
    monkeypatch.setattr(calls, "_WAIT_SECONDS", 0.1)


def creating(conversation_id):
    row = {"id": conversation_id, "owner": "me", "body": b"{}", "length": 0, "changed_at": 1}
    return lambda connection: connection.scalar(tables.conversations.insert().returning(tables.conversations.c.id), row)


def test_writes_share_commits_and_one_that_fails_takes_no_other_along(new_site):
    site = new_site()

    def failing(connection):
        creating("rolled back")(connection)
        raise NotFound("Gone.")

    async def scenario(store):
        await store.purge()
        used = await asyncio.gather(*(store.database.write(sqlalchemy.Connection.get_transaction) for _ in range(50)))
        assert used[0] is not None and len(set(used)) == 1
        jobs = [creating("before"), failing, creating("after")]
        return await asyncio.gather(*map(store.database.write, jobs), return_exceptions=True)

    before, failure, after = site.with_store(scenario)
    assert (before, type(failure), after) == ("before", NotFound, "after")
    assert {row.id for row in site.execute(tables.conversations.select())} == {"before", "after"}


def test_a_write_that_timed_out_is_not_committed_later(new_site):
    site = new_site()

    async def scenario(store):
        await store.purge()
        with site.locked():
            for name in ("started", "queued"):
                with pytest.raises(StoreUnavailable, match="locked"):
                    await store.database.write(creating(name), timeout=0.1)
        await store.database.write(creating("later"))

    site.with_store(scenario)
    assert [row.id for row in site.execute(tables.conversations.select())] == ["later"]


def test_a_worker_restores_its_own_reasoning_while_the_store_stands_still(new_site, brief_waits):
    site, drops = new_site(), []

    async def scenario(store, other):
        await store.purge()
        with site.locked("ACCESS EXCLUSIVE"):
            await store.calls.keep_reasoning("me", {"call": ["Think."]}, None)
            assert await store.calls.reasoning("me", ["call"]) == {"call": ["Think."]}
            assert drops == [("write_late", 1)]
            assert await store.calls.reasoning("another owner", ["call"]) == {}
            # Readers of SQLite wait for no lock.
            assert site.is_sqlite or drops[-1] == ("read_failed", 1)
        while not await other.calls.reasoning("me", ["call"]):
            await asyncio.sleep(0.01)

    with site.store(lambda *drop: drops.append(drop)) as store, site.store() as other:
        asyncio.run(asyncio.wait_for(scenario(store, other), 30))


def test_reasoning_that_was_written_late_goes_with_its_response_on_every_replica(new_site):
    site = new_site()

    async def scenario(store):
        await store.purge()
        with site.locked():
            await store.calls.keep_reasoning("me", {"call": ["Think."]}, "resp")
            await store.calls.keep_sample("me", "call", "As written", "resp")
        await store.responses.add(ResponseSource("me", []), DONE)
        assert await store.calls.reasoning("me", ["call"]) == {"call": ["Think."]}
        assert await store.calls.samples("me", ["call"]) == {"call": "As written"}
        with site.store() as other:
            await other.responses.delete("me", "resp")
        assert await store.calls.reasoning("me", ["call"]) == await store.calls.samples("me", ["call"]) == {}

    site.with_store(scenario)


def test_a_store_that_is_locked_at_the_start_can_be_read(new_site):
    site = new_site()
    site.with_store(lambda store: store.responses.add(ResponseSource("me", []), DONE))
    with site.locked():
        assert site.with_store(lambda store: store.responses.get("me", "resp")) == DONE


async def only_reads(store):
    assert await store.responses.get("me", "resp") == DONE
    assert await store.responses.history("me", "resp") == DONE["output"]
    with pytest.raises(StoreUnavailable, match=r"read-?only"):
        await store.responses.require_writable()


def test_a_read_only_postgres_can_be_read(postgres):
    site = Site(None, postgres.new_database())
    site.with_store(lambda store: store.responses.add(ResponseSource("me", []), DONE))
    site.execute(sqlalchemy.text(f"ALTER DATABASE {Path(site.location).name} SET default_transaction_read_only = on"))
    site.with_store(only_reads)


@contextlib.contextmanager
def without_root():
    """File modes do not bind root."""
    if os.getuid():
        yield
        return
    os.setresuid(65534, 65534, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


@pytest.mark.parametrize("folder_mode", [0o555, 0o777], ids=["folder", "file"])
def test_a_read_only_sqlite_can_be_read(folder_mode):
    folder = Path(tempfile.mkdtemp())
    site = Site(None, folder / "store.sqlite")
    try:
        site.with_store(lambda store: store.responses.add(ResponseSource("me", []), DONE))
        (folder / "store.sqlite").chmod(0o444)
        folder.chmod(folder_mode)
        with without_root():
            site.with_store(only_reads)
    finally:
        folder.chmod(0o700)
        shutil.rmtree(folder)


def test_requests_to_a_locked_store_are_refused_before_any_generation_unless_they_need_no_write(site, engine):
    async def refusals():
        kinds = [{}, {"stream": True}, {"background": True}] * 2
        return await asyncio.gather(*(asyncio.to_thread(site.first.refusal, 503, **fields) for fields in kinds))

    stored = site.first.respond()
    engine.requests.clear()
    with site.locked():
        # For so long, the last commit vouches for the store.
        time.sleep(0.3)
        assert all("lock" in error["message"] for error in asyncio.run(refusals()))
        assert not engine.requests
        assert site.first.responses("GET", f"/{stored['id']}") == stored
        assert site.first.respond(previous_response_id=stored["id"], store=False)["status"] == "completed"
        drops = site.first.metric("store_failures_total", cause="write_late")
        engine.say(THOUGHT + call("get_weather", "{}"), answer("So."))
        made = site.first.post(tools=[tool()]).json()["choices"][0]["message"]["tool_calls"]
        result = {"role": "tool", "tool_call_id": made[0]["id"], "content": "sleet"}
        site.first.chat(messages=[{"role": "assistant", "tool_calls": made}, result])
        assert "Let me think." in engine.prompt()
        assert site.first.metric("store_failures_total", cause="write_late") == drops + 1
    wait_for(lambda: site.first.http.post("/v1/responses", json={"input": "Hello"}).status_code == 200)
