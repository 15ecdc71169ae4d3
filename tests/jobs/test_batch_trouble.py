"""A batch goes on through a killed or drained gateway, outages, limits and changed keys, and reports each line once."""

import json
import signal

import pytest
from msgspec.structs import replace

from gateway.api.batches.request import NewBatch
from gateway.core.caller import Caller
from gateway.store import batches, tables
from gateway.store.batches import Checkpoint
from harness.engine import ScriptedEngine, refusal
from harness.gateway import Gateway, run_command, wait_for
from harness.harmony import answer
from harness.stores import SECRET, Site
from harness.streams import ENDLESS
from tests.jobs.batch_files import CHAT, custom_ids, ended, ids_of, line, numbered, results, submit

QUICK = {
    "gateway.jobs.batch_run.CHECKPOINT_SECONDS": 0.05,
    "gateway.jobs.batches.SEARCH_SECONDS": 0.05,
    "gateway.http.batch_lines.FIRST_PAUSE_SECONDS": 0.01,
}
HELLO = answer("Hello.")


def replica(site, *flags, **options):
    store = ("--store", site.location, "--secret", SECRET)
    return Gateway("--backend", site.engine.url, *store, *flags, constants=QUICK, **options)


def completed(gateway, batch):
    return gateway.sdk.batches.retrieve(batch.id).request_counts.completed


def assert_whole(gateway, batch, count):
    batch = ended(gateway.sdk, batch)
    assert batch.request_counts.to_dict() == {"total": count, "completed": count, "failed": 0}
    assert custom_ids(gateway.sdk, batch.output_file_id) == ids_of(count)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "drained"])
def test_another_replica_goes_on(new_site, engine, stop):
    site = new_site()
    engine.say(*[HELLO] * 4, ENDLESS)
    with replica(site) as first:
        batch = submit(first.sdk, numbered(10))
        wait_for(lambda: completed(first, batch) == 4 and engine.open_replies == 6)
        engine.say(HELLO)
        first.process.send_signal(stop)
        first.process.wait(20)
    if stop == signal.SIGKILL:
        # In place of waiting for it to run out.
        site.execute(tables.batches.update().values(lease_until=tables.batches.c.lease_until - batches.LEASE_SECONDS))
    else:
        assert site.execute(tables.batches.select())[0].lease_until == 0
    with replica(site) as second:
        assert_whole(second, batch, 10)
    assert len(engine.requests) == 6


def test_a_checkpoint_counts_once_and_only_under_the_lease(new_site):
    site = new_site()

    async def content():
        yield b"{}"

    async def job(store):
        file = await store.files.add("", "in.jsonl", content(), None)
        batch = NewBatch(input_file_id=file.id, endpoint=CHAT, completion_window="24h").batch()
        await store.batches.create(Caller(), batch, None, None)
        frozen = await store.batches.lease(batch.id)
        assert await store.batches.lease(batch.id) is None
        checkpoint = Checkpoint(frozen.progress, {"output": b"one\n"})
        assert await store.batches.save(frozen, checkpoint) and await store.batches.save(frozen, checkpoint)
        site.execute(tables.batches.update().values(lease_until=1))
        assert await store.batches.lease(batch.id)
        late = Checkpoint(replace(frozen.progress, checkpoints=1), {"output": b"two\n"})
        assert await store.batches.save(frozen, late) is None

    site.with_store(job)
    assert sorted(row.body for row in site.execute(tables.file_parts.select())) == [b"one\n", b"{}"]


def test_a_crash_of_the_database_is_sat_out(postgres, engine):
    site = Site(engine, postgres.new_database())
    engine.say(ENDLESS)
    with replica(site, "--max-concurrency", 1) as gateway:
        with gateway.http.stream("POST", "/v1/responses", json={"input": "Hi", "stream": True, "store": False}):
            batch = submit(gateway.sdk, numbered(5))
            wait_for(lambda: gateway.sdk.batches.retrieve(batch.id).status == "in_progress")
            engine.say(HELLO)
            postgres.stop()
        try:
            wait_for(lambda: len(engine.requests) == 5)
        finally:
            postgres.start()
        wait_for(lambda: gateway.http.get("/v1/batches").status_code == 200)
        assert_whole(gateway, batch, 5)
    assert len(engine.requests) == 5


