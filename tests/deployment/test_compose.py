import re
import subprocess

import httpx
import pytest
import yaml

from harness.gateway import free_port, wait_for
from harness.real_engines import ROOT, llama_server
from tests.deployment.stack import SECRETS, compose, copy_deployment, gateway_from, image, services, services_in

_SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
PROFILES = sorted({profile for service in _SERVICES.values() for profile in service["profiles"]})


@pytest.mark.parametrize("profile", PROFILES)
def test_a_profile_publishes_one_port_and_pins_its_images(profile):
    found = services(profile)
    ((name, port),) = [(name, port) for name, service in found.items() for port in service.get("ports", ())]
    assert name == "proxy" or found[name]["environment"]["HARMONY_GATEWAY_API_KEY"]
    assert (port["host_ip"], port["published"], port["target"]) == ("127.0.0.1", "8800", int(image()["EXPOSE"]))
    for service in found.values():
        assert not {"network_mode", "privileged", "ipc"} & set(service)
        command = str([service.get(part) for part in ("entrypoint", "command", "healthcheck")])
        assert not any(secret in command for secret in SECRETS.values())
        if "build" in service:
            drain = int(service["environment"]["HARMONY_GATEWAY_DRAIN_SECONDS"])
            minutes, seconds = re.fullmatch(r"(?:(\d+)m)?(\d+)s", service["stop_grace_period"]).groups(0)
            assert int(minutes) * 60 + int(seconds) > drain + 5
        else:
            assert re.search(r":(v?\d+\.\d+|server(-cuda)?-b\d+)", service["image"])
            assert service["healthcheck"]["test"]


@pytest.mark.parametrize("profile", [name for name in PROFILES if name != "demo" and "external" not in name])
def test_each_engine_that_a_gateway_is_given_listens_there_and_keeps_its_weights(profile):
    found = services(profile)
    gateway = found.get("gateway") or found["replica"]
    for url in map(httpx.URL, gateway["environment"]["HARMONY_GATEWAY_BACKEND"].split(",")):
        (engine,) = [service for name, service in found.items() if url.host in names_of(name, service)]
        command = engine["command"]
        assert [command[command.index(flag) + 1] for flag in ("--host", "--port")] == ["0.0.0.0", str(url.port)]
        assert f"127.0.0.1:{url.port}/" in engine["healthcheck"]["test"][-1]
        cache = engine["environment"].get("LLAMA_CACHE", "/root/.cache/huggingface")
        assert any(cache.startswith(volume["target"]) for volume in engine["volumes"])


def names_of(name, service):
    """The host names of a service on the gateway's network."""
    networks = service["networks"]
    return [name, *(networks["default"] or {}).get("aliases", ())] if "default" in networks else []


def test_scale_gives_each_engine_its_own_gpus_and_keeps_them_from_the_database():
    found = services("scale", STACK_SCALE_ENGINE="sglang", STACK_ENGINE_1_GPUS="2,3", STACK_SGLANG_ARGS="--tp-size 2")
    engines = [found["engine-0"], found["engine-1"]]
    assert [engine["environment"]["CUDA_VISIBLE_DEVICES"] for engine in engines] == ["0", "2,3"]
    assert all("sglang" in engine["image"] and engine["command"][-2:] == ["--tp-size", "2"] for engine in engines)
    assert {name for name, service in found.items() if "database" in service["networks"]} == {"replica", "postgres"}


@pytest.mark.parametrize("missing", ["COMPOSE_PROFILES", *SECRETS])
def test_plain_compose_names_what_is_missing(tmp_path, missing):
    variables = {"COMPOSE_PROFILES": "demo", **SECRETS, missing: ""}
    result = compose(copy_deployment(tmp_path), "config", **variables)
    assert result.returncode and f"{missing} is missing a value: run `make up`" in result.stderr


def test_git_ignores_the_files_with_secrets(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (tmp_path / ".gitignore").write_bytes((ROOT / ".gitignore").read_bytes())
    names = [".env", ".env.new", "private/gateway.toml", "docker/kubernetes/secrets.env"]
    result = subprocess.run(["git", "check-ignore", *names], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.split() == names


@pytest.mark.parametrize(("profile", "name"), [("demo", "demo"), ("vllm", "gateway"), ("scale", "replica")])
def test_a_config_folder_is_mounted_whole_so_that_a_replaced_file_is_seen(profile, name):
    service = services(profile, STACK_CONFIG_FOLDER="/srv/config")[name]
    (mount,) = [volume for volume in service["volumes"] if volume["source"] == "/srv/config"]
    assert service["environment"]["HARMONY_GATEWAY_CONFIG"] == f"{mount['target']}/gateway.toml"


def test_the_cpu_profile_answers_on_llama_server_with_a_mounted_config(tmp_path, scripted_gguf):
    (config := tmp_path / "gateway.toml").write_text('model_name = "from-the-file"')
    variables = {"STACK_CONFIG": "./gateway.toml", "STACK_LLAMACPP_ARGS": "--threads 1 --offline", **SECRETS}
    found = services_in(copy_deployment(tmp_path), COMPOSE_PROFILES="llamacpp-cpu", **variables)
    (mount,) = [volume for volume in found["gateway"]["volumes"] if volume["source"] == str(config)]
    port = str(free_port())
    swaps = {"--hf-repo": "--model", "ggml-org/gpt-oss-20b-GGUF": scripted_gguf, "0.0.0.0": "127.0.0.1", "8000": port}
    command = [llama_server(), *(swaps.get(word, word) for word in found["llamacpp-cpu"]["command"])]
    _, *check = [word.replace("8000", port) for word in found["llamacpp-cpu"]["healthcheck"]["test"]]
    places = {"engine:8000": f"127.0.0.1:{port}", "/data": tmp_path, mount["target"]: config}

    def is_healthy():
        return subprocess.run(check, capture_output=True).returncode == 0

    assert not is_healthy()
    with subprocess.Popen(command) as engine:
        try:
            with gateway_from(found["gateway"]["environment"], places) as gateway:
                wait_for(lambda: engine.poll() is not None or is_healthy(), 120)
                assert engine.poll() is None
                gateway.wait_until_ready()
                assert gateway.chat()["content"] == "Hello from a tiny model!"
                assert gateway.http.get("/v1/models").json()["data"][0]["id"] == "from-the-file"
                assert httpx.get(f"{gateway.url}/v1/models", trust_env=False).status_code == 401
        finally:
            engine.terminate()
