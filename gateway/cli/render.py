"""`harmony-gateway render`: the prompt for a request, with no engine, or as a running gateway makes it."""

import contextlib
import json
import tempfile
from pathlib import Path
from typing import IO, Any

import click
import msgspec
import uvloop

from gateway.api.dialects import all_dialects
from gateway.api.inspector.views import rendered
from gateway.api.pipeline import Pipeline
from gateway.cli import display
from gateway.cli.client import GatewayClient
from gateway.cli.options import api_key_option, json_option, setting_options, settings_from, text_of
from gateway.config import Settings
from gateway.core.context import RequestContext
from gateway.core.counters import SharedCounters
from gateway.core.errors import GatewayError, StartError
from gateway.jobs.responses import RunningResponses
from gateway.limits.admission import Admission
from gateway.routing.catalog import Model
from gateway.routing.pool import Pool
from gateway.store.store import Store
from gateway.tools.servers import McpServer, close_all
from gateway.turn.service import TurnService

_GPT_OSS_CONTEXT = 131072
_SETTINGS = ("date", "reasoning_effort", "call_header", "context_length")


@click.command(params=setting_options(_SETTINGS))
@click.argument("file", type=click.File(encoding="utf-8-sig"))
@click.option("--dialect", type=click.Choice(["chat", "responses", "messages"]), help="In place of a guess.")
@click.option("--ids", "with_ids", is_flag=True, help="Print each message's ids too.")
@json_option
@click.option("--url", help="Ask this running gateway, which has its own settings and stored data.")
@api_key_option
def command(
    file: IO[str], dialect: str | None, with_ids: bool, as_json: bool, url: str | None, key: str | None, **flags: Any
) -> None:
    """Show the prompt for the request in FILE, or in standard input if FILE is -."""
    raw = text_of(file).encode()
    if url and any(flags[name] for name in _SETTINGS):
        raise click.UsageError("With --url, the running gateway's own settings count.")
    prompt = render_at(url, key, raw, dialect) if url else uvloop.run(render_here(raw, dialect, settings_from(flags)))
    click.echo(json.dumps(prompt) if as_json else "\n".join(display.prompt_lines(prompt, with_ids=with_ids)))


async def render_here(raw: bytes, dialect: str | None, settings: Settings) -> Any:
    """Its store is empty, so what a request refers to by id needs a running gateway."""

    async def any_model(context: RequestContext, name: str | None) -> Model:
        context.stats.model = name
        return Model(name or "", settings.context_length or _GPT_OSS_CONTEXT, Pool("", []))

    with tempfile.TemporaryDirectory() as folder, contextlib.closing(RequestContext()) as context:
        store = Store(settings.model_copy(update={"store": Path(folder, "store")}))
        servers = {name: McpServer(name, server) for name, server in settings.mcp.items()}
        turns = TurnService(settings, None, servers)
        pipeline = Pipeline(any_model, Admission(settings, SharedCounters()), turns)
        dialects = all_dialects(settings, store, servers, RunningResponses(store.responses, store.events))
        try:
            return msgspec.to_builtins(await rendered(raw, dialect, dialects, pipeline, context))
        except GatewayError as error:
            advice = " Stored data is only known to a running gateway; give its --url." if error.status == 404 else ""
            raise StartError(error.message + advice) from None
        finally:
            store.database.close()
            await close_all(servers)


def render_at(url: str, key: str | None, raw: bytes, dialect: str | None) -> Any:
    query = {"dialect": dialect} if dialect else None
    return GatewayClient(url, key, timeout=60).json("POST", "/harmony/render", params=query, content=raw)
