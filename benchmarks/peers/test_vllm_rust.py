"""What the gateway sends reaches the engine core through the real binary of vLLM's Rust front end, by both routes.

It runs where `make bench-peers` has installed the peers, or where TEST_PEERS names their folder.
"""

import contextlib
import json
import os
from pathlib import Path

import httpx
import pytest

from benchmarks.inputs import turns
from benchmarks.peers import front_ends
from benchmarks.rig.processes import ROOT
from gateway.harmony import tokenizer
from gateway.harmony.markers import CALL, RETURN
from harness import script
from harness.gateway import HELLO, Gateway, free_port, run_command, wait_for

PEERS = Path(os.environ.get("TEST_PEERS", ROOT / ".tools/peers")).absolute()
pytestmark = pytest.mark.skipif("vllm-rust" not in front_ends.installed(PEERS), reason="needs `make bench-peers`")

RANKS = 2
ANSWER = turns.answer("It is sunny \U0001f324 today.")


class Vllm:
    """The front end, over a recording engine core for each rank."""

    def __init__(self, stack, folder, has_token_route):
        port, engine_port = free_port(), free_port()
        self.url, self.has_token_route = f"http://127.0.0.1:{port}", has_token_route
        self._script, self._journal = folder / "script.json", folder / "journal.jsonl"
        self.say(ANSWER)
        for rank in range(RANKS):
            (own := folder / f"rank-{rank}").mkdir()
            arguments = engine_port, self._script, self._journal, rank, RANKS
            stack.enter_context(front_ends.scripted_engine("recording_engine", PEERS, own, *arguments))
        flags = ["--enable-prompt-tokens-details", "--lora-modules", f"sql={folder}"]
        flags += ["--enable-scale-out"] * has_token_route
        stack.enter_context(front_ends.front_end("vllm-rust", PEERS, folder, port, engine_port, *flags, ranks=RANKS))
        wait_for(self._is_up, 120)

    def say(self, turn, **pacing):
        script.write(self._script, script.Script(turn.ids, **pacing))
        self._journal.write_text("")

    def journal(self):
        return [json.loads(line) for line in self._journal.read_text().split("\n")[:-1]]

    def request(self):
        """The first that reached a core since `say`."""
        return next(entry for entry in self.journal() if "sampling" in entry)

    def _is_up(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False).status_code == 200


