"""Bad input, limits and keys."""

import pytest

from gateway.core import bounds
from gateway.harmony.markers import VOCABULARY_SIZE
from harness.engine import Say
from harness.gateway import HELLO, Gateway
from harness.script import CONTEXT


def post(gateway, key="any", path="/v1/completions", **fields):
    return gateway.http.post(path, json={"prompt": "Hello", **fields}, headers={"authorization": f"Bearer {key}"})


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": [1, VOCABULARY_SIZE]}, "prompt"),
        ({"prompt": [[1], [-1]]}, "prompt"),
        ({"prompt": [2**70]}, "prompt"),
        ({"prompt": [True]}, "prompt[0]"),
        ({"prompt": ""}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [[1], []]}, "prompt[1]"),
        ({"prompt": None}, "prompt"),
        ({"prompt": ["a"] * 600, "n": 2}, "n"),
        ({"stop_token_ids": [VOCABULARY_SIZE]}, "stop_token_ids"),
        ({"logit_bias": {VOCABULARY_SIZE: 1}}, "logit_bias"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"min_tokens": 17}, "min_tokens"),
        ({"prompt_logprobs": 1, "stream": True}, "prompt_logprobs"),
        ({"prompt": [1] * 20_000, "prompt_logprobs": 20}, "prompt_logprobs"),
        ({"prompt": [1] * 10_000, "n": 60, "echo": True, "logprobs": 1}, "echo"),
        *[
            ({name: value}, name)
            for name, value in {
                "suffix": "end",
                "best_of": 2,
                "use_beam_search": True,
                "truncate_prompt_tokens": 5,
                "allowed_token_ids": [1],
                "bad_words": ["no"],
                "prompt_embeds": "AAAA",
                "response_format": {"type": "json_object"},
                "structured_outputs": {"choice": ["a"]},
                "guided_regex": "a",
                "thinking_token_budget": 0,
                "messages": HELLO,
                "tools": [{"type": "function", "function": {"name": "f"}}],
            }.items()
        ],
    ],
)
def test_a_bad_field_is_named_and_reaches_no_engine(gateway, engine, fields, param):
    reply = post(gateway, **fields)
    assert (reply.status_code, reply.json()["error"]["param"], engine.requests) == (400, param, [])


def test_values_that_ask_for_nothing_pass(gateway):
    neutral = {"suffix": None, "best_of": 1, "logit_bias": {}, "logprobs": None, "stop": [], "add_special_tokens": True}
    assert post(gateway, **neutral).status_code == 200


@pytest.mark.parametrize("prompt", [[1] * CONTEXT, ["Hi", "<|end|> a" * CONTEXT]], ids=["ids", "text"])
def test_a_prompt_that_fills_the_context_is_refused(gateway, engine, prompt):
    assert (post(gateway, prompt=prompt).json()["error"]["code"], engine.requests) == ("context_length_exceeded", [])


def test_a_reply_repeats_only_so_much_of_its_prompts(gateway):
    assert post(gateway, prompt=[1] * (bounds.COUNTED_TOKENS // 100), n=101, echo=True).status_code == 413


@pytest.mark.parametrize(
    ("fields", "param"),
    [({"prompt_logprobs": 0}, "prompt_logprobs"), ({"echo": True, "logprobs": 1, "stream": True}, "echo")],
)
def test_llama_cpp_is_named_as_unable_to_score_a_prompt(mixed, fields, param):
    reply = post(mixed, model="llamacpp", **fields)
    error = reply.json()["error"]
    assert (reply.status_code, error["param"], error["message"][:9]) == (400, param, "llama.cpp")


@pytest.fixture(scope="module")
def keyed(shared_engine):
    config = """
        keys.free = {key = "free-key", metrics = true}
        keys.chats = {key = "chats-key", deny_completions = true}
        keys.small = {key = "small-key", tokens_per_minute = 10}
        keys.elsewhere = {key = "elsewhere-key", models = ["other"]}
    """
    with Gateway("--backend", shared_engine.url, "--max-concurrency", "2", config=config) as gateway:
        yield gateway


def test_a_key_can_be_denied_the_route(keyed, engine):
    assert (post(keyed, "chats-key").status_code, engine.requests) == (403, [])
    assert post(keyed, "chats-key", "/v1/chat/completions", prompt=None, messages=HELLO).status_code == 200


@pytest.mark.parametrize("path", ["/v1/completions", "/tokenize", "/detokenize"])
def test_the_raw_routes_need_a_key_for_the_model(keyed, engine, path):
    keys = ("wrong", "elsewhere-key", "free-key")
    assert [post(keyed, key, path, tokens=[1], model="gpt-oss-20b").status_code for key in keys] == [401, 404, 200]


def test_the_probes_need_no_key(keyed):
    assert [keyed.http.request(method, "/ping").status_code for method in ("GET", "POST")] == [200, 200]
    assert keyed.http.get("/version").json() == {"version": keyed.http.get("/openapi.json").json()["info"]["version"]}


def test_all_prompts_count_against_the_keys_tokens(keyed, engine):
    assert (post(keyed, "small-key", prompt=[[1] * 6] * 2).status_code, engine.requests) == (429, [])


def test_choices_beyond_the_slots_wait_and_all_are_logged(keyed, engine):
    open_at_once = []

    class Counting(Say):
        async def send(self, exchange):
            open_at_once.append(engine.open_replies)
            return await super().send(exchange)

    engine.say(Counting("Yes<|return|>", pace=0.005))
    reply = post(keyed, "free-key", prompt=["a", "b", "c"], n=2)
    assert [choice["text"] for choice in reply.json()["choices"]] == ["Yes"] * 6
    assert max(open_at_once) == 2
    line = keyed.log_line(reply)
    assert (line["key"], line["input_tokens"], line["output_tokens"], line["finish"]) == ("free", 3, 12, ["stop"])
