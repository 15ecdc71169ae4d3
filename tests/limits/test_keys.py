import datetime
import hashlib
import re
import subprocess
import tomllib

import httpx
import pytest

from gateway.core.conversation import Conversation, UserText
from gateway.harmony.renderer import Renderer
from harness.engine import Replay, Say, ScriptedEngine
from harness.gateway import COMMAND, HELLO, Gateway, run_command, wait_for
from harness.harmony import answer

CONFIG = f"""
    [keys.alice]
    key = ["alice-1", "alice-2"]
    [keys.bob]
    key_sha256 = "{hashlib.sha256(b"bob").hexdigest().upper()}"
    models = ["small"]
    [keys.frugal]
    key = "frugal"
    tokens_per_minute = 300
    [keys.comma]
    key = "x,y"
    [keys.prometheus]
    key = "prometheus"
    models = []
    metrics = true
    [models."gpt-oss-120b"]
    backend = "URL"
    [models."gpt-oss-20b"]
    backend = "URL"
    aliases = "small"
"""


@pytest.fixture(scope="module")
def keyed(shared_engine):
    with Gateway(config=CONFIG.replace("URL", shared_engine.url)) as gateway:
        yield gateway


def using(gateway, key):
    gateway.http.headers["authorization"] = f"Bearer {key}"
    return gateway


def test_a_key_sees_only_its_models(keyed, engine):
    bob = using(keyed, "bob")
    assert [card["id"] for card in bob.http.get("/v1/models").json()["data"]] == ["gpt-oss-20b", "small"]
    assert bob.post().json()["model"] == "gpt-oss-20b"
    assert bob.error(404, model="gpt-oss-120b")["message"].endswith("serves 'gpt-oss-20b', 'small'.")
    assert using(keyed, "alice-1").post().json()["model"] == "gpt-oss-120b"
    assert using(keyed, "prometheus").error(404)["code"] == "model_not_found"
    assert using(keyed, hashlib.sha256(b"bob").hexdigest()).post().status_code == 401


def test_a_comma_is_part_of_a_key(keyed, engine):
    assert [using(keyed, key).post().status_code for key in ("x", "x,y")] == [401, 200]


def test_a_table_can_be_appended_to_any_file():
    assert list(tomllib.loads("[keys.bob]\n# no line break" + run_command("key", "alice").stdout)["keys"]) == [
        "bob",
        "alice",
    ]


def test_a_hang_up_before_any_token_pays_for_the_prompt(keyed, engine):
    engine.say(Say(answer("Slow."), pace=10))
    headers = {"authorization": "Bearer alice-1", "x-request-id": "impatient"}
    with pytest.raises(httpx.ReadTimeout):
        keyed.http.post("/v1/chat/completions", json={"messages": HELLO}, headers=headers, timeout=2)
    assert keyed.log_line(httpx.Response(499, headers=headers))["input_tokens"] == len(engine.requests[0]["prompt"])


def test_only_some_keys_read_the_metrics(keyed):
    statuses = [using(keyed, key).http.get("/metrics").status_code for key in ("prometheus", "bob", "nobody")]
    assert statuses == [200, 403, 401]


def test_tokens_a_minute_count_prompt_and_output(keyed, engine):
    frugal = using(keyed, "frugal")
    long = [{"role": "user", "content": "word " * 400}]
    assert "more than this key's limit" in frugal.error(429, messages=long)["message"]
    engine.say(Replay("", 500))
    assert frugal.post().status_code == 502
    engine.say(answer(" more" * 500))
    reply = frugal.post()
    prompt = reply.json()["usage"]["prompt_tokens"]
    assert reply.headers["x-ratelimit-limit-tokens"] == "300"
    assert 300 - prompt <= int(reply.headers["x-ratelimit-remaining-tokens"]) < 300
    assert re.fullmatch(r"[\d.]+s", reply.headers["x-ratelimit-reset-tokens"])
    frugal.log_line(reply)
    refused = frugal.post()
    assert refused.status_code == 429 and int(refused.headers["retry-after"]) > 30


def test_each_tenant_has_its_own_salt(keyed, engine):
    for key in ("alice-1", "alice-2", "bob"):
        using(keyed, key).chat(model="small")
    first, second, other = [request["cache_salt"] for request in engine.requests]
    assert first == second != other


