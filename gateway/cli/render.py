"""`harmony-gateway render`: the prompt for a request, with no engine, or as a running gateway makes it."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import httpx
import msgspec

from gateway.api.dialects import all_dialects
from gateway.api.inspector.views import rendered
from gateway.api.pipeline import Pipeline
from gateway.config import Settings
from gateway.config.values import server_root
from gateway.core.context import RequestContext
from gateway.core.counters import SharedCounters
from gateway.core.errors import GatewayError, StartError
from gateway.jobs.responses import RunningResponses
from gateway.limits.admission import Admission
from gateway.routing.catalog import Model
from gateway.routing.pool import Pool, Quarantine
from gateway.store.store import Store
from gateway.tools.toolbox import Server, close_all
from gateway.turn.service import TurnService

_GPT_OSS_CONTEXT = 131072


async def render_here(raw: bytes, dialect: str | None, settings: Settings) -> Any:
    """Its store is empty, so what a request refers to by id needs a running gateway."""

    async def any_model(context: RequestContext, name: str | None) -> Model:
        context.stats.model = name
        return Model(name or "", settings.context_length or _GPT_OSS_CONTEXT, Pool("", []))

    with tempfile.TemporaryDirectory() as folder, contextlib.closing(RequestContext()) as context:
        store = Store(settings.model_copy(update={"store": Path(folder, "store")}))
        servers = {name: Server(name, server) for name, server in settings.mcp.items()}
        turns = TurnService(settings, Quarantine(), None, servers)
        pipeline = Pipeline(any_model, Admission(settings, SharedCounters()), turns)
        dialects = all_dialects(settings, store, servers, RunningResponses(store.responses))
        try:
            return msgspec.to_builtins(await rendered(raw, dialect, dialects, pipeline, context))
        except GatewayError as error:
            advice = " Stored data is only known to a running gateway; give its --url." if error.status == 404 else ""
            raise StartError(error.message + advice) from None
        finally:
            store.database.close()
            await close_all(servers)


def render_at(url: str, key: str | None, raw: bytes, dialect: str | None) -> Any:
    try:
        reply = httpx.post(
            server_root(url) + "/v1/harmony/render",
            params={"dialect": dialect} if dialect else None,
            headers={"authorization": f"Bearer {key}"} if key else None,
            content=raw,
            timeout=60,
        )
        if reply.is_error:
            raise StartError(reply.json()["error"]["message"])
        return reply.json()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError) as error:
        raise StartError(f"no gateway answers at {url} ({error})") from None
