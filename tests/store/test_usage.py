"""The record of usage and the budgets that rest on it, on SQLite and on PostgreSQL."""

import asyncio
import csv
import datetime
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import sqlalchemy
from click.testing import CliRunner

from gateway.cli.usage import command
from gateway.core.caller import Caller
from gateway.core.context import RequestContext
from gateway.core.errors import BudgetSpent, StartError, StoreUnavailable
from gateway.core.events import Usage
from gateway.core.stats import RequestStats
from gateway.limits.budget import MonthlyBudgets
from gateway.store import tables, usage
from harness.engine import Say
from harness.gateway import HELLO, Gateway, wait_for
from harness.harmony import THOUGHT, answer
from harness.stores import SECRET, Site

CONFIG = """
    user_header = "X-OpenWebUI-User-Email"
    [keys.alice]
    key = "alices"
    team = "search"
    [keys.bob]
    key = "bobs"
    tokens_per_month = 10
"""


def replica(site, *flags):
    gateway = Gateway("--backend", site.engine.url, "--store", site.location, "--secret", SECRET, *flags, config=CONFIG)
    gateway.http.headers["authorization"] = "Bearer alices"
    return gateway


def printed(site, *flags):
    result = CliRunner().invoke(
        command, ["--store", site.location, "--since", "2000-01-01", *flags], catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result.stdout


def rows(site, by, *flags):
    return [tuple(row.values()) for row in json.loads(printed(site, "--json", "--by", by, *flags))]


def add(store, user=None, key="alice"):
    stats = RequestStats(is_generation=True, model="m", end_user=user)
    store.usage.add(RequestContext(Caller(key), stats), Usage(10, 2, 5, 1))


def record(site, users):
    async def job(store):
        for user in users:
            add(store, user)
        await store.flush()

    site.with_store(job)


def test_a_clean_stop_loses_nothing(new_site, engine):
    site = new_site()
    with (
        replica(site, "--workers", 2, "--drain-seconds", 0) as gateway,
        httpx.Client(trust_env=False) as other,
        ThreadPoolExecutor() as pool,
    ):
        gateway.http.headers["connection"] = "close"
        engine.say(Say(THOUGHT + answer("Hi."), cached=16))
        used, _ = (gateway.chat(stream, user="ann")["usage"] for stream in (False, True))
        gateway.http.post("/v1/responses", json={"input": "Hi", "user": "x"}, headers={"x-openwebui-user-email": "bo"})
        gateway.error(temperature=9)
        gateway.error(404, model="unknown")
        gateway.http.get("/v1/models")
        gateway.http.post("/v1/messages/count_tokens", json={"messages": HELLO})
        gateway.http.post("/v1/responses", headers={"authorization": "Bearer wrong"})
        engine.say(Say(THOUGHT, fault="stall"))
        body, headers = {"messages": HELLO, "user": "cut"}, gateway.http.headers
        whole = pool.submit(gateway.post, user="cut")
        with other.stream("POST", f"{gateway.url}/v1/chat/completions", json=body | {"stream": True}, headers=headers):
            wait_for(lambda: len(engine.requests) == 2)
            gateway.process.terminate()
            gateway.process.wait(30)
        assert whole.result().status_code == 503
    refused, ann, bo, cut = json.loads(printed(site, "--json"))
    assert abs(datetime.date.fromisoformat(ann.pop("day")) - datetime.date.today()).days <= 1
    assert ann == {
        "team": "search",
        "key": "alice",
        "model": "gpt-oss-20b",
        "user": "ann",
        "requests": 2,
        "errors": 0,
        "input_tokens": 2 * used["prompt_tokens"],
        "cached_tokens": 32,
        "output_tokens": 2 * used["completion_tokens"],
        "reasoning_tokens": 2 * used["completion_tokens_details"]["reasoning_tokens"],
    }
    assert [(row["user"], row["requests"], row["errors"]) for row in (refused, bo, cut)] == [
        ("", 2, 2),
        ("bo", 1, 0),
        ("cut", 2, 2),
    ]
    assert refused["model"] == "" and cut["input_tokens"] == 2 * used["prompt_tokens"]


def test_a_budget_holds_across_replicas_and_a_kill(new_site, engine):
    site = new_site()
    with replica(site) as first, replica(site) as second:
        first.http.headers["authorization"] = second.http.headers["authorization"] = "Bearer bobs"
        first.chat()
        refusal = first.post()
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (429, "insufficient_quota")
        assert refusal.headers["x-should-retry"] == "false"
        wait_for(lambda: site.count(tables.monthly_tokens))
        first.process.send_signal(signal.SIGKILL)
        assert second.error(429)["code"] == "insufficient_quota"
        assert second.http.post("/v1/messages/count_tokens", json={"messages": HELLO}).status_code == 200
        second.http.headers["authorization"] = "Bearer alices"
        second.chat()
    assert len(engine.requests) == 2


def test_a_budget_follows_the_store_and_starts_anew_each_month(new_site, monkeypatch):
    monkeypatch.setattr("gateway.limits.budget._FRESH_SECONDS", 0)
    monkeypatch.setattr("gateway.limits.budget._WAIT_SECONDS", 30)
    site, context = new_site(), RequestContext(Caller("alice"))

    async def unavailable(*_):
        raise StoreUnavailable("it is down")

    async def job(store):
        budgets = MonthlyBudgets(store.usage)
        await store.purge()
        site.execute(tables.monthly_tokens.insert().values(month=datetime.date(2020, 1, 1), key="alice", tokens=99))
        await budgets.check(context, 15)
        add(store)
        await store.flush()
        with pytest.raises(BudgetSpent):
            await budgets.check(context, 15)
        monkeypatch.setattr(store.database, "read", unavailable)
        await budgets.check(context, 16)
        with pytest.raises(StoreUnavailable, match="budget can't be read"):
            await MonthlyBudgets(store.usage).check(context, 16)

    site.with_store(job)


@pytest.mark.parametrize("is_committed", [False, True], ids=["refused", "confirmation lost"])
def test_an_outage_loses_nothing_and_counts_nothing_twice(new_site, monkeypatch, is_committed):
    monkeypatch.setattr(usage, "_WRITE_SECONDS", 0.001)
    monkeypatch.setattr(usage, "MOST_WAITING_SUMS", 2)
    site, failures = new_site(), []

    async def job(store):
        write = store.database.write

        async def failing_write(work):
            if len(failures) >= 5:
                return await write(work)
            if is_committed:
                await write(work)
            add(store, f"user {len(failures)}")
            raise StoreUnavailable("the connection broke")

        monkeypatch.setattr(store.database, "write", failing_write)
        add(store)
        while len(failures) < 5:
            await asyncio.sleep(0.01)
        await store.flush()

    site.with_store(job, count_drops=lambda cause, _: failures.append(cause))
    assert failures == ["usage_delayed"] * 5
    assert [row[:2] for row in rows(site, "user")] == [("", 1), ("(others)", 3), ("user 0", 1), ("user 1", 1)]
    assert site.execute(sqlalchemy.select(tables.monthly_tokens.c.tokens)) == [(6 * 15,)]


def test_what_a_stop_cannot_write_goes_to_the_log(new_site, monkeypatch, caplog):
    monkeypatch.setattr(usage, "TIMEOUT_SECONDS", 0.05)
    site = new_site()
    site.with_store(lambda store: store.purge())

    async def job(store):
        add(store, "ann")
        add(store, "bo")
        with site.locked():
            await store.flush()

    site.with_store(job)
    assert "key 'alice', model 'm'): requests 2, errors 0, input_tokens 20" in caplog.text


def test_a_keys_end_users_are_bounded_over_all_writers(new_site, monkeypatch):
    monkeypatch.setattr(usage, "USERS_A_DAY", 3)
    monkeypatch.setattr(usage, "_SUMS_AT_ONCE", 2)
    site = new_site()
    record(site, ["a", "b", None])
    record(site, ["a", "c", "d", "e", "b"])
    assert [row[:2] for row in rows(site, "user")] == [("", 1), ("(others)", 2), ("a", 2), ("b", 2), ("c", 1)]


def test_end_users_stay_text_in_the_table_and_in_csv(new_site):
    site = new_site()
    record(site, ["=1+1", ' @a";-2', "\t+1", "\x1b[2J\0", "a-b@c", "😀" * 5000])
    cells = {row["user"] for row in csv.DictReader(printed(site, "--csv").splitlines())}
    assert cells > {"'=1+1", "' @a\";'-2", r"\t+1", r"\x1b[2J\x00", "a-b@c"}
    assert all(line.isprintable() for line in printed(site, "--by", "user").splitlines())


def test_the_table_and_its_period(new_site):
    site = new_site()
    record(site, ["ann"] * 100)
    old = dict.fromkeys(tables.USAGE_COUNTS, 1) | {"key": "bob", "user": "", "model": "m", "team": ""}
    site.execute(tables.daily_usage.insert().values(day=datetime.date(2020, 2, 29), **old))
    assert printed(site).splitlines()[2:] == [
        "key    model  requests  errors  input  cached  output  reasoning",
        "alice  m           100       0  1,000     200     500        100",
        "bob    m             1       1      1       1       1          1",
        "total              101       1  1,001     201     501        101",
    ]
    assert rows(site, "key", "--until", "2020-02-29") == [("bob", 1, 1, 1, 1, 1, 1)]
    assert rows(site, "key", "--user", "ann") == [("alice", 100, 0, 1000, 200, 500, 100)]
    for flags, key in (([], "alice"), (["--month", "2020-02"], "bob")):
        output = CliRunner().invoke(command, ["--store", site.location, "--json", *flags]).stdout
        assert [row["key"] for row in json.loads(output)] == [key]


def test_the_command_neither_makes_nor_migrates_a_store(new_site):
    site = new_site()
    with pytest.raises(StartError, match=r"no store at|its format is"):
        printed(site)
    site.with_store(lambda store: store.purge())
    site.execute(sqlalchemy.text("UPDATE alembic_version SET version_num = '0001'"))
    with pytest.raises(StartError, match="its format is 0001"):
        printed(site)


def test_usage_outlasts_a_crash_of_postgresql(postgres, shared_engine, monkeypatch):
    monkeypatch.setattr(usage, "_WRITE_SECONDS", 0.01)
    site, failures = Site(shared_engine, postgres.new_database()), []

    async def job(store):
        add(store)
        await store.flush()
        postgres.stop()
        try:
            add(store)
            while not failures:
                await asyncio.sleep(0.01)
            add(store)
        finally:
            postgres.start()
        await asyncio.to_thread(wait_for, lambda: site.execute(requests) == [(3,)])

    requests = sqlalchemy.select(sqlalchemy.func.sum(tables.daily_usage.c.requests))
    site.with_store(job, count_drops=lambda cause, _: failures.append(cause))
