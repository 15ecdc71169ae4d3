import json
import tomllib

from harness.gateway import free_port, run_command


def test_codexs_catalog_has_the_engines_context(gateway):
    (entry,) = gateway.http.get("/v1/models?client_version=0.177.4").json()["models"]
    assert (entry["slug"], entry["context_window"], entry["apply_patch_tool_type"]) == (
        "gpt-oss-20b",
        131072,
        "freeform",
    )


def test_codex(gateway):
    config = tomllib.loads(run_command("connect", "codex", "--url", gateway.url).stdout)
    provider = config["model_providers"][config["model_provider"]]
    assert (config["model"], provider["model_catalog_url"]) == ("gpt-oss-20b", f"{gateway.url}/v1/models")
    assert "env_key" not in provider


def test_opencode_names_the_keys_variable_and_not_the_key(site):
    result = run_command("connect", "opencode", "--url", f"{site.first.url}/v1", "--api-key", "other")
    (provider,) = json.loads(result.stdout)["provider"].values()
    assert provider["options"] == {"baseURL": f"{site.first.url}/v1", "apiKey": "{env:GATEWAY_API_KEY}"}
    assert provider["models"]["gpt-oss-20b"]["limit"]["context"] == 131072


def test_a_gateway_that_is_not_running_is_noted():
    result = run_command("connect", "codex", "--url", f"http://127.0.0.1:{free_port()}")
    assert tomllib.loads(result.stdout)["model"] and "Check the model's name" in result.stderr
