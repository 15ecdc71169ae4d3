import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.harmony import tokenizer
from harness.engine import Say, logprob_of
from harness.gateway import wait_for
from harness.harmony import NEXT, THOUGHT, answer, call, ids, ids_of_pieces, records, tool
from tests.harmony.test_parser import ANY_IDS


@pytest.mark.parametrize("case", records("outputs.jsonl"), ids=lambda case: case["id"])
def test_model_outputs(gateway, engine, case, stream):
    # The second reply is for turns that are continued because they hold no answer.
    engine.say(Say(ids_of_pieces(case["output"]), case["finish"]), "<|return|>")
    reply = gateway.chat(stream, tools=[tool(name) for name in case["tools"]])
    assert {field: reply[field] for field in case["expect"]} == case["expect"]


@settings(max_examples=150)
@given(
    ANY_IDS.filter(bool),
    st.integers(1, 5),
    st.sampled_from(["stop", "length"]),
    st.sampled_from([{}, {"stop": ["ds."], "logprobs": True}, {"thinking_token_budget": 2}]),
)
def test_streamed_and_whole_replies_are_equal(shared_gateway, shared_engine, tokens, per_frame, finish, fields):
    replies = []
    for stream in (False, True):
        shared_engine.say(Say(tokens, finish, per_frame=per_frame if stream else 100))
        replies.append(shared_gateway.chat(stream, tools=[tool("f"), tool("g")], **fields))
    assert replies[0] == replies[1]


def test_everything_streams_token_by_token(gateway, engine):
    engine.say(Say(f"{THOUGHT}<|channel|>commentary<|message|>One moment{NEXT}" + call("f", '{"a":1}'), pace=0.25))
    deltas = [chunk["choices"][0]["delta"] for chunk in gateway.events(tools=[tool("f")])[:-1]]
    assert deltas[0] == {"role": "assistant", "content": ""}
    assert [delta["reasoning"] for delta in deltas if "reasoning" in delta] == ["Let", " me", " think", "."]
    assert [delta["content"] for delta in deltas[1:] if "content" in delta] == ["One", " moment"]
    arguments = [delta["tool_calls"][0]["function"]["arguments"] for delta in deltas if "tool_calls" in delta]
    assert arguments == ["", '{"', "a", '":', "1", "}"]


def test_the_sdk_adds_up_several_calls(gateway, engine):
    engine.say(call("f", '{"a":1}', NEXT) + call("f", '{"a":2}'))
    request = {"model": "gpt-oss-20b", "messages": [{"role": "user", "content": "Go"}], "tools": [tool("f")]}
    with gateway.sdk.chat.completions.stream(**request) as events:
        first, second = events.get_final_completion().choices[0].message.tool_calls
    assert (first.function.arguments, second.function.arguments) == ('{"a":1}', '{"a":2}')
    assert first.id != second.id and len(first.id) == len("call_") + 32


def test_usage(gateway, engine, stream):
    engine.say(Say(answer("Hello."), cached=48))
    usage = gateway.chat(stream)["usage"]
    prompt, completion = len(engine.requests[0]["prompt"]), len(ids(answer("Hello.")))
    assert usage == {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": 48},
        "completion_tokens_details": {"reasoning_tokens": 4},
    }


def test_a_stream_has_usage_only_on_request(gateway):
    assert not any("usage" in chunk for chunk in gateway.events()[:-1])


@pytest.mark.parametrize("fields", [{"reasoning": {"exclude": True}}, {"include_reasoning": False}])
def test_reasoning_can_be_left_out(gateway, fields, stream):
    text = gateway.post(stream=stream, logprobs=True, **fields).text
    assert "Hello" in text and "think" not in text and '"reasoning"' not in text


def test_the_engines_own_defaults_never_apply(gateway, engine):
    gateway.chat(temperature=None, unknown_field={"a": 1}, store=False, modalities=["text"], user="u")
    sent = engine.requests[0]
    assert (sent["temperature"], sent["top_p"], sent["top_k"], sent["min_p"]) == (1, 1, -1, 0)
    assert sorted(sent["stop_token_ids"]) == [199999, 200002, 200012]
    assert sent["max_tokens"] == 131072 - len(sent["prompt"])


