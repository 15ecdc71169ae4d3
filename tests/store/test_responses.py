"""Each test runs on SQLite and on PostgreSQL, with two replicas."""

import secrets

import openai
import pytest
from openai.types.conversations import ConversationItemList
from openai.types.responses import ResponseItemList

from gateway.store import tables
from harness.engine import Say
from harness.gateway import wait_for
from harness.harmony import THOUGHT, answer, call, records
from harness.responses import function
from harness.stores import as_other


def user(text, **more):
    return {"role": "user", "content": text, **more}


def test_any_replica_returns_what_was_acknowledged(site, stream):
    response = site.first.respond(stream, input="Nul \0 and \U0001f99c", metadata={"a": "\0"})
    assert site.second.responses("GET", f"/{response['id']}") == response
    (item,) = site.second.sdk.responses.input_items.list(response["id"])
    assert item.content[0].text == "Nul \0 and \U0001f99c"


def test_a_chain_equals_the_replayed_history(site, engine, stream):
    engine.say(answer("Noted."), THOUGHT + call("get_weather", "{}"), answer("Sleet."))
    first = site.first.respond(stream, input="One", instructions="Only for the first.")
    second = site.second.respond(stream, input="Two", previous_response_id=first["id"], tools=[function()])
    result = {"type": "function_call_output", "call_id": second["output"][1]["call_id"], "output": "sleet"}
    site.first.respond(stream, input=[result], previous_response_id=second["id"])
    site.first.respond(input=[user("One"), *first["output"], user("Two"), *second["output"], result], store=False)
    references = [{"type": "item_reference", "id": item["id"]} for item in second["output"]]
    site.second.respond(
        input=[user("One"), *({"id": item["id"]} for item in first["output"]), user("Two"), *references, result]
    )
    assert engine.prompt(2) == engine.prompt(3) == engine.prompt(4)
    assert engine.prompt(2).count("Let me think.") == 1 and "Only for the first." not in engine.prompt(2)


def test_input_items_are_paged(site):
    response = site.first.respond(input=[user(str(number), id="same") for number in range(7)])
    pages = site.second.sdk.responses.input_items
    assert [item.content[0].text for item in pages.list(response["id"], limit=3)] == list("6543210")
    assert [item.content[0].text for item in pages.list(response["id"], limit=2, order="asc")] == list("0123456")
    for query, param in (("limit=0", "limit"), ("after=nothing", "after"), ("after=%00", "after")):
        assert site.second.responses("GET", f"/{response['id']}/input_items?{query}", 400)["error"]["param"] == param


def test_every_kind_of_item_is_listed_in_the_sdks_types(site):
    for case in records("responses_requests.jsonl"):
        response = site.first.respond(input=case["body"]["input"])
        listed = site.first.responses("GET", f"/{response['id']}/input_items")
        # The SDK has no type for Codex's own item.
        ResponseItemList.model_validate(
            listed | {"data": [item for item in listed["data"] if item["type"] != "agent_message"]}
        )


def test_conversations(site, engine, stream):
    api = site.first.sdk.conversations
    conversation = api.create(items=[user("Seed", id="mine")], metadata={"a": "1"})
    assert (
        api.update(conversation.id, metadata={"a": "2"}).metadata
        == site.second.sdk.conversations.retrieve(conversation.id).metadata
    )
    first = site.second.respond(stream, input="One", conversation=conversation.id)
    (added,) = api.items.create(conversation.id, items=[user("Aside", id="mine")]).data
    assert added.id != "mine" and api.items.retrieve(added.id, conversation_id=conversation.id) == added
    site.first.respond(input="Branch", previous_response_id=first["id"])
    assert engine.prompt().count("One") == 1 and "Seed" in engine.prompt() and "Aside" not in engine.prompt()
    api.items.delete("mine", conversation_id=conversation.id)
    assert "items that were deleted" in site.first.refusal(404, previous_response_id=first["id"])["message"]
    site.first.respond(stream, input="Two", conversation={"id": conversation.id})
    assert [word in engine.prompt() for word in ("Seed", "One", "Hello.", "Aside", "Two")] == [
        False,
        True,
        True,
        True,
        True,
    ]
    listed = [item.content[0].text for item in api.items.list(conversation.id, limit=2, order="asc")]
    assert listed == ["One", "Let me think.", "Hello.", "Aside", "Two", "Let me think.", "Hello."]
    ConversationItemList.model_validate(site.first.http.get(f"/v1/conversations/{conversation.id}/items").json())
    assert api.delete(conversation.id).deleted
    assert conversation.id in site.first.refusal(404, previous_response_id=first["id"])["message"]


def test_another_key_finds_nothing_by_any_route(site, engine):
    conversation = site.first.sdk.conversations.create(items=[user("Mine", id=(item := secrets.token_hex()))]).id
    response = site.first.respond(stream=True, background=True)
    own, shared = f"/responses/{response['id']}", f"/conversations/{conversation}"
    engine.say(answer("Leak."))
    attempts = [
        *(("GET", own + tail, {}) for tail in ("", "?stream=true", "/input_items")),
        *(("GET", shared + tail, {}) for tail in ("", "/items", f"/items/{item}")),
        *(("DELETE", path, {}) for path in (own, shared, f"{shared}/items/{item}")),
        ("POST", f"{own}/cancel", {}),
        ("POST", shared, {"metadata": {}}),
        ("POST", f"{shared}/items", {"items": [user("x")]}),
        ("POST", "/conversations", {"items": [{"id": item}]}),
    ]
    for path in ("/responses", "/responses/input_tokens", "/responses/compact"):
        attempts += [("POST", path, {"input": "x", "previous_response_id": response["id"]})]
        attempts += [("POST", path, {"input": "x", "conversation": conversation})]
        attempts += [("POST", path, {"input": [{"id": each}]}) for each in (item, response["output"][0]["id"])]
    for method, path, body in attempts:
        assert as_other(site.second, method, path, model="gpt-oss-20b", **body).status_code == 404, (method, path, body)
    assert not engine.requests and site.first.responses("GET", f"/{response['id']}") == response
    assert len(site.first.sdk.conversations.items.list(conversation).data) == 1


