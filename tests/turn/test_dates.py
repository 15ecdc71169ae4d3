"""Replicas in two time zones share a store, so that it is just before midnight on one and just after on the other."""

import contextlib
import datetime
import re

import pytest

from harness.gateway import Gateway
from harness.harmony import THOUGHT, answer, call
from harness.stores import Site
from tests.turn.conversations import Chat, Messages, Responses


def replica_at(site, local_time, **constants):
    offset = int((local_time - datetime.datetime.now(datetime.UTC)).total_seconds())
    minutes = abs(offset) // 60
    zone = f"ZONE{'-' if offset > 0 else '+'}{minutes // 60}:{minutes % 60:02}"
    environment = {"TZ": zone, "HARMONY_GATEWAY_DATE": ""}
    return Gateway("--backend", site.engine.url, "--store", site.location, environment=environment, constants=constants)


@pytest.fixture(scope="module")
def midnight():
    """The nearest, since a zone is less than a day from UTC."""
    return (datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=12)).replace(hour=0, minute=0)


@pytest.fixture(scope="module")
def night(shared_engine, tmp_path_factory, midnight):
    site = Site(shared_engine, tmp_path_factory.mktemp("night") / "store.sqlite")
    with contextlib.ExitStack() as stack:
        site.before = stack.enter_context(replica_at(site, midnight - datetime.timedelta(minutes=30)))
        site.after = stack.enter_context(replica_at(site, midnight + datetime.timedelta(minutes=5)))
        yield site


def days_shown(engine, midnight):
    """0 is the day that ends at midnight."""
    days = [re.search(r"Current date: (\S+)", engine.prompt(at))[1] for at in range(len(engine.requests))]
    return [(datetime.date.fromisoformat(day) - midnight.date()).days + 1 for day in days]


@pytest.mark.parametrize("new_client", [Chat, Responses, Messages])
@pytest.mark.parametrize("first", ["answer", "call"])
def test_an_open_conversation_keeps_its_date_and_a_new_one_gets_the_new(night, engine, midnight, new_client, first):
    def outputs(when):
        texts = [answer(f"{when} {new_client.__name__} {first} {number}") for number in range(5)]
        return texts if first == "answer" else [THOUGHT + call("get_weather", "{}"), *texts[1:]]

    engine.say(*outputs("old"), *outputs("new"))
    client = new_client(night.before)
    client.turn()
    client.gateway = night.after
    for each in (*[client] * 4, *[new_client(night.after)] * 3):
        each.turn()
    assert days_shown(engine, midnight) == [0] * 5 + [1] * 3


def test_examples_in_a_prompt_do_not_make_it_an_open_conversation(night, engine, midnight):
    examples = [{"role": "user", "content": "2+2"}, {"role": "assistant", "content": "4"}]
    for gateway in (night.before, night.after):
        gateway.chat(messages=[*examples, {"role": "user", "content": "3+3"}])
    assert days_shown(engine, midnight) == [0, 1]


@pytest.mark.parametrize(
    ("minutes", "constants"),
    [(6 * 60 + 5, {}), (5, {"gateway.turn.dates._LONGEST_PAUSE": datetime.timedelta(0)})],
    ids=["in the morning", "after a pause"],
)
def test_the_old_date_does_not_last(night, engine, midnight, minutes, constants):
    client = Chat(night.before)
    client.turn()
    with replica_at(night, midnight + datetime.timedelta(minutes=minutes), **constants) as client.gateway:
        client.turn()
    assert days_shown(engine, midnight) == [0, 1]


def test_nothing_is_stored_by_day(engine, midnight, tmp_path):
    site = Site(engine, tmp_path / "store.sqlite")
    with replica_at(site, midnight - datetime.timedelta(hours=2)) as gateway:
        gateway.chat()
    assert site.holds_only_usage()
