import concurrent.futures
import contextlib
import sqlite3
import stat
import sys
import threading
import time

import httpx
import psutil
import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from gateway.store import tables
from gateway.store.responses import ResponseSource
from harness.engine import Say
from harness.gateway import Gateway, events_in, wait_for
from harness.harmony import THOUGHT, answer, call, tool
from harness.responses import added_up, function, texts
from harness.stores import SECRET, Site


def test_replicas_that_start_together_migrate_once_and_share_a_secret(new_site, engine):
    site = new_site()
    with concurrent.futures.ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(each) for each in pool.map(lambda _: site.replica(), range(4))]
        for maker, taker in zip(replicas, replicas[::-1], strict=True):
            blob = maker.respond()["output"][0]["encrypted_content"]
            taker.respond(input=[{"type": "reasoning", "encrypted_content": blob}])
            assert "Let me think." in engine.prompt() and "WARNING" not in maker.log()
    with site.database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_the_default_store_needs_no_set_up_and_is_private(engine, tmp_path):
    environment = {"HOME": str(tmp_path), "XDG_DATA_HOME": "", "HARMONY_GATEWAY_STORE": ""}
    with Gateway("--backend", engine.url, environment=environment) as gateway:
        gateway.respond()
        (folder,) = tmp_path.rglob("harmony-gateway")
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in (folder, *folder.iterdir())}
    assert modes == {"harmony-gateway": 0o700} | {
        f"store.sqlite{tail}": 0o600 for tail in ("", "-wal", "-shm", ".secret")
    }


def test_kill_under_load_loses_nothing_that_was_acknowledged(site):
    acknowledged = []
    with site.replica() as doomed:

        def client(stream):
            with contextlib.suppress(httpx.TransportError):
                for _ in range(2000):
                    acknowledged.append(doomed.respond(stream))

        clients = [threading.Thread(target=client, args=[number % 2 == 0]) for number in range(8)]
        for thread in clients:
            thread.start()
        wait_for(lambda: len(acknowledged) > 150)
        doomed.process.kill()
        for thread in clients:
            thread.join()
    for response in acknowledged:
        assert site.second.responses("GET", f"/{response['id']}") == response


def test_a_long_chain_takes_linear_space_and_few_queries(new_site, engine):
    site, sizes, last = new_site(), [], None
    with site.replica() as gateway:
        for number in range(60):
            last = gateway.respond(input=f"Turn {number:03};", previous_response_id=last)["id"]
            if number % 30 == 29:
                sizes.append(
                    sum(
                        len(row.body)
                        for table in (tables.item_bodies, tables.responses)
                        for row in site.execute(table.select())
                    )
                )
    assert engine.prompt().count("Turn ") == 60 and sizes[1] < 2.02 * sizes[0]
    ((owner,),) = site.execute(sqlalchemy.select(tables.responses.c.owner).distinct())
    statements = []

    async def load(store):
        await store.responses.get(owner, last)
        sqlalchemy.event.listen(store.database._engine, "after_execute", lambda *event: statements.append(event[1]))
        return await store.responses.history(owner, last)

    assert len(site.with_store(load)) == 180 and len(statements) == 2


def test_expiry_spares_what_a_live_response_builds_on(new_site, engine):
    site = new_site()

    def expire(*spared):
        site.execute(tables.responses.update().where(tables.responses.c.id.not_in(spared)).values(expires_at=1))
        site.execute(tables.conversations.update().values(changed_at=1))
        site.with_store(lambda store: store.purge(), conversation_retention_days=1)

    with site.replica() as gateway:
        conversation = gateway.sdk.conversations.create(items=[{"role": "user", "content": "The seed"}]).id
        root = gateway.respond(input="The root", conversation=conversation)["id"]
        middle = gateway.respond(input="The middle", previous_response_id=root)["id"]
        gateway.respond(input="A dead branch", previous_response_id=root)
        leaf = gateway.respond(previous_response_id=middle)["id"]
        assert 29.9 < (site.execute(tables.responses.select())[0].expires_at - time.time()) / 86400 <= 30
        expire(leaf)
        gateway.responses("GET", f"/{middle}", 404)
        gateway.respond(previous_response_id=leaf, store=False)
        assert all(text in engine.prompt() for text in ("The seed", "The root", "The middle"))
        assert b"A dead branch" not in site.contents()
        expire()
    assert site.holds_only_usage()