def test_a_tenant_gets_no_hit_on_anothers_text():
    renderer, conversation = Renderer("plain"), Conversation([UserText("A secret.")])
    drafts = [renderer.draft(conversation, "low", datetime.date.min, salt) for salt in ("one", "one", "two")]
    # Text that has to be encoded takes a step of its own.
    first, again, other = [len(list(renderer.steps(draft, 1000))) for draft in drafts]
    assert again < first == other


@pytest.mark.parametrize(
    ("flags", "is_apart"), [(["--api-key=b"], True), (["--api-key=b", "--trust-keys"], False), ([], False)], ids=str
)
def test_sglang_gets_the_salt_and_llama_server_no_reuse(flags, is_apart):
    with ScriptedEngine("sglang", model="s") as sglang, ScriptedEngine("llamacpp", model="l") as llama:
        with Gateway("--backend", sglang.url, "--backend", llama.url, "--api-key=a", *flags) as gateway:
            for engine in (sglang, llama):
                engine.say(Replay("", 500))
                using(gateway, "a").error(502, model=engine.card["id"])
            assert ("prompt reuse is off" in gateway.log()) == is_apart
        assert ("cache_salt" in sglang.requests[0]) == is_apart
        assert llama.requests[0].get("cache_prompt", True) != is_apart


def test_stored_data_follows_a_key_into_a_name_and_through_a_rotation(engine, tmp_path):
    flags = ("--backend", engine.url, "--store", tmp_path / "store")
    with Gateway(*flags, "--api-key", "first") as gateway:
        stored = using(gateway, "first").respond()
    adopted = subprocess.run(
        [COMMAND, "key", "a.b", "--existing"], input="first\n", capture_output=True, text=True, start_new_session=True
    ).stdout
    made = run_command("key", "a.b")
    rotated = made.stdout + f'owner = "{tomllib.loads(adopted)["keys"]["a.b"]["owner"]}"'
    for config, key, retired in ((adopted, "first", "x"), (rotated, made.stderr.split()[-1], "first")):
        with Gateway(*flags, config=config) as gateway:
            assert using(gateway, key).responses("GET", f"/{stored['id']}") == stored
            using(gateway, retired).responses("GET", f"/{stored['id']}", 401)


def test_keys_of_one_name_share_their_data(keyed, engine):
    stored = using(keyed, "alice-1").respond()
    assert using(keyed, "alice-2").responses("GET", f"/{stored['id']}") == stored
    using(keyed, "bob").responses("GET", f"/{stored['id']}", 404)


def test_a_hang_up_pays_for_what_was_generated(keyed, engine):
    engine.say(Say(answer(" more" * 20_000), pace=0.01))
    body = {"messages": HELLO, "stream": True, "n": 2}
    with using(keyed, "alice-1").http.stream("POST", "/v1/chat/completions", json=body) as reply:
        next(line for line in reply.iter_lines() if " more" in line)
    assert keyed.log_line(reply)["output_tokens"] > 12
    wait_for(lambda: engine.open_replies == 0)


@pytest.mark.parametrize("keys", [(), ("--api-key", "k")], ids=["no key", "key"])
def test_cors_is_only_for_the_configured_origins(gateway, engine, keys):
    page = {"origin": "https://chat.example"}
    asking = {**page, "access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    assert "access-control-allow-origin" not in gateway.http.options("/v1/responses", headers=asking).headers
    with Gateway("--backend", engine.url, "--cors-origin", "https://Chat.example:443/", *keys) as shared:
        leave = shared.http.options("/v1/responses", headers=asking)
        reply = using(shared, "k").http.get("/v1/models", headers=page)
        for each in (leave, reply):
            assert (each.status_code, each.headers["access-control-allow-origin"]) == (200, page["origin"])
        stranger = shared.http.get("/v1/models", headers={"origin": "https://other.example"})
        assert "access-control-allow-origin" not in stranger.headers and stranger.status_code == (200 if keys else 403)


@pytest.mark.parametrize(("named_keys", "status"), [("", 200), ('[keys.alice]\nkey = "alice"', 403)])
def test_a_plain_key_reads_the_metrics_only_where_they_show_no_named_key(engine, named_keys, status):
    with Gateway("--backend", engine.url, "--api-key", "plain", config=named_keys) as gateway:
        assert gateway.http.get("/metrics", headers={"authorization": "Bearer plain"}).status_code == status
