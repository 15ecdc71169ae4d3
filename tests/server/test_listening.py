import re

import pytest

from harness.gateway import Gateway


def status(gateway, path="/v1/models", **headers):
    return gateway.http.get(path, headers=headers).status_code


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"authorization": "Bearer anything"}, 200),
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1", "origin": "http://[::1]:1"}, 200),
        ({"host": "rebound.example", "origin": "http://rebound.example"}, 403),
        ({"host": "127.0.0.1.example"}, 403),
        ({"host": "["}, 403),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_without_keys_no_web_page_gets_in(gateway, headers, expected):
    assert status(gateway, **headers) == expected
    assert status(gateway, "/health", **headers) == status(gateway, "/ready", **headers) == 200


def test_the_opt_out_lifts_only_the_host_check(engine):
    with Gateway("--backend", engine.url, "--allow-no-key") as gateway:
        assert status(gateway, host="gateway.example") == 200
        assert status(gateway, host="gateway.example", origin="https://page.example") == 403


@pytest.mark.parametrize(
    "keys",
    [
        {"flags": ["--api-key", "key-1", "--api-key", "key-2"]},
        {"environment": {"HARMONY_GATEWAY_API_KEY": "key-1,key-2"}},
    ],
)
def test_keys(engine, keys):
    with Gateway("--backend", engine.url, *keys.get("flags", ()), environment=keys.get("environment")) as gateway:
        assert gateway.error(401)["code"] == "invalid_api_key"
        for wrong in ("Bearer key-", "Bearer", "key-1", "Basic key-1"):
            assert status(gateway, authorization=wrong) == 401
        for right in ("Bearer key-1", "bearer key-2"):
            assert status(gateway, authorization=right, host="gateway.example") == 200
        assert status(gateway, "/health") == status(gateway, "/ready") == 200
        gateway.http.headers["authorization"] = "Bearer key-1"
        gateway.chat(messages=[{"role": "user", "content": "private words"}])
        assert "authorization" not in engine.headers[0]
        assert not any(text in gateway.log() for text in ("key-1", "private words", "Hello"))


def test_the_openapi_document_shows_the_request_schema(gateway):
    document = gateway.http.get("/openapi.json").json()
    body = document["paths"]["/v1/chat/completions"]["post"]["requestBody"]["content"]["application/json"]
    schemas = document["components"]["schemas"]
    assert "tool_choice" in schemas[body["schema"]["$ref"].rpartition("/")[2]]["properties"]
    assert set(re.findall(r"#/components/schemas/(\w+)", str(document))) <= set(schemas)
    assert status(gateway, "/docs") == 200