@pytest.mark.parametrize("odd", ["%00", "a" * 5000, "%F0%9F%A6%9C", "'%20OR%201=1"])
def test_odd_ids_are_just_not_found(site, odd):
    for path in (f"/responses/{odd}", f"/conversations/{odd}/items"):
        assert site.first.http.get(f"/v1{path}").status_code == 404
    assert site.first.refusal(404, previous_response_id="\0")["code"] == "previous_response_not_found"


def test_store_false_writes_nothing_readable(site, engine, stream):
    word = secrets.token_hex(8)
    engine.say(
        f"<|channel|>analysis<|message|>{word}<|end|><|start|>assistant" + call("get_weather", f'{{"city":"{word}"}}')
    )
    response = site.first.respond(stream, input=word, store=False, tools=[function()])
    site.first.responses("GET", f"/{response['id']}", 404)
    for text in (word, response["id"], response["output"][1]["call_id"], "Bearer", "any'"):
        assert text.encode() not in site.contents()


def test_delete_really_deletes(site, engine):
    word = secrets.token_hex(8)
    engine.say(THOUGHT + call("get_weather", f'{{"city":"{word}"}}'))
    records_before = site.count(tables.call_records)
    response = site.first.respond(stream=True, input=word, instructions=word, background=True, tools=[function()])
    conversation = site.first.sdk.conversations.create(items=[user(word)], metadata={"a": word})
    assert word.encode() in site.contents() and site.count(tables.call_records) == records_before + 1
    site.second.sdk.responses.delete(response["id"])
    site.second.sdk.conversations.delete(conversation.id)
    assert word.encode() not in site.contents() and site.count(tables.call_records) == records_before
    site.first.responses("GET", f"/{response['id']}", 404)
    site.first.refusal(404, input=[{"id": response["output"][0]["id"]}])


def test_a_chain_with_a_deleted_ancestor_is_refused_and_not_shortened(site):
    chain = [None]
    for _ in range(3):
        chain.append(site.first.respond(previous_response_id=chain[-1])["id"])
    site.first.sdk.responses.delete(chain[2])
    assert f"{chain[2]!r}, which was deleted" in site.second.refusal(404, previous_response_id=chain[3])["message"]
    assert site.second.respond(previous_response_id=chain[1])["status"] == "completed"


def test_a_response_that_is_deleted_while_it_streams_stays_deleted(site, engine):
    engine.say(Say(THOUGHT + call("get_weather", " x" * 2000), pace=0.01))
    records_before = site.count(tables.call_records)
    with site.first.sdk.responses.create(input="Go", tools=[function()], stream=True) as events:
        site.second.sdk.responses.delete(response_id := next(events).response.id)
        with pytest.raises(openai.APIError, match="deleted"):
            list(events)
    wait_for(lambda: engine.open_replies == 0, 5)
    assert response_id.encode() not in site.contents() and site.count(tables.call_records) == records_before


def test_references_count_as_what_they_stand_for(site):
    site.first.sdk.conversations.create(items=[user("x" * 1_000_000, id=(item := secrets.token_hex()))])
    assert "refers to" in site.first.refusal(413, input=[{"id": item}] * 40)["message"]
    assert site.first.http.post("/v1/conversations", json={"items": [{"id": item}] * 40}).status_code == 413


def test_half_a_call_is_not_shown_again(site, engine):
    engine.say(Say(call("get_weather", '{"city":"Par', ""), "length"), answer("So."))
    site.first.respond(previous_response_id=site.first.respond(tools=[function()])["id"])
    assert "Par" not in engine.prompt()


def test_a_reference_to_an_id_of_two_different_items_is_refused(site, engine):
    chosen = secrets.token_hex()
    for sent in (user("One", id=chosen), {"id": chosen, "type": "message", **user("One")}):
        site.first.respond(input=[sent])
    as_other(site.first, "POST", "/responses", input=[user("Theirs", id=chosen)]).raise_for_status()
    site.second.respond(input=[{"id": chosen}])
    assert "One" in engine.prompt()
    second = site.first.respond(input=[user("Two", id=chosen)])
    error = site.second.refusal(input=[{"id": chosen}])
    assert error["param"] == "input" and f"{chosen!r} is ambiguous" in error["message"]
    site.first.sdk.responses.delete(second["id"])
    site.second.respond(input=[{"id": chosen}])


def test_an_output_outranks_the_edited_copies_that_a_client_sent_back(site, engine):
    message = site.first.respond()["output"][-1]
    site.first.respond(input=[{**message, "content": "Edited."}, user("Go on")])
    site.second.respond(input=[{"id": message["id"]}, user("Go on")])
    assert "Hello." in engine.prompt() and "Edited." not in engine.prompt()
