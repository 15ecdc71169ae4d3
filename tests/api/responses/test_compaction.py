import pytest
from openai.types.responses import CompactedResponse

from gateway.api.responses.input.history import conversation_items
from gateway.api.responses.shapes.items import Compaction
from gateway.core.caller import Caller
from gateway.store.encryption import Cipher
from harness.engine import Say, ScriptedEngine
from harness.gateway import Gateway
from harness.harmony import answer, ids
from harness.responses import function, texts
from harness.stores import SECRET, as_other

SUMMARY = answer("The parser is half fixed.")
HISTORY = [
    {"role": "developer", "content": "The rule."},
    {"role": "user", "content": "Fix the parser."},
    {"type": "function_call", "call_id": "1", "name": "get_weather", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "1", "output": "A long listing." + " x" * 500},
]
NEXT_REQUEST = {"role": "user", "content": "Go on."}


def shows(engine, *texts):
    return [engine.prompt().count(text) for text in texts]


def test_the_compact_route(gateway, engine):
    engine.say(SUMMARY)
    reply = gateway.responses("POST", "/compact", model="gpt-oss-20b", input=HISTORY, tools=[function()])
    assert CompactedResponse.model_validate({**reply, "output": reply["output"][-1:]}).usage.output_tokens == len(
        ids(SUMMARY)
    )
    assert shows(engine, "A long listing.", "type get_weather", "Write that summary") == [1, 1, 1]
    assert "get_weather" not in engine.grammar() and "half fixed" not in str(reply)
    assert [item.get("role", item["type"]) for item in reply["output"]] == ["developer", "user", "compaction"]
    gateway.respond(input=[*reply["output"], NEXT_REQUEST])
    assert shows(engine, "The rule.", "Fix the parser.", "half fixed", "A long listing.", "Go on.") == [1, 1, 1, 0, 1]


def test_a_trigger_gives_one_item_and_a_second_summary_replaces_the_first(gateway, engine, stream):
    engine.say(SUMMARY, answer("All done now."))
    first = gateway.respond(stream, input=[*HISTORY, {"type": "compaction_trigger"}])
    assert [item["type"] for item in first["output"]] == ["compaction"]
    second = gateway.respond(stream, input=[{"type": "compaction_trigger"}], previous_response_id=first["id"])
    assert shows(engine, "half fixed", "A long listing.") == [1, 0]
    gateway.respond(input=[NEXT_REQUEST], previous_response_id=second["id"])
    assert shows(engine, "half fixed", "All done now.", "Write that summary") == [0, 1, 0]


def test_context_management(gateway, engine, stream):
    request = {"context_management": [{"type": "compaction", "compact_threshold": 400}], "store": False}
    items = [*HISTORY, NEXT_REQUEST]
    engine.say(SUMMARY, answer("Fixed."))
    response = gateway.respond(stream, input=items, **request)
    assert [item["type"] for item in response["output"]] == ["compaction", "reasoning", "message"] and texts(
        response
    ) == ["Fixed."]
    assert response["usage"]["input_tokens"] == sum(len(sent["prompt"]) for sent in engine.requests)
    assert shows(engine, "The rule.", "half fixed", "Go on.", "A long listing.") == [1, 1, 1, 0]
    later = gateway.respond(
        stream, input=[*items, *response["output"], {"role": "user", "content": "Thanks."}], **request
    )
    assert len(later["output"]) == 2 and engine.prompt().startswith(engine.prompt(1))


def test_an_item_that_cant_be_read_becomes_a_note(site, engine):
    engine.say(SUMMARY)
    (item,) = site.first.respond(input=[*HISTORY, {"type": "compaction_trigger"}])["output"]
    reasoning = site.first.respond()["output"][0]["encrypted_content"]
    for blob in ("gAAAAforeign", item["encrypted_content"][:-8], reasoning):
        site.second.respond(input=[*HISTORY, {**item, "encrypted_content": blob}])
        assert shows(engine, "A long listing.", "are missing", "half fixed") == [1, 1, 0]
    assert as_other(site.second, "POST", "/responses", input=[item]).status_code == 200
    assert shows(engine, "are missing", "half fixed") == [1, 0]