def test_a_busy_engine_is_waited_for_and_a_line_that_always_fails_is_reported(engine):
    with Gateway("--backend", engine.url, "--max-concurrency", 1, constants=QUICK) as gateway:
        engine.say(*[refusal("full", 503)] * 8, HELLO)
        assert_whole(gateway, submit(gateway.sdk, numbered(2)), 2)
        engine.say(refusal("broken", 500))
        batch = ended(gateway.sdk, submit(gateway.sdk, numbered(1)))
        assert [each["response"]["status_code"] for each in results(gateway.sdk, batch.error_file_id)] == [502]


def test_an_engine_that_is_gone_is_waited_for():
    with ScriptedEngine() as lost:
        pass
    with Gateway(config=f"backend = '{lost.url}'", constants=QUICK) as gateway, ScriptedEngine("llamacpp") as engine:
        batch = submit(gateway.sdk, numbered(3))
        wait_for(lambda: gateway.sdk.batches.retrieve(batch.id).status == "in_progress")
        reload(gateway, f"backend = '{engine.url}'")
        assert_whole(gateway, batch, 3)


def reload(gateway, config):
    before = gateway.log().count("Reloaded")
    gateway.config_file.write_text(config)
    gateway.process.send_signal(signal.SIGHUP)
    wait_for(lambda: gateway.log().count("Reloaded") > before)


def test_a_revoked_key_pauses_its_batch(engine):
    keys = "[keys.bob]\nkey = 'bob'\n", "[keys.alice]\nkey = 'any'\n"
    engine.say(HELLO, ENDLESS)
    with Gateway("--backend", engine.url, config="".join(keys), constants=QUICK) as gateway:
        batch = submit(gateway.sdk, numbered(3))
        wait_for(lambda: completed(gateway, batch) == 1 and engine.open_replies == 2)
        reload(gateway, keys[0])
        wait_for(lambda: engine.open_replies == 0)
        assert len(engine.requests) == 3
        engine.say(HELLO)
        reload(gateway, "".join(keys))
        assert_whole(gateway, batch, 3)


def test_lines_wait_for_their_keys_limits_and_count_as_its_usage(new_site, engine):
    site = new_site()
    config = "[keys.alice]\nkey = 'any'\ntokens_per_minute = 60000\n"
    # The second fits only a second after the first, and the other never.
    sizes = {"too long": 61_000, "first": 30_000, "waits": 31_000}
    lines = [line(name, messages=[{"role": "user", "content": " word" * size}]) for name, size in sizes.items()]
    with replica(site, config=config) as gateway:
        batch = ended(gateway.sdk, submit(gateway.sdk, lines))
        assert custom_ids(gateway.sdk, batch.output_file_id) == ["first", "waits"]
        assert [each["response"]["status_code"] for each in results(gateway.sdk, batch.error_file_id)] == [429]
    usage = run_command("usage", "--json", "--by", "key", "--store", site.location, HARMONY_GATEWAY_SECRET=SECRET)
    assert [(row["key"], row["requests"], row["errors"]) for row in json.loads(usage.stdout)] == [("alice", 3, 1)]


def test_an_engines_slots_are_not_all_taken(engine):
    engine.say(ENDLESS)
    with Gateway(config=f"[models.gpt-oss-20b]\nbackend = [{{ url = '{engine.url}', slots = 4 }}]") as gateway:
        submit(gateway.sdk, numbered(2000))
        wait_for(lambda: engine.open_replies == 3)
        engine.say(HELLO)
        assert gateway.chat()["content"] == "Hello."
        assert len(engine.requests) == 1


@pytest.mark.parametrize(("has_priorities", "sent"), [(True, 1 - 2**31), (False, None)])
def test_lines_come_last_on_sglang_and_are_never_refused(has_priorities, sent):
    with ScriptedEngine("sglang", "1.0.1") as engine:
        engine.pages["/server_info"]["enable_priority_scheduling"] = has_priorities
        with Gateway("--backend", engine.url) as gateway:
            urgent = line("line-0", messages=[{"role": "user", "content": "Hi"}], priority=-5)
            assert_whole(gateway, submit(gateway.sdk, [urgent]), 1)
    assert engine.requests[0].get("priority") == sent
