"""`harmony-gateway connect`: the config that points a coding agent at a running gateway."""

import json

import click

from gateway.cli.client import DEFAULT_URL, GatewayClient, RequestFailed
from gateway.cli.options import api_key_option
from gateway.config.values import server_root

_KEY_VARIABLE = "GATEWAY_API_KEY"
_USUAL_MODEL = ("gpt-oss-20b", 131072)
_FILES = {"codex": "~/.codex/config.toml (the first two keys above any table)", "opencode": "opencode.json"}


@click.command()
@click.argument("client", type=click.Choice(list(_FILES)))
@click.option("--url", default=DEFAULT_URL, show_default=True, help="Where the gateway runs.")
@api_key_option
def command(client: str, url: str, key: str | None) -> None:
    """Print a coding agent's config."""
    config, notes = _client_config(client, url, key)
    click.echo(notes, err=True)
    click.echo(config)


def _client_config(client: str, url: str, key: str | None) -> tuple[str, str]:
    """The config, and notes on using it."""
    base = server_root(url) + "/v1"
    notes = [f"Put this into {_FILES[client]}."]
    needs_key = bool(key)
    try:
        card = GatewayClient(url, key, timeout=5).json("GET", "/models")["data"][0]
        model, context_length = card["id"], card["max_model_len"]
    except (RequestFailed, LookupError) as error:
        model, context_length = _USUAL_MODEL
        needs_key |= isinstance(error, RequestFailed) and error.status == 401
        notes.append(f"Check the model's name and context length: {base} did not say them. {error}")
    if needs_key:
        notes.append(f"Set {_KEY_VARIABLE} to the gateway's key where {client} runs.")
    config = _codex(base, model, needs_key) if client == "codex" else _opencode(base, model, context_length, needs_key)
    return config, "\n".join(notes)


def _codex(base: str, model: str, needs_key: bool) -> str:
    provider = {"name": "Harmony Gateway", "base_url": base, "model_catalog_url": f"{base}/models"}
    provider |= {"env_key": _KEY_VARIABLE} if needs_key else {}
    # A JSON string is a TOML string too.
    lines = [f"model = {json.dumps(model, ensure_ascii=False)}", 'model_provider = "harmony-gateway"', ""]
    lines += [
        "[model_providers.harmony-gateway]",
        *(f"{name} = {json.dumps(value)}" for name, value in provider.items()),
    ]
    return "\n".join(lines)


def _opencode(base: str, model: str, context_length: int, needs_key: bool) -> str:
    limit = {"context": context_length, "output": min(32000, context_length // 4)}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "Harmony Gateway",
        "options": {"baseURL": base} | ({"apiKey": f"{{env:{_KEY_VARIABLE}}}"} if needs_key else {}),
        "models": {model: {"reasoning": True, "tool_call": True, "limit": limit}},
    }
    return json.dumps({"model": f"harmony-gateway/{model}", "provider": {"harmony-gateway": provider}}, indent=2)
