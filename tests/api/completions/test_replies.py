import pytest

from gateway.harmony import tokenizer
from harness.engine import Say
from harness.engine.replies import Relay, Replay
from harness.engine.wires import PROMPT_RANK, likelier_than, logprob_of
from harness.gateway import events_in
from harness.harmony import answer, ids
from tests.api.completions.conftest import KINDS

SUNNY = " It is sunny 🌤 today."


@pytest.mark.parametrize("kind", KINDS)
def test_a_prompt_is_sent_as_it_is_and_continued(mixed, engines, kind, stream):
    engines[kind].say(Say(f"{SUNNY}<|return|>", cached=2))
    prompt = "<|start|>user<|message|>Hi <|nothing|><|end|>"
    (choice,), usage = mixed.complete(stream, model=kind, prompt=prompt)
    sent = engines[kind].requests[0]
    assert sent.get("input_ids", sent.get("prompt")) == [
        *ids("<|start|>user<|message|>"),
        *tokenizer.encode("Hi <|nothing|>"),
        *ids("<|end|>"),
    ]
    assert choice == {"index": 0, "text": SUNNY, "logprobs": None, "finish_reason": "stop", "stop_reason": None}
    assert (usage["completion_tokens"], usage["prompt_tokens_details"]) == (len(ids(SUNNY)) + 1, {"cached_tokens": 2})


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
def test_the_sdk_reads_both_forms(gateway, engine):
    engine.say(" word" * 20)
    whole = gateway.sdk.completions.create(model="gpt-oss-20b", prompt="Say", logprobs=1)
    assert (whole.choices[0].text, whole.choices[0].finish_reason) == (" word" * 16, "length")
    assert whole.choices[0].logprobs.tokens == [" word"] * 16
    chunks = gateway.sdk.completions.create(model="gpt-oss-20b", prompt=[1, 2], max_tokens=3, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == " word" * 3


@pytest.mark.parametrize("prompts", [["One", "Two three"], [ids("One"), ids("Two three")]])
def test_each_prompt_gets_n_choices_and_is_counted_once(gateway, engine, stream, prompts):
    engine.say(" go<|return|>")
    choices, usage = gateway.complete(stream, prompt=prompts, n=2, echo=True, seed=7)
    assert [choice["text"] for choice in choices] == ["One go"] * 2 + ["Two three go"] * 2
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (3, 8)
    assert sorted((len(sent["prompt"]), sent["seed"]) for sent in engine.requests) == [(1, 7), (1, 8), (2, 7), (2, 8)]


@pytest.mark.parametrize("per_frame", [1, 100])
@pytest.mark.parametrize(
    ("fields", "text", "reason", "tokens"),
    [
        ({}, "finalOne two three", None, 7),
        ({"skip_special_tokens": False}, "<|channel|>final<|message|>One two three", None, 7),
        ({"skip_special_tokens": False, "include_stop_str_in_output": True}, None, None, 7),
        ({"stop": ["e t", "never"]}, "finalOn", "e t", 5),
        ({"stop": "e t", "include_stop_str_in_output": True}, "finalOne t", "e t", 5),
        ({"stop": "e t", "min_tokens": 4}, "finalOne two three", None, 7),
        ({"stop": "three!"}, "finalOne two three", None, 7),
        ({"stop": "<|message|>", "skip_special_tokens": False}, "<|channel|>final", "<|message|>", 3),
        ({"stop_token_ids": ids(" two")}, "finalOne", ids(" two")[0], 5),
    ],
)
def test_what_ends_a_choice_and_what_is_shown(gateway, engine, stream, per_frame, fields, text, reason, tokens):
    output = "<|channel|>final<|message|>One two three<|return|>"
    engine.say(Say(output, per_frame=per_frame))
    (choice,), usage = gateway.complete(stream, return_token_ids=True, **fields)
    assert (choice["text"], choice["finish_reason"], choice["stop_reason"]) == (text or output, "stop", reason)
    assert (choice["prompt_token_ids"], choice["token_ids"]) == (ids("Hello"), ids(output)[:tokens])
    assert usage["completion_tokens"] == tokens


@pytest.mark.parametrize("kind", KINDS)
def test_ignore_eos_gives_exactly_the_tokens_asked_for(mixed, engines, kind, stream):
    engines[kind].say("Yes<|return|>" + " more" * 50)
    (choice,), usage = mixed.complete(stream, model=kind, ignore_eos=True, max_tokens=5)
    assert (choice["text"], choice["finish_reason"], usage["completion_tokens"]) == ("Yes more more more", "length", 5)
    sent = engines[kind].requests[0]
    assert sent.get("sampling_params", sent)["ignore_eos"] is True


def test_every_chunk_can_have_the_usage_so_far(gateway, engine):
    engine.say(Say("One two three<|return|>", pace=0.002))
    body = {"prompt": "Hi", "stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
    *chunks, last, _ = events_in(gateway.http.post("/v1/completions", json=body | {"return_token_ids": True}).text)
    seen = 0
    for chunk in chunks:
        seen += len(chunk["choices"][0]["token_ids"])
        assert chunk["usage"]["completion_tokens"] == seen
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 5)


def test_salt_and_priority_reach_the_engine(gateway, engine):
    for salt in ("one", "two"):
        gateway.complete(cache_salt=salt, priority=-3)
    assert len({sent["cache_salt"] for sent in engine.requests}) == 2
    assert engine.requests[0]["priority"] == -3


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
@pytest.mark.parametrize(("max_tokens", "requests"), [(0, 1), (1, 1), (3, 2)])
def test_echo_scores_the_prompt(mixed, engines, kind, stream, max_tokens, requests):
    engines[kind].say(" and so on again")
    prompt, output = "<|start|>Sun 🌤" + " word" * 600, ids(" and so on")[:max_tokens]
    fields = {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": max_tokens}
    (choice,), usage = mixed.complete(stream, model=kind, return_tokens_as_token_ids=True, **fields)
    tokens, logprobs = ids(prompt) + output, choice["logprobs"]
    assert (choice["text"], choice["finish_reason"]) == (prompt + tokenizer.decode(output), "length")
    assert logprobs["tokens"] == [f"token_id:{token}" for token in tokens]
    assert logprobs["token_logprobs"] == [None, *map(logprob_of, tokens[1:])]
    expected = {tokens[1]: logprob_of(tokens[1]), **dict(likelier_than(tokens[1], 1))}
    assert logprobs["top_logprobs"][:2] == [None, {f"token_id:{token}": value for token, value in expected.items()}]
    assert choice["text"][logprobs["text_offset"][-1] :] == tokenizer.decode(tokens[-1:])
    assert (usage["completion_tokens"], len(engines[kind].requests)) == (max_tokens, requests)


@pytest.mark.parametrize(("kind", "rank"), [("vllm", PROMPT_RANK), ("sglang", None)])
def test_prompt_logprobs_are_asked_for_once_for_all_choices(mixed, engines, kind, rank):
    engines[kind].say(" and so on")
    choices, _ = mixed.complete(model=kind, prompt="Hello world", prompt_logprobs=2, max_tokens=1, n=3)
    token = ids(" world")[0]
    expected = [(token, logprob_of(token), rank)]
    expected += [(other, value, at) for at, (other, value) in enumerate(likelier_than(token, 2), 1)]
    entry = {
        str(other): {"logprob": value, "rank": at, "decoded_token": tokenizer.decode([other])}
        for other, value, at in expected
    }
    assert [(choice["text"], choice["prompt_logprobs"]) for choice in choices] == [(" and", [None, entry])] * 3
    assert [sent["stream"] for sent in engines[kind].requests] == [False, True, True]


def test_an_engine_that_leaves_out_the_scores_has_failed(gateway, engine):
    engine.say(Replay('{"choices": [{"token_ids": [1], "finish_reason": "length"}]}'))
    reply = gateway.http.post("/v1/completions", json={"prompt": "Hello world", "prompt_logprobs": 1})
    assert (reply.status_code, reply.json()["error"]["message"]) == (
        502,
        "The engine scored 0 of the prompt's 2 tokens.",
    )


def test_an_echo_alone_needs_no_engine(gateway, engine, stream):
    (choice,), usage = gateway.complete(stream, prompt=ids(SUNNY), echo=True, max_tokens=0)
    assert (choice["text"], choice["finish_reason"], usage["completion_tokens"]) == (SUNNY, "length", 0)
    assert engine.requests == []


def test_ids_that_llama_cpp_did_not_send_are_marked(mixed, engines, stream):
    engines["llamacpp"].say(SUNNY)
    (choice,), _ = mixed.complete(stream, model="llamacpp", return_token_ids=True, logprobs=0)
    assert (choice["token_ids"], choice["rebuilt_token_positions"]) == (ids(SUNNY), [3])
    assert choice["logprobs"]["token_logprobs"][2:5] == [logprob_of(ids(SUNNY)[2]), -9999, logprob_of(ids(SUNNY)[4])]


@pytest.mark.parametrize("lost_after", range(1, 7))
def test_another_engine_goes_on_from_the_ids_so_far(front, fleet, stream, lost_after):
    relay = fleet.say(Relay(SUNNY + " Go out<|return|>", (lost_after, "close")))
    (choice,), usage = front.complete(stream, stop="today. Go", max_tokens=20)
    assert (choice["text"], usage["completion_tokens"]) == (" It is sunny 🌤 ", len(ids(SUNNY + " Go")))
    assert [(start, sent["max_tokens"]) for _, sent, start in relay.attempts] == [
        (0, 20),
        (lost_after, 20 - lost_after),
    ]


def test_the_turns_of_a_rendered_conversation_stay_on_one_engine(front, fleet, question):
    fleet.say("Yes<|return|>")
    prompt = f"<|start|>user<|message|>{question}<|end|><|start|>assistant"
    for turn in range(6):
        front.complete(prompt=prompt + answer("More.") * turn)
    assert max(fleet.asked()) == 6
