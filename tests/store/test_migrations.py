"""A store of every released format opens whole, on SQLite and on PostgreSQL."""

import json
import shutil
import tracemalloc
from pathlib import Path

import pytest
import sqlalchemy
from alembic import command, config

from gateway.core.errors import StoreUnavailable
from gateway.store import tables
from harness.harmony import DATA

FOLDERS = sorted((DATA / "stores").iterdir())


def create_format(site, revision):
    """Returns the tables of a new, empty store of that format."""
    if site.is_sqlite:
        Path(site.location).parent.mkdir(exist_ok=True)
    created = sqlalchemy.MetaData()
    with site.database.begin() as connection:
        setup = config.Config(attributes={"connection": connection})
        setup.set_main_option("script_location", "gateway.store:migrations")
        command.upgrade(setup, revision)
        created.reflect(connection)
    created.remove(created.tables["alembic_version"])
    return created


def load_sample(site, folder):
    if site.is_sqlite:
        shutil.copytree(folder, Path(site.location).parent, ignore=shutil.ignore_patterns("*.json"))
        return
    url = f"sqlite:///file:{folder}/store.sqlite?immutable=1&uri=true"
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as sample:
        revision = sample.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        for table in create_format(site, revision).sorted_tables:
            if rows := [dict(row) for row in sample.execute(table.select()).mappings()]:
                site.execute(table.insert().values(rows))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_store_of_each_released_format_opens_whole(new_site, engine, folder):
    site, saved = new_site(), json.loads((folder / "expected.json").read_text())
    load_sample(site, folder)
    with site.replica("--secret", (folder / "store.sqlite.secret").read_text().strip()) as gateway:
        for path, expected in saved["pages"].items():
            assert gateway.http.get(path).text == expected
        for request, parts in saved["prompts"]:
            gateway.respond(**request)
            assert all(part in engine.prompt() for part in parts)
        for (response_id,) in site.execute(sqlalchemy.select(tables.responses.c.id)):
            gateway.sdk.responses.delete(response_id)
        for (conversation_id,) in site.execute(sqlalchemy.select(tables.conversations.c.id)):
            gateway.sdk.conversations.delete(conversation_id)
    assert site.holds_only_usage()
    assert b"The seed" not in site.contents()


def test_the_present_format_has_a_sample():
    assert tables.FORMAT in [folder.name for folder in FOLDERS]


def test_a_big_store_is_migrated_in_little_memory_and_its_conversations_stay(new_site):
    site, text = new_site(), "x" * 500_000
    old = create_format(site, "0001").tables
    for owner in ("a", "b"):
        row = {"id": f"conv_{owner}", "owner": owner, "body": b"{}", "length": 40, "expires_at": 1}
        site.execute(old["conversations"].insert().values(row))
        bodies = [json.dumps({"text": text, "id": f"msg_{at}"}).encode() for at in range(40)]
        held = {"holder_id": f"conv_{owner}", "is_output": False}
        rows = [{**held, "position": at, "id": f"msg_{at}", "body": body} for at, body in enumerate(bodies)]
        site.execute(old["items"].insert().values(rows))

    async def migrate(store):
        tracemalloc.start()
        try:
            await store.purge()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return peak, await store.conversations.history("b", "conv_b")

    peak, history = site.with_store(migrate)
    assert history == ([{"text": text, "id": f"msg_{at}"} for at in range(40)], 40)
    assert peak < 20e6 and site.count(tables.item_bodies) == 2


def test_a_store_of_a_newer_release_is_left_alone(new_site):
    site = new_site()
    site.with_store(lambda store: store.purge())
    site.execute(sqlalchemy.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StoreUnavailable, match="newer release"):
        site.with_store(lambda store: store.purge())