def test_sampling_fields_reach_the_engine(gateway, engine):
    fields = {"temperature": 0, "top_p": 0.5, "top_k": 7, "min_p": 0.1, "seed": 0, "logit_bias": {"201087": -100}}
    fields |= {"presence_penalty": 1, "frequency_penalty": -1, "repetition_penalty": 1.1}
    gateway.chat(**fields)
    assert {name: engine.requests[0][name] for name in fields} == fields


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_token_limits(gateway, engine, field, stream):
    reply = gateway.chat(stream, **{field: 5})
    assert (reply["reasoning"], reply["content"], reply["finish_reason"]) == ("Let me", "", "length")
    gateway.chat(stream, **{field: 10**30})
    assert engine.requests[-1]["max_tokens"] == 131072 - len(engine.requests[-1]["prompt"])


def test_several_choices(gateway, engine, stream):
    engine.say(*(Say(answer(word), pace=0.002) for word in ("One", "Two", "Three")))
    choices, usage = gateway.choices(stream, n=3, seed=10)
    assert sorted(choice["content"] for choice in choices) == ["One", "Three", "Two"]
    assert sorted(request["seed"] for request in engine.requests) == [10, 11, 12]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (
        len(engine.requests[0]["prompt"]),
        3 * len(ids(answer("One"))),
    )


@pytest.mark.parametrize(
    ("stop", "content"),
    [
        ("o thr", "One tw"),
        (["four", "two"], "One "),
        ("One", ""),
        ("think", "One two three four."),
        (["four.!", "two three x", ""], "One two three four."),
        ("<|return|>", "One two three four."),
    ],
)
def test_stop_strings_match_in_the_answer_only(gateway, engine, stop, content, stream):
    engine.say(answer("One two three four."))
    reply = gateway.chat(stream, stop=stop)
    assert (reply["reasoning"], reply["content"], reply["finish_reason"]) == ("Let me think.", content, "stop")
    assert "stop" not in engine.requests[0]


def test_a_stop_string_spares_preambles_and_calls(gateway, engine, stream):
    engine.say(f"<|channel|>commentary<|message|>Oslo it is{NEXT}" + call("get_weather", '{"city":"Oslo"}'))
    reply = gateway.chat(stream, stop="Oslo", tools=[tool()])
    assert (reply["content"], reply["calls"][0]["arguments"]) == ("Oslo it is", '{"city":"Oslo"}')


def test_a_stop_string_frees_the_engine(gateway, engine, stream):
    engine.say(Say(answer("Stop here" + " more" * 3000), pace=0.005))
    reply = gateway.chat(stream, stop=" here")
    assert (reply["content"], reply["usage"]["completion_tokens"]) == ("Stop", len(ids(answer("Stop here"))) - 1)
    wait_for(lambda: engine.open_replies == 0, 5)


def test_logprobs_cover_exactly_the_content(gateway, engine, stream):
    engine.say(answer("Tea \U0001fad6 time now"))
    entries = gateway.chat(stream, logprobs=True, top_logprobs=2, stop=" now")["logprobs"]
    assert [entry["logprob"] for entry in entries] == [
        logprob_of(token) for token in tokenizer.encode("Tea \U0001fad6 time")
    ]
    assert b"".join(bytes(entry["bytes"]) for entry in entries).decode() == "Tea \U0001fad6 time"
    best, second = entries[0]["top_logprobs"]
    assert best["token"] == "Tea" and best["logprob"] > second["logprob"]


def test_under_load_tokens_share_chunks_and_none_is_lost(gateway, engine):
    text = " ".join(map(str, range(100)))
    engine.say(Say(answer(text), pace=0.002))
    assert [choice["content"] for choice in gateway.choices(stream=True, n=40)[0]] == [text] * 40


def test_a_marker_that_a_grammar_admits_in_a_json_string_stays_in_it(gateway, engine, stream):
    text = '{"city":"a<|end|><|start|>b<|message|>c"}'
    engine.say(call("f", text), answer(text))
    assert gateway.chat(stream, tools=[tool("f")])["calls"] == [{"name": "f", "arguments": text}]
    assert gateway.chat(stream, response_format={"type": "json_object"})["content"] == text


def test_long_lists_of_logprobs_are_whole_in_every_choice(gateway, engine):
    engine.say(answer(" word" * 200))
    whole, streamed = (gateway.choices(stream, n=3, logprobs=True, top_logprobs=2)[0] for stream in (False, True))
    assert whole == streamed and [len(choice["logprobs"]) for choice in whole] == [200] * 3