def test_the_gateway_purges_by_itself(engine, tmp_path):
    site = Site(engine, tmp_path / "store")
    with site.replica("--retention-days", 1 / 86400) as gateway:
        engine.say(THOUGHT + call("get_weather", "{}"))
        gateway.respond(tools=[function()])
        wait_for(lambda: site.count(tables.item_bodies) == site.count(tables.call_records) == 0, 10)


def works_without_the_store(gateway, engine):
    for fields in ({}, {"stream": True}, {"background": True}):
        assert gateway.refusal(503, input="x" * 100_000, **fields)["code"] == "store_unavailable"
    engine.say(THOUGHT + call("get_weather", "{}"), answer("Hello."))
    made = gateway.post(tools=[tool()]).json()["choices"][0]["message"]["tool_calls"][0]
    history = [
        {"role": "assistant", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": made["id"], "content": "x"},
    ]
    assert gateway.chat(messages=history)["content"] == "Hello."
    assert gateway.respond(stream=True, store=False)["status"] == "completed"


@contextlib.contextmanager
def outage(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


def test_a_lost_database(postgres, engine):
    site = Site(engine, postgres.new_database())
    with site.replica() as gateway:
        before = gateway.respond()
        engine.say(Say(answer(" word" * 100), pace=0.25, per_frame=10))
        background = gateway.respond(background=True)["id"]
        with gateway.http.stream("POST", "/v1/responses", json={"input": "Go", "stream": True}) as caught:
            with outage(postgres):
                wait_for(lambda: engine.open_replies == 0)
                works_without_the_store(gateway, engine)
                with site.replica() as late:
                    assert late.chat()["content"] == "Hello."
            after = added_up(events_in(caught.read().decode())[:-1])
        assert (after["status"], texts(after)) == ("completed", [" word" * 100])
        wait_for(lambda: gateway.http.get(f"/v1/responses/{background}").json().get("status") == "completed")
        for response in (before, after):
            assert gateway.responses("GET", f"/{response['id']}") == response


def test_a_stream_does_not_wait_for_the_database_for_ever(postgres, engine):
    no_retries = "import gateway.cli, gateway.store.database as d; d.OUTAGE_SECONDS = 0; gateway.cli.main()"
    flags = ("--backend", engine.url, "--store", postgres.new_database(), "--secret", SECRET)
    engine.say(Say(answer(" word" * 100), pace=0.25, per_frame=10))
    with (
        Gateway(*flags, command=(sys.executable, "-c", no_retries)) as gateway,
        gateway.http.stream("POST", "/v1/responses", json={"input": "Go", "stream": True}) as caught,
        outage(postgres),
    ):
        assert "store is unavailable" in added_up(events_in(caught.read().decode())[:-1])["error"]["message"]


def test_an_end_that_was_stored_but_not_confirmed_can_be_stored_again(new_site):
    source, running = ResponseSource("owner", []), {"id": "resp_1", "status": "in_progress", "output": []}
    ended = running | {"status": "completed", "output": [{"id": "msg_1", "type": "message"}]}

    async def finish_thrice(store):
        await store.responses.add(source, running)
        results = [await store.responses.finish(source, end) for end in (ended, ended, ended | {"status": "failed"})]
        return results, await store.responses.get("owner", "resp_1")

    assert new_site().with_store(finish_thrice) == ([True, True, False], ended)


def test_a_locked_database_is_an_error_and_no_hang(postgres, engine):
    site = Site(engine, postgres.new_database())
    with site.replica() as gateway, site.database.connect() as blocker:
        gateway.respond()
        blocker.exec_driver_sql("LOCK TABLE responses")
        assert "lock" in gateway.refusal(503)["message"]


def test_another_reader_only_delays_the_erasure(engine, tmp_path):
    site = Site(engine, tmp_path / "store")
    with site.replica() as gateway:
        response_id = gateway.respond(input="A private word")["id"]
        with contextlib.closing(sqlite3.connect(site.location)) as backup:
            backup.executescript("BEGIN; SELECT * FROM list_items")
            gateway.sdk.responses.delete(response_id)
            gateway.respond()
        wait_for(lambda: b"A private word" not in site.contents(), 5)


@pytest.mark.skipif(not psutil.LINUX, reason="sets another process's limits")
def test_a_disk_that_takes_no_more(engine, tmp_path):
    with Site(engine, tmp_path / "store").replica() as gateway:
        before, process = gateway.respond(), psutil.Process(gateway.process.pid)
        process.rlimit(psutil.RLIMIT_FSIZE, (4096, psutil.RLIM_INFINITY))
        works_without_the_store(gateway, engine)
        process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
        assert gateway.respond(previous_response_id=before["id"])["status"] == "completed"