def test_an_item_that_the_first_release_made_still_opens():
    blob = (
        "hg1.TB9tY5AgNJPLdpI3e7eiNMyn0xeURjnSwr2SeSqA5bLXSHlAyJvyiaXMWn99pSkGewu2I4GcohLVuCgp8EFQsmgwSp5QzMBo"
        "cjjNq0nDu2yalwZOqNvwYBbC-DdWHGjvnLIgKPc="
    )
    shown = conversation_items([Compaction("compaction", blob)], {}, (), Cipher([SECRET]), Caller().owner)
    assert shown[0].text.endswith("The parser is half fixed.")


@pytest.mark.parametrize("reply", [Say(SUMMARY[:-10], "length"), "<|return|>"])
def test_half_a_summary_is_an_error(gateway, engine, reply):
    engine.say(reply)
    assert (
        "not compacted"
        in gateway.responses("POST", "/compact", 502, model="gpt-oss-20b", input=HISTORY)["error"]["message"]
    )


@pytest.mark.parametrize("words_a_message", [100, 2200])
def test_a_conversation_that_does_not_fit_is_summarised_in_passes_that_miss_nothing(words_a_message):
    with ScriptedEngine(context=1000) as engine, Gateway("--backend", engine.url) as gateway:
        engine.say(*(answer(f"Summary {number}.") for number in range(20)))
        items = [{"role": "user", "content": "Go;" + " x" * words_a_message} for _ in range(2200 // words_a_message)]
        result = gateway.responses("POST", "/compact", model="gpt-oss-20b", input=[HISTORY[0], *items])
        prompts = [engine.prompt(number) for number in range(len(engine.requests))]
        assert len(prompts) > 2 and all("The rule." in prompt for prompt in prompts)
        assert all(f"Summary {number}." in prompt for number, prompt in enumerate(prompts[1:]))
        assert "".join(prompts).count("x") - "".join(prompts).count("ex") == 2200
        assert result["usage"]["input_tokens"] == sum(len(request["prompt"]) for request in engine.requests)
        gateway.respond(input=[result["output"][-1], NEXT_REQUEST])
        assert f"Summary {len(prompts) - 1}." in engine.prompt()


def test_a_conversation_that_fits_is_summarised_whole(gateway, engine):
    engine.say(SUMMARY)
    turns = [
        [{"role": "user", "content": f"Turn {number};"}, {"role": "assistant", "content": " x" * 1000}]
        for number in range(122)
    ]
    gateway.responses("POST", "/compact", model="gpt-oss-20b", input=[item for turn in turns for item in turn])
    assert engine.prompt().count("Turn ") == 122 and len(engine.requests[0]["prompt"]) > 123_000


def test_the_result_is_usable_however_much_the_user_wrote():
    with ScriptedEngine(context=2000) as engine, Gateway("--backend", engine.url) as gateway:
        engine.say(SUMMARY)
        items = [{"role": "user", "content": f"Turn {number};" + " word" * 100} for number in range(40)]
        output = gateway.responses("POST", "/compact", model="gpt-oss-20b", input=items)["output"]
        gateway.respond(input=[*output, NEXT_REQUEST])
        assert shows(engine, "Turn 0;", "Turn 39;", "half fixed") == [0, 1, 1]
        gateway.respond(input=[*output, *items], truncation="auto")
        assert shows(engine, "Turn 0;", "half fixed") == [0, 1]


def test_an_unfinished_last_message_is_summarised_too(gateway, engine):
    engine.say(SUMMARY)
    cut = {"role": "assistant", "content": "The fault is in", "status": "incomplete"}
    gateway.responses("POST", "/compact", model="gpt-oss-20b", input=[*HISTORY, cut])
    assert shows(engine, "The fault is in") == [1]


def test_a_summary_has_the_requests_priority(gateway, engine):
    engine.say(SUMMARY)
    gateway.responses("POST", "/compact", model="gpt-oss-20b", input=HISTORY, priority=7)
    assert engine.requests[0]["priority"] == 7


def test_instructions_that_leave_next_to_no_room_are_refused_before_any_pass(gateway, engine):
    engine.say(SUMMARY)
    request = {"instructions": " x" * 126_500, "input": " y" * 200_000}
    error = gateway.responses("POST", "/compact", 400, model="gpt-oss-20b", **request)["error"]
    assert (error["code"], engine.requests) == ("context_length_exceeded", [])
