"""Items are stored once for each owner, and last exactly as long as a list holds them."""

import asyncio
import secrets

import pytest

from gateway.core import bounds
from gateway.core.errors import InvalidRequest, NotFound
from gateway.store import tables
from gateway.store.responses import ResponseSource

CALL, SEARCH = "call_" + "ab" * 16, {"id": "ws_" + "ab" * 16, "type": "web_search_call"}


def item(text, item_id=None):
    return {"id": item_id or secrets.token_hex(), "text": text}


async def add(store, response_id, *inputs, owner="me", output=(), **source):
    response = {"id": response_id, "status": "completed", "output": list(output)}
    await store.responses.add(ResponseSource(owner, inputs, **source), response)


def test_a_resent_history_is_stored_once_for_each_owner_until_its_last_holder_goes(new_site):
    site = new_site()

    async def scenario(store):
        for turn in range(1, 6):
            await add(store, f"resp_{turn}", *(item(f"Private {number}.") for number in range(turn)))
        await store.conversations.create("me", {"id": "conv"}, [item("Private 0.", "kept")])
        await add(store, "theirs", item("Private 0."), owner="other")
        assert site.count(tables.item_bodies) == 6
        await store.responses.delete("other", "theirs")
        for turn in (5, 1, 2, 3):
            await store.responses.delete("me", f"resp_{turn}")
        assert [each["text"] for each in await store.responses.history("me", "resp_4")] == [
            f"Private {number}." for number in range(4)
        ]
        assert b"Private 4." not in site.contents()
        await store.responses.delete("me", "resp_4")
        assert await store.conversations.get_item("me", "conv", "kept") == item("Private 0.", "kept")
        await store.conversations.delete_item("me", "conv", "kept")
        assert b"Private" not in site.contents()

    site.with_store(scenario)


def test_a_long_list_keeps_its_order(new_site):
    sent = [item(str(number % 50)) for number in range(100)]

    async def scenario(store):
        await add(store, "resp", *sent)
        return await store.responses.history("me", "resp")

    assert new_site().with_store(scenario) == sent


def test_replicas_that_add_and_delete_the_same_items_lose_none_and_leave_none(new_site):
    site = new_site()

    async def churn(store):
        for _ in range(15):
            sent = [item("one"), item("two")]
            await add(store, response_id := secrets.token_hex(), *sent)
            assert await store.responses.history("me", response_id) == sent
            await store.responses.delete("me", response_id)

    async def together(first):
        await first.purge()
        with site.store() as second, site.store() as third:
            await asyncio.gather(*map(churn, (first, second, third)))

    site.with_store(together)
    assert site.count(tables.item_bodies) == 0


def test_a_result_lasts_as_long_as_its_item_is_stored_anywhere(new_site):
    site = new_site()

    async def scenario(store):
        async def kept_after_a_day():
            records = tables.call_records
            site.execute(records.update().values(expires_at=records.c.expires_at - 86401))
            await store.purge()
            return await store.calls.results("me", [CALL, "call_unlisted"])

        await store.calls.keep_results("me", {CALL: ["The page"], "call_unlisted": ["Another"]}, "resp")
        await add(store, "resp", output=[SEARCH])
        assert await kept_after_a_day() == {CALL: ["The page"]}
        await store.conversations.create("me", {"id": "conv"}, [SEARCH])
        await store.responses.delete("me", "resp")
        assert await kept_after_a_day() == {CALL: ["The page"]}
        await store.conversations.delete("me", "conv")
        assert site.count(tables.call_records) == 0

    site.with_store(scenario)


def test_a_conversation_is_kept_until_the_operator_sets_a_limit(new_site):
    site = new_site()

    async def purged(store):
        await store.purge()
        return site.count(tables.conversations), site.count(tables.item_bodies)

    site.with_store(lambda store: store.conversations.create("me", {"id": "conv"}, [item("Old")]))
    site.execute(tables.conversations.update().values(changed_at=tables.conversations.c.changed_at - 400 * 86400))
    assert site.with_store(purged) == site.with_store(purged, conversation_retention_days=401) == (1, 1)
    assert site.with_store(lambda store: store.conversations.get("me", "conv")) == {"id": "conv"}
    with pytest.raises(NotFound):
        site.with_store(lambda store: store.conversations.get("me", "conv"), conversation_retention_days=399)
    assert site.with_store(purged, conversation_retention_days=399) == (0, 0)


def test_what_has_expired_but_is_kept_for_a_chain_can_be_deleted_by_its_owner(new_site):
    site = new_site()

    async def scenario(store):
        await store.conversations.create("me", {"id": "conv"}, [item("Private seed")])
        await add(store, "root", item("Private root"), conversation_id="conv")
        await add(store, "leaf", item("Leaf"), parent_id="root")
        site.execute(tables.responses.update().where(tables.responses.c.id == "root").values(expires_at=1))
        site.execute(tables.conversations.update().values(changed_at=1))
        await store.purge()
        for holders, holder_id in ((store.responses, "root"), (store.conversations, "conv")):
            with pytest.raises(NotFound):
                await holders.delete("other", holder_id)
            await holders.delete("me", holder_id)
        assert b"Private" not in site.contents()

    site.with_store(scenario, conversation_retention_days=1)


@pytest.mark.parametrize(("limit", "value"), [("STORED_ITEMS", 2), ("STORED_BYTES", 250)])
def test_a_history_beyond_the_limit_is_refused(new_site, monkeypatch, limit, value):
    monkeypatch.setattr(bounds, limit, value)

    async def scenario(store):
        await store.conversations.create("me", {"id": "conv"}, [item("x" * 100) for _ in range(3)])
        await add(store, "first", item("x" * 100), item("x" * 100))
        await add(store, "second", item("x" * 100), parent_id="first")
        assert len(await store.responses.history("me", "first")) == 2
        for holders, holder_id in ((store.responses, "second"), (store.conversations, "conv")):
            with pytest.raises(InvalidRequest, match="holds 3 items in 363 bytes"):
                await holders.history("me", holder_id)

    new_site().with_store(scenario)