@pytest.fixture(scope="module", params=[False, True], ids=["completions", "token-route"])
def running(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Vllm(stack, tmp_path_factory.mktemp("vllm"), request.param)


@pytest.fixture
def vllm(running):
    running.say(ANSWER)
    return running


@pytest.fixture(scope="module")
def gateway(running):
    with Gateway("--backend", running.url, "--model-name", script.MODEL) as gateway:
        gateway.wait_until_ready()
        yield gateway


def test_it_is_detected_with_its_version_and_context(gateway):
    assert f"Engine ready: vllm 0.36.0, model {script.MODEL}, context {script.CONTEXT}" in gateway.log()


def test_its_tokenizer_answers_the_check_of_the_vocabulary(vllm):
    marker = {"model": "sql", "prompt": "<|start|>", "add_special_tokens": False}
    assert httpx.post(f"{vllm.url}/tokenize", json=marker, trust_env=False).json()["tokens"] == [200006]


@pytest.mark.parametrize("stream", [False, True])
def test_the_prompt_arrives_and_the_reply_and_cached_tokens_come_back(gateway, vllm, stream):
    reply = gateway.chat(stream)
    assert (reply["reasoning"], reply["content"], reply["finish_reason"]) == (ANSWER.reasoning, ANSWER.content, "stop")
    assert tokenizer.decode(vllm.request()["prompt"]).endswith("<|message|>Hello<|end|><|start|>assistant")
    assert reply["usage"]["completion_tokens"] == len(ANSWER.ids)
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 48


def test_the_request_id_arrives_by_the_cheaper_route(gateway, vllm):
    gateway.http.post("/v1/chat/completions", json={"messages": HELLO}, headers={"x-request-id": "order-7"})
    assert vllm.request()["id"].startswith(f"{'generate-tokens' if vllm.has_token_route else 'cmpl'}-hg-order-7-")


def test_a_grammar_arrives(gateway, vllm):
    vllm.say(turns.call())
    assert gateway.chat(tools=turns.tools(1, strict=True))["calls"] == [
        {"name": "search", "arguments": turns.ARGUMENTS}
    ]
    arrived = vllm.request()["sampling"]["structured_outputs"]
    assert arrived["_backend"] == "xgrammar" and json.loads(arrived["structural_tag"])["type"] == "structural_tag"
    assert all(part in arrived["structural_tag"] for part in ("search", "query", '"token"'))


@pytest.mark.parametrize("stream", [False, True])
def test_a_grammar_that_the_core_refuses_is_left_out(gateway, vllm, stream):
    """The Python front end refuses it up front. This one has sent a 200 by then."""
    # The gateway remembers a refusal, so each case has a schema of its own.
    schema = {"name": "word", "schema": {"enum": ["uncompilable", str(stream)]}}
    vllm.say(turns.answer('"uncompilable"'))
    reply = gateway.chat(stream, response_format={"type": "json_schema", "json_schema": schema})
    assert reply["content"] == '"uncompilable"'
    assert "uncompilable" in str(vllm.request()["sampling"])
    assert "uncompilable" not in str(vllm.journal()[-1]["sampling"])


def test_sampling_arrives(gateway, vllm):
    fields = {"temperature": 0.5, "top_p": 0.75, "top_k": 9, "min_p": 0.125, "seed": -(2**63), "max_tokens": 99}
    fields |= {"presence_penalty": 0.25, "frequency_penalty": -0.5, "repetition_penalty": 1.5, "min_tokens": 3}
    gateway.chat(**fields, priority=-5, stop_token_ids=[13000])
    sampling = vllm.request()["sampling"]
    assert {name: sampling[name] for name in fields} == fields and vllm.request()["priority"] == -5
    assert {13000, CALL, RETURN} <= set(sampling["stop_token_ids"])


def test_a_logit_bias_arrives(gateway, vllm):
    gateway.chat(logit_bias={"13": -100}, top_p=0)
    sampling = vllm.request()["sampling"]
    assert sampling["logit_bias"] == {"13": -100} and 0 < sampling["top_p"] < 1e-6 and sampling["top_k"] == 0


def test_with_ignore_eos_the_core_has_nothing_to_stop_at(gateway, vllm):
    assert gateway.chat(ignore_eos=True, max_tokens=5)["finish_reason"] == "length"
    sampling = vllm.request()["sampling"]
    assert not sampling.get("stop_token_ids") and sampling.get("_eos_token_id") is None


def test_each_conversation_keeps_to_its_data_parallel_rank(gateway, vllm):
    def ranks_of(conversation):
        vllm.say(ANSWER)
        for _ in range(2):
            gateway.chat(prompt_cache_key=conversation)
        return frozenset(
            (entry["rank"], entry["data_parallel_rank"]) for entry in vllm.journal() if "sampling" in entry
        )

    assert {ranks_of(f"thread {number}") for number in range(24)} == {frozenset({(0, 0)}), frozenset({(1, 1)})}


def test_salts_arrive_and_differ(gateway, vllm):
    for salt in ("team/a", "team/b", "team/a"):
        gateway.chat(cache_salt=salt)
    first, second, third = (entry["cache_salt"] for entry in vllm.journal() if "sampling" in entry)
    assert first and second and first == third != second


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("count", [0, 2])
def test_logprobs_come_back(gateway, vllm, stream, count):
    entries = gateway.chat(stream, logprobs=True, top_logprobs=count)["logprobs"]
    assert b"".join(bytes(entry["bytes"]) for entry in entries).decode() == ANSWER.content
    assert {entry["logprob"] for entry in entries} == {-2.5}
    for entry in entries:
        assert [(top["token"], top["logprob"]) for top in entry["top_logprobs"]] == [("a", -0.25), ("b", -0.5)][:count]


def test_prompt_logprobs_come_back(gateway, vllm):
    (choice,), _ = gateway.complete(prompt=[1000, 1001], prompt_logprobs=1, max_tokens=1)
    first, second = choice["prompt_logprobs"]
    assert first is None
    assert {token: (each["logprob"], each["rank"]) for token, each in second.items()} == {
        "1001": (-2.5, 7),
        "64": (-0.25, 1),
    }


def test_a_client_that_hangs_up_aborts_the_request(gateway, vllm):
    vllm.say(turns.story(500), pace=1, head=8)
    with gateway.http.stream("POST", "/v1/chat/completions", json={"messages": HELLO, "stream": True}) as reply:
        assert any("reasoning" in line for line in reply.iter_lines())
    wait_for(lambda: [vllm.request()["id"]] in [entry.get("aborted") for entry in vllm.journal()])


def test_a_lora_adapter_and_the_stream_interval_arrive(vllm):
    vllm.say(turns.story(100), pace=0.002)
    with Gateway("--backend", vllm.url, "--model-name", "sql", "--stream-interval", 10) as gateway:
        assert len(gateway.events()) < 20
    assert vllm.request()["lora"][0] == "sql" and vllm.request()["sampling"]["stream_interval"] == 10


def test_the_doctor_advises_the_route_for_tokens_only_where_it_is_off(vllm):
    output = run_command("doctor", "--backend", vllm.url, "--model-name", script.MODEL, "--trials", 1).stdout
    assert ("--enable-scale-out" in output) != vllm.has_token_route
    assert f"context length  ok    {script.CONTEXT} tokens" in output
